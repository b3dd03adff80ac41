import gzip
import io
import tracemalloc
import zipfile
from collections import Counter
from itertools import permutations

import docx
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from pypdf import PdfWriter

import nbhelpers as nb
from nbhelpers.data.files import formats, messages
from nbhelpers.data.files.documents import read_documents

FINAL, GROSS, ADDENDUM = "22637-3^Final diagnosis^LN", "22634-0^Gross^LN", "35265-8^Addendum^LN"


def message(accession, *results, status="F", lab="County Lab", mrn="007", issued="", test="11529-5"):
    """A result is a final diagnosis, or (section, text), or (section, text, type)."""
    results = [(FINAL, each, "TX") if isinstance(each, str) else (*each, "TX") for each in results]
    return [
        rf"MSH|^~\&||{lab}^33D^CLIA|||20240305||ORU^R01|1|P|2.5.1",
        f"PID|1||999^^^^SS~{mrn}^^^^MR||CANARY^CANARY||||||1 CANARY Street",
        "NTE|1||CANARY",
        f"OBR|1||{accession}^LAB|{test}|||202401311030{'|' * 9}^CANARY{'|' * 6}{issued}|||{status}",
        *(f"OBX|{n}|{each[2]}|{each[0]}||{each[1]}||||||F" for n, each in enumerate(results, 1)),
    ]


def feed(folder, *parts, name="feed.hl7"):
    (folder / name).write_text("".join(f"{segment}\r" for part in parts for segment in part), newline="")
    return folder / name


def texts(source, **options):
    return {each.id: each.text or each.problem for each in read_documents(source, **options)}


def noted(notes, words):
    return sum(count for note, count in notes.items() if words in note)


TWO = [*message("S1", (GROSS, "4 µm"), (GROSS, "firm"), "Left lung"), *message("S2", "Colon", mrn="8")]
BATCH = [r"FHS|^~\&|", r"BHS|^~\&|", *TWO, "BTS|2", "FTS|1"]
FEEDS = {
    "cr.hl7": "\r".join(TWO).encode(),
    "LF.HL7": "\n\n".join(TWO).encode("utf-8-sig"),
    "windows.txt": "\r\n".join(BATCH).encode("cp1252"),
    "unicode.dat": "\r\n".join(BATCH).encode("utf-16"),
    "framed": "\r".join(TWO).replace("MSH", "\x1c\r\x0bMSH").encode(),
    "printed.txt": "<CR>\n".join(TWO).encode(),
    "marks.hl7": "\r".join(TWO).replace("|", "#").replace("^", "$").encode(),
    "zipped.hl7.gz": gzip.compress("\r".join(TWO).encode()),
}


@pytest.mark.parametrize("name", FEEDS)
def test_messages_as_interfaces_save_them_alone_or_in_a_folder(tmp_path, name):
    (tmp_path / name).write_bytes(FEEDS[name])
    for source in tmp_path / name, tmp_path:
        assert [
            (d.id, d.patient, d.facility, d.kept, d.text) for d in read_documents(source, keep=["Date"])
        ] == [
            (
                "S1",
                "007",
                "County Lab",
                {"Date": "2024-01-31"},
                "Gross\n4 µm\nfirm\n\nFinal diagnosis\nLeft lung",
            ),
            ("S2", "8", "County Lab", {"Date": "2024-01-31"}, "Final diagnosis\nColon"),
        ]


@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        (r"\H\H\T\E\N\\.br\a\F\b\X0D0A\c\.sp 2\d", "FT", "H&E\na|b\nc\n\nd"),
        (r"10^9 & more~C:\notes and\or", "TX", "10^9 & more\nC:\\notes and\\or"),
        ("first\nER+ second", "TX", "first\nER+ second"),
        ("7771000^Left^SCT", "CWE", "Left"),
        ("<^1", "SN", "<1"),
        ("^application^pdf^Base64^CANARY", "ED", None),
        ("CANARY^CANARY", "XPN", None),
    ],
)
def test_what_a_result_holds(tmp_path, caplog, value, kind, text):
    found = texts(feed(tmp_path, message("S1", ("22637-3", value, kind))))
    assert found == {"S1": f"Final diagnosis\n{text}" if text else "no text in the message"}
    assert not caplog.records


def test_a_correction_replaces_and_an_addendum_joins_in_any_order_of_arrival(tmp_path):
    parts = [
        message("S1", "Draft", status="P"),
        message("S1", "Left lung"),
        message("S1", "Right lung", status="C"),
        message("S1", (ADDENDUM, "ALK+"), status="C"),
    ]
    for order in permutations(parts):
        assert texts(feed(tmp_path, *order)) == {"S1": "Final diagnosis\nRight lung\n\nAddendum\nALK+"}


def test_nothing_is_lost_or_doubled_when_an_accession_number_returns(tmp_path):
    path = feed(
        tmp_path,
        *(message("again", "a"), message("again", "a"), message("again", "a", (ADDENDUM, "b"))),
        *(
            message("twice", "new", status="C", issued="2025"),
            message("twice", "old", status="C", issued="2024"),
        ),
        *(message("flow", "a"), message("flow", "b", test="22049-1", status="C")),
        *(message("labs", "a", lab="A"), message("labs", "b", lab="B")),
        *(message("clash", "a"), message("clash", "b", mrn="8")),
        [r"MSH|^~\&|||||||ACK"],
        ["MSH|"],
    )
    found = {d.id: d.problem or " ".join(d.text.split()[2:]) for d in read_documents(path)}
    assert found == {
        "again": "a Addendum b",
        "twice": "new",
        "flow": "a b",
        "labs (A)": "a",
        "labs (B)": "b",
        "clash": "one accession number for two patients",
        "message 13": "a damaged message",
    }


def test_an_addendum_sent_as_a_correction_erases_nothing(tmp_path):
    path = feed(tmp_path, message("S1", "Left lung"), message("S1", "ADDENDUM: ALK+", status="C"))
    assert texts(path) == {"S1": "Final diagnosis\nLeft lung\nADDENDUM: ALK+"}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, 12) | st.integers(0, 300), st.integers(0, 6), st.text("|^~\\&\r.X1", max_size=4))
def test_a_damaged_message_harms_no_other(tmp_path_factory, at, cut, added):
    whole = "\r".join(message("S1", r"a\.br\b", (GROSS, "1^Left", "CWE")))
    path = feed(
        tmp_path_factory.getbasetemp(), [whole[:at] + added + whole[at + cut :]], message("S2", "Colon")
    )
    assert texts(path)["S2"] == "Final diagnosis\nColon"


def test_a_cut_batch_is_noted_and_what_is_no_feed_is_refused(tmp_path, monkeypatch):
    for parts, words in ((BATCH[:-2], "without a trailer"), ([*BATCH[:-2], "BTS|3"], "fewer messages")):
        texts(feed(tmp_path, parts), notes=(notes := Counter()))
        assert noted(notes, "HL7 batches") == noted(notes, words) == 1
    with pytest.raises(nb.InputError, match="no HL7 message"):
        texts(feed(tmp_path, ["CANARY"]))
    monkeypatch.setattr(messages, "MAX_MESSAGE_CHARACTERS", 500)
    assert len(texts(feed(tmp_path, TWO))) == 2
    with pytest.raises(nb.InputError, match="over 500 characters, the limit"):
        texts(feed(tmp_path, message("S1", "x" * 500)))


def test_memory_stays_far_below_the_size_of_the_feed(tmp_path):
    path = feed(tmp_path, *(message(n, "word " * 20_000) for n in range(250)))
    tracemalloc.start()
    count = sum(1 for _ in read_documents(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 250
    assert peak < path.stat().st_size / 4


def test_labels_are_joined_by_id_and_strays_are_located(tmp_path):
    path = feed(tmp_path, TWO, message("S3", "Skin"))
    (tmp_path / "codes.csv").write_text("Accession,Site,ICD\nS2,C18,a\nS9,C50,\nS1,C34,b\nS2,C18,c\n")
    options = {"table": tmp_path / "codes.csv", "id": "Accession"}
    corpus = nb.load_corpus(path, labels="Site", multilabels="ICD", blank_as_label="Site", **options)
    assert corpus.documents.drop(columns="text").to_numpy().tolist() == [
        ["S1", "007", "C34", ["b"]],
        ["S2", "8", "C18", ["a", "c"]],
    ]
    assert (list(corpus.facilities), corpus.dates) == (["County Lab"] * 2, None)
    assert corpus.notes["Reports whose id is not in codes.csv (message 3)"] == 1
    assert corpus.notes["Ids in codes.csv without a report (row 3)"] == 1
    assert nb.load_corpus(path, labels="Site", date="date", **options).dates[0] == pd.Timestamp("2024-01-31")
    coding = read_documents(path, tasks={"Site": "single"}, keep=["ICD", "MRN"], **options)
    assert [(d.labels, d.kept) for d in coding][1:] == [
        ({"Site": "C18"}, {"ICD": "a", "MRN": "8"}),
        ({}, {"ICD": "", "MRN": "007"}),
    ]


def test_two_tables_join_and_either_may_hold_the_case():
    reports = pd.DataFrame({"Id": ["a", "b", "c"], "Report": ["one", "two", "three"]})
    codes = pd.DataFrame({"Id": ["c", "a", "b"], "Site": ["x", None, "y"], "MRN": [1, 1, 2]})
    for source, table in (reports.assign(Case=[7, 8, 7]), codes), (reports, codes.assign(Case=[7, 7, 8])):
        corpus = nb.load_corpus(
            source, table=table, text="Report", labels="Site", id="Id", case="Case", patient="MRN"
        )
        assert corpus.documents.to_numpy().tolist() == [
            ["7", "1", "one\n\nthree", "x"],
            ["8", "2", "two", "y"],
        ]


@pytest.mark.parametrize(
    ("table", "options", "error"),
    [
        (None, {}, "no column 'Site'.*table="),
        ({"id": ["S1"], "Sight": ["a"]}, {}, "no column 'Site'"),
        ({"id": ["S1"], "Site": ["a"]}, {"split": "Fold"}, "no column 'Fold'"),
        ({"id": ["S1", "S1"], "Site": ["a", "b"]}, {}, "your table, row 2, column 'Site'.*row 1"),
        ({"id": ["CANARY"], "Site": ["a"]}, {}, r"not in your table \(message 1, message 2\): 2"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(tmp_path, table, options, error):
    with pytest.raises(nb.InputError, match=error) as raised:
        nb.load_corpus(feed(tmp_path, TWO), labels="Site", table=table and pd.DataFrame(table), **options)
    assert "CANARY" not in str(raised.value)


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
    (folder / "rtf.rtf").write_text(r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}Left lung\par 4 \'b5m}")
    (folder / "html.html").write_text(
        "<title>x</title><style>p {}</style><p><b>L</b>eft lung<td>4</td>&micro;m"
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
        (folder / name).write_text("CANARY")
    return folder


READ = ["txt", "rtf", "html", "docx", "pdf"]
PROBLEMS = {
    "scan": "no text in the file",
    "half": "a scanned page without text in the file",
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
    assert corpus.notes["Reports left out: no text in the file (scan.pdf)"] == 1
    assert noted(corpus.notes, "locked file (broken.docx, cut.pdf, locked.pdf)") == 3


def test_limits_and_ids_in_a_folder(tmp_path, monkeypatch):
    with pytest.raises(nb.InputError, match="holds no HL7 and no document"):
        texts(tmp_path)
    monkeypatch.setattr(formats, "MAX_BYTES", 10**6)
    (tmp_path / "big.txt").write_text("x" * (10**6 + 1))
    with zipfile.ZipFile(tmp_path / "packed.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "big.txt", "word/document.xml")
    limit = "a file over the limit of 1 MB"
    assert texts(tmp_path) == {"big": limit, "packed": f"{limit} when unpacked"}
    (tmp_path / "big.rtf").touch()
    with pytest.raises(nb.InputError, match=r"big\.rtf and big\.txt would have the same id"):
        texts(tmp_path)


def test_public_samples(real_data):
    samples = real_data / "formats"
    reports = list(read_documents(samples / "hl7" / "hl7_samples_from_official_documentation.txt"))
    assert [each.id for each in reports] == ["06-123456-MH", "97 810430"]
    assert (reports[0].patient, reports[0].facility) == ("00466144", "INDEPENDENT LAB SERVICES")
    assert not any(word in each.text for each in reports for word in ("McMuffin", "Overshoot", "\\", "<CR>"))
    for kind, count in ("hl7", 5), ("rtf", 4), ("docx", 2):
        assert len(texts(samples / kind)) == count


def test_a_feed_trains_a_model_that_codes_a_feed_and_a_folder(tmp_path, folder):
    reports, sites = ["Left lung", "Colon"] * 60, ["C34", "C18"] * 60
    old = feed(tmp_path, *(message(f"S{n}", text, mrn=n) for n, text in enumerate(reports)))
    codes = pd.DataFrame({"Accession": [f"S{n}" for n in range(120)], "Site": sites})
    corpus = nb.load_corpus(old, table=codes, id="Accession", labels="Site")
    study = nb.Study.create(tmp_path / "study", corpus, preset="smoke")
    model = nb.load_model(study.train("keywords").path / "model")

    def coded(source, name, **options):
        return pd.read_csv(nb.code_file(model, source, output=tmp_path / name, **options).path, dtype=str)

    rows = coded(feed(tmp_path, TWO, name="new.hl7"), "feed.csv", keep="MRN")
    assert rows[["id", "Site", "MRN", "facility"]].to_numpy().tolist() == [
        ["S1", "C34", "007", "County Lab"],
        ["S2", "C18", "8", "County Lab"],
    ]
    rows = coded(folder, "folder.csv").set_index("id")
    assert list(rows["Site"][READ]) == ["C34"] * len(READ)
    assert rows["review_reason"][list(PROBLEMS)].to_dict() == PROBLEMS
