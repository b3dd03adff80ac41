import io
import zipfile
from collections import Counter

import docx
import pandas as pd
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Inches
from matplotlib.figure import Figure
from PIL import Image
from pypdf import PdfWriter

import nbhelpers as nb
from nbhelpers.data.rtf import EMBEDDED, FOOTNOTE, FORM, HIDDEN, SCAN, STRUCK
from nbhelpers.files import formats
from nbhelpers.files.documents import read_documents
from nbhelpers.files.rows import Layout

GLYPHS = "characters without a meaning"


def texts(source):
    return {each.id: each.problem or each.text for each in read_documents(source, Layout(), Counter())}


def read(path):
    """The file's words, or the cause for review."""
    return " ".join(texts(path)[path.stem].split())


def noted(notes, words):
    return sum(count for note, count in notes.items() if words in note)


def pdf(path, *pages, **locks):
    """A page is its text, or None for a picture."""
    writer = PdfWriter()
    for page in pages:
        figure = Figure()
        figure.text(0.1, 0.5, page) if page else figure.figimage([[0, 1]])
        figure.savefig(drawn := io.BytesIO(), format="pdf")
        writer.append(drawn)
    if locks:
        writer.encrypt(**locks, algorithm="AES-128")
    writer.write(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    (folder / "2024").mkdir()
    (folder / "2024" / "txt.TXT").write_bytes("Left lung\r\n4 µm".encode("cp1252"))
    (folder / "rtf.rtf").write_text(
        r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}Left lung\par 4 \'b5m}", encoding="utf-8"
    )
    (folder / "html.html").write_text(
        "<title>x</title><style>p {}</style><p><b>L</b>eft lung<td>4</td>&micro;m", encoding="utf-8"
    )
    document = docx.Document()
    document.add_paragraph("Left")
    first, second = document.add_table(1, 3).rows[0].cells[1:]
    first.merge(second).text = "lung"
    document.add_paragraph("4\tµm")
    document.sections[0].header.paragraphs[0].text = "CANARY"
    document.save(folder / "docx.docx")
    pdf(folder / "pdf.pdf", "Left lung", "4 µm", user_password="", owner_password="no printing")
    pdf(folder / "scan.pdf", None)
    pdf(folder / "half.pdf", "Left lung", None)
    pdf(folder / "locked.pdf", "CANARY", user_password="secret")
    for name in "broken.docx", "cut.pdf", "fax.tif", "txt.tif", ".DS_Store", "~$docx.docx", "codes.csv":
        (folder / name).write_text("CANARY", encoding="utf-8")
    return folder


READ = ["txt", "rtf", "html", "docx", "pdf"]
PROBLEMS = {
    "scan": "a scanned page",
    "half": "a scanned page",
    **dict.fromkeys(["locked", "broken", "cut"], "a damaged or locked file"),
    "fax": "a kind of file that can't be read",
}


def test_every_format_gives_the_same_words_or_says_why_not(folder):
    found = {id: " ".join(text.split()) for id, text in texts(folder).items()}
    assert found == dict.fromkeys(READ, "Left lung 4 µm") | PROBLEMS
    assert list(texts(folder / "rtf.rtf")) == ["rtf"]


def test_training_names_the_files_that_it_leaves_out(folder):
    table = pd.DataFrame({"File": [*READ[:-1], "pdf.pdf", *PROBLEMS], "Site": "C34"})
    corpus = nb.load_corpus(str(folder), table=table, id="File", labels="Site")
    assert sorted(corpus.documents["id"]) == sorted(READ)
    assert corpus.facilities is None
    assert corpus.notes["Reports left out: a scanned page (half.pdf, scan.pdf)"] == 2
    assert noted(corpus.notes, "locked file (broken.docx, cut.pdf, locked.pdf)") == 3


def test_limits_and_ids_in_a_folder(tmp_path, monkeypatch):
    with pytest.raises(nb.InputError, match="holds no HL7 and no document"):
        texts(tmp_path)
    monkeypatch.setattr(formats, "MAX_BYTES", 10**6)
    (tmp_path / "big.txt").write_text("x" * (10**6 + 1), encoding="utf-8")
    with zipfile.ZipFile(tmp_path / "packed.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "big.txt", "word/document.xml")
    limit = "a file over the limit of 1 MB"
    assert texts(tmp_path) == {"big": limit, "packed": f"{limit} when unpacked"}
    (tmp_path / "big.rtf").touch()
    with pytest.raises(nb.InputError, match=r"big\.rtf and big\.txt would have the same id"):
        texts(tmp_path)


def run(text, look=""):
    return f"<w:r><w:rPr>{look}</w:rPr><w:t>{text}</w:t></w:r>"


def field(data):
    return f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar></w:r>'


SIDES = '<w:listEntry w:val="Left"/><w:listEntry w:val="Right"/>'


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        (
            f"<w:del><w:r><w:delText>Left</w:delText></w:r></w:del><w:ins>{run('Right')}</w:ins>",
            "Side: Right",
        ),
        (run("Left", "<w:vanish/>") + run("Right", '<w:vanish w:val="0"/>'), "Side: Right"),
        (field(f'<w:ddList><w:result w:val="1"/>{SIDES}</w:ddList>'), "Side: Right"),
        (field(f"<w:ddList>{SIDES}</w:ddList>"), "Side: Left"),
        (field('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>'), "Side: ☒"),
        (field('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>'), "Side: ☐"),
        (
            f"<w:r><w:pict><w:txbxContent><w:p>{run('Right')}</w:p></w:txbxContent></w:pict></w:r>",
            "Side: Right",
        ),
        (run("Left", "<w:strike/>"), STRUCK),
        (run("Left", '<w:rStyle w:val="Unseen"/>'), HIDDEN),
        ("<w:altChunk/>", EMBEDDED),
        ("<w:r><w:object/></w:r>", EMBEDDED),
        ("<w:r><w:notYetInvented/></w:r>", EMBEDDED),
        ('<w:r><w:footnoteReference w:id="1"/></w:r>', FOOTNOTE),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>', GLYPHS),
    ],
)
def test_a_word_document_reads_as_it_shows_or_says_why_not(tmp_path, xml, expected):
    document = docx.Document()
    document.styles.add_style("Unseen", docx.enum.style.WD_STYLE_TYPE.CHARACTER).font.hidden = True
    document.element.body.insert(0, parse_xml(f"<w:p {nsdecls('w')}>{run('Side: ')}{xml}</w:p>"))
    document.save(tmp_path / "a.docx")
    assert read(tmp_path / "a.docx") == expected


@pytest.mark.parametrize(("inches", "expected"), [(2, "Left lung"), (7.5, SCAN)])
def test_a_logo_is_no_scan(tmp_path, inches, expected):
    Image.new("L", (8, 8)).save(picture := io.BytesIO(), "png")
    document = docx.Document()
    document.add_picture(picture, width=Inches(inches))
    document.add_paragraph("Left lung")
    document.save(tmp_path / "a.docx")
    twips = int(inches * 1440)
    (tmp_path / "a.rtf").write_text(
        rf"{{\rtf1 {{\pict\picwgoal{twips}\pichgoal{twips} 00ff}}Left lung}}", encoding="utf-8"
    )
    (tmp_path / "a.html").write_text(
        f"<img width={twips // 15} height={twips // 15}>Left lung", encoding="utf-8"
    )
    assert {read(path) for path in tmp_path.iterdir()} == {expected}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.rtf", b"{\\rtf1 {\\pict\\bin6 }\0\0{{\x81}Right}", "Right"),
        ("a.rtf", rb"{\rtf1{\stylesheet{\v Hidden;}}{\header{\shp{\shptxt Lab}}}\v0\strike0 Right}", "Right"),
        ("a.rtf", rb"{\rtf1 {\deleted Left}{\revised Right}}", STRUCK),
        ("a.rtf", rb"{\rtf1 \v Left\v0 Right}", HIDDEN),
        ("a.rtf", rb"{\rtf1 Report{\shp{\*\shpinst{\shptxt Right}}}}", EMBEDDED),
        ("a.rtf", rb"{\rtf1 Side{\field{\*\fldinst FORMDROPDOWN{\*\formfield\ffres0{\*\ffl Left}}}}}", FORM),
        ("a.html", b'<del>Left</del><p hidden>Left</p><p style="display: none">Left</p>Right', "Right"),
        ("a.html", b"<style>.old {display:none}</style><p class=old>Left</p>Right", HIDDEN),
        ("a.rtf", rb"{\rtf1 Right}{\*\themedata 504b}}", "Right"),
        ("a.rtf", rb"{\rtf1 Report}{\rtf1 Addendum}", EMBEDDED),
        ("a.html", b"<s>Left</s>Right", STRUCK),
        ("a.html", b"<select><option>Left<option selected>Right</select>", FORM),
        ("a.html", b'Report<iframe src="body.html"></iframe>', EMBEDDED),
    ],
)
def test_markup_reads_as_it_shows_or_says_why_not(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == expected


def test_rtf_in_a_cell_is_doubted_as_a_file_of_it_is():
    frame = pd.DataFrame({"text": [r"{\rtf1 {\deleted Left}Right}", r"{\rtf1 Right}"]})
    assert [document.problem for document in read_documents(frame, Layout(), Counter())] == [STRUCK, ""]


TYPED = "BT /F 11 Tf 50 700 Td (Side:) Tj ET "
PAGE_OF_PICTURE = "q 612 0 0 792 0 0 cm /Picture Do Q "
WIDGET = "<< /Subtype /Widget /Rect [0 0 9 9] %s >>"


@pytest.mark.parametrize(
    ("drawn", "note", "expected"),
    [
        (f"q 400 0 0 300 50 50 cm /Picture Do Q {TYPED}", "", "Side:"),
        (PAGE_OF_PICTURE + TYPED, "", SCAN),
        (f"q 612 0 0 792 0 0 cm /Wrapped Do Q {TYPED}", "", SCAN),
        (f"{PAGE_OF_PICTURE} 3 Tr {TYPED}", "", "Side:"),
        (PAGE_OF_PICTURE + TYPED.replace("Side:", "word " * 110), "", " ".join(["word"] * 110)),
        (f"{TYPED} 3 Tr {TYPED}", "", HIDDEN),
        (TYPED.replace("/F", "/Numbered"), "", GLYPHS),
        (TYPED.replace("/F", "/Identity").replace("(Side:)", "<00360041>"), "", GLYPHS),
        (TYPED, WIDGET % "/FT /Tx /V (Right)", "Side: Right"),
        (TYPED, WIDGET % "/Parent << /FT /Tx /V (Right) >>", "Side: Right"),
        (TYPED, WIDGET % "/FT /Tx /V (Left) /F 2", "Side:"),
        (TYPED, WIDGET % "/FT /Btn /V /Yes", FORM),
        (TYPED, "<< /Subtype /Link >>", "Side:"),
        (TYPED, "<< /Subtype /FreeText /Contents (Right) >>", "a note or mark added to a page"),
    ],
    ids=range(14),
)
def test_a_pdf_reads_as_it_shows_or_says_why_not(tmp_path, drawn, note, expected):
    def stream(keys, content):
        return f"<< {keys} /Length {len(content)} >>\nstream\n{content}\nendstream"

    font = "/Type /Font /BaseFont /Helvetica /Subtype"
    resources = (
        f"/Resources << /XObject << /Picture 5 0 R /Wrapped 6 0 R >> /Font << /F << {font} /Type1 >> "
        f"/Numbered << {font} /Type1 /Encoding << /Differences [83 /g12] >> >> "
        f"/Identity << {font} /Type0 /Encoding /Identity-H "
        f"/DescendantFonts [<< {font} /CIDFontType2 >>] >> >> >>"
    )
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R "
        f"/Annots [{note}] {resources} >>",
        stream("", drawn),
        stream("/Subtype /Image /Width 1 /Height 1 /ColorSpace /DeviceGray /BitsPerComponent 8", "x"),
        stream(f"/Subtype /Form /BBox [0 0 1 1] {resources}", "/Picture Do"),
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    (tmp_path / "a.pdf").write_text(
        f"%PDF-1.5\n{body}trailer\n<< /Root 1 0 R >>\nstartxref\n0\n%%EOF\n", encoding="utf-8"
    )
    assert read(tmp_path / "a.pdf") == expected
