"""One document as text: plain, RTF, DOCX, HTML or PDF. What might be misread raises `Unreadable`."""

import logging
import re
from collections import Counter
from io import BytesIO
from typing import Any
from zipfile import ZipFile

from nbhelpers.data import rtf
from nbhelpers.data.corpus import MAX_CHARACTERS
from nbhelpers.data.rtf import EMBEDDED, FOOTNOTE, FORM, HIDDEN, SCAN, SCAN_SQUARE_INCHES, STRUCK
from nbhelpers.files.cells import Unreadable
from nbhelpers.files.textfile import decode

SUFFIXES = (".txt", ".text", ".rtf", ".docx", ".html", ".htm", ".pdf")
MAX_BYTES = 50_000_000  # on disk, and again unpacked
MAX_PAGES = 1_000
STAMP_CHARACTERS = 500  # less than this, typed on a page that is a picture, is a stamp and not the report

_GLYPHS = "characters without a meaning"
# Control codes, and a font's private characters but for Word's bullets.
_MEANINGLESS = re.compile("(?![\uf02d\uf0a7\uf0b7\uf0d8])[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_BLOCKS = "p div br hr li dt dd tr td th table pre section blockquote caption h1 h2 h3 h4 h5 h6"
_NOT_DISPLAYED = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)
_HTML_DOUBTS = {"input, select": FORM, "iframe, frame, object, embed": EMBEDDED}
_HTML_DOUBTS["s, strike, [style*=line-through]"] = STRUCK

_ON = "[not(@w:val = '0' or @w:val = 'false' or @w:val = 'off')]"
# Word keeps a text box twice, and text that was moved in both places.
_SHOWN = (
    f"[not(ancestor::w:del or ancestor::w:moveFrom or ancestor::w:r/w:rPr/w:vanish{_ON}"
    " or ancestor::*[local-name() = 'Fallback'])]"
)
_WORD_MARKS = {"p": "\n", "br": "\n", "cr": "\n", "tab": "\t", "ptab": "\t", "noBreakHyphen": "-"}
_WORD_WITHOUT_TEXT = (
    "rPr fldChar instrText drawing pict AlternateContent softHyphen lastRenderedPageBreak commentReference"
)
_WORD_DOUBTS = {
    f".//w:r[w:t]/w:rPr/w:strike{_ON} | .//w:r[w:t]/w:rPr/w:dstrike{_ON}": STRUCK,
    ".//w:altChunk | .//w:subDoc | .//a:graphicData[contains(@uri, 'chart') or contains(@uri, 'diagram')]": (
        EMBEDDED
    ),
    ".//w:footnoteReference | .//w:endnoteReference": FOOTNOTE,
    ".//w:sym": _GLYPHS,
    f".//pic:pic//a:ext[(@cx div 914400) * (@cy div 914400) > {SCAN_SQUARE_INCHES}]": SCAN,
}

logging.getLogger("pypdf").addHandler(logging.NullHandler())  # its warnings quote the file


def document_text(
    data: bytes, suffix: str, encoding: str | None = None, notes: Counter[str] | None = None
) -> str:
    """The text that the author saw in a file with this content and extension."""
    if (suffix := suffix.lower()) not in SUFFIXES:
        raise Unreadable("a kind of file that can't be read")
    _check_size(len(data), "")
    try:
        if suffix in (".docx", ".pdf"):
            text = _docx(data) if suffix == ".docx" else _pdf(data)
            if _MEANINGLESS.search(text):
                raise Unreadable(_GLYPHS)
        else:
            text = _typed(decode(rtf.without_binary(data), encoding, notes), suffix)
    except Unreadable:
        raise
    except Exception:  # these libraries fail on damage in every way, and quote the content when they do
        raise Unreadable("a damaged or locked file") from None
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"a text over the limit of {MAX_CHARACTERS:,} characters")
    if not text.strip():
        raise Unreadable("no text in the file")
    return text


def _check_size(size: int, when: str = " when unpacked") -> None:
    if size > MAX_BYTES:
        raise Unreadable(f"a file over the limit of {MAX_BYTES // 10**6} MB{when}")


def _typed(text: str, suffix: str) -> str:
    text = re.sub(r"\r\n?", "\n", text).strip("\0\ufeff \t\n")
    is_rtf = text.startswith("{\\rtf")
    if "\0\0" in text or (is_rtf and not text.endswith("}")):
        raise ValueError("not text, or cut off")
    if not is_rtf:
        return _html(text) if suffix in (".html", ".htm") else text
    if doubt := EMBEDDED if "{\\rtf" in text[1:] else rtf.doubt(text):
        raise Unreadable(doubt)
    return rtf.plain_text(text[: rtf.document_end(text)])  # a word processor shows nothing after that


def _html(markup: str) -> str:
    from bs4 import BeautifulSoup

    page = BeautifulSoup(f"<div>{markup}", "html.parser")  # without a tag, it warns of what looks like a path
    if any(_NOT_DISPLAYED.search(sheet.text) for sheet in page("style")):
        raise Unreadable(HIDDEN)
    unseen = page.select("title, style, script, template, del, [hidden], [type=hidden]")
    for element in [*unseen, *page(style=_NOT_DISPLAYED)]:
        element.extract()
    for selector, doubt in _HTML_DOUBTS.items():
        if page.select_one(selector):
            raise Unreadable(doubt)
    for picture in page("img", width=re.compile(r"^\d+$"), height=re.compile(r"^\d+$")):
        if int(str(picture["width"])) * int(str(picture["height"])) > SCAN_SQUARE_INCHES * 96**2:  # pixels
            raise Unreadable(SCAN)
    for block in page(_BLOCKS.split()):
        block.insert(0, "\n")
        block.append("\n")
    return "\n".join(" ".join(line.split()) for line in page.get_text().splitlines() if line.strip())


def _docx(data: bytes) -> str:
    import docx

    _check_size(sum(member.file_size for member in ZipFile(BytesIO(data)).infolist()))
    document = docx.Document(BytesIO(data))
    body = document.element.body
    for path, doubt in _WORD_DOUBTS.items():
        if body.xpath(f"({path}){_SHOWN}"):
            raise Unreadable(doubt)
    hiding = document.styles.element.xpath(f"w:style[w:rPr/w:vanish{_ON} or w:rPr/w:strike{_ON}]/@w:styleId")
    if set(hiding) & set(body.xpath(".//w:rStyle/@w:val | .//w:pStyle/@w:val")):
        raise Unreadable(HIDDEN)
    # The library's own paragraphs omit tables, form fields and tracked insertions.
    elements = body.xpath(f"(.//w:p | .//w:r/* | .//m:t | .//w:ddList | .//w:checkBox){_SHOWN}")
    return "".join(map(_word_text, elements))


def _word_text(element: Any) -> str:
    namespace, _, tag = element.tag.rpartition("}")

    def settings(name: str) -> list[str]:
        return [each.get(f"{namespace}}}val", "1") for each in element.findall(f"{namespace}}}{name}")]

    if tag == "t":
        return element.text or ""
    if tag == "ddList":
        return settings("listEntry")[int((settings("result") or settings("default") or ["0"])[0])]
    if tag == "checkBox":
        return "☒" if (settings("checked") or settings("default") or ["0"])[0] in ("1", "true", "on") else "☐"
    if tag not in _WORD_MARKS and tag not in _WORD_WITHOUT_TEXT.split():
        raise Unreadable(EMBEDDED)
    return _WORD_MARKS.get(tag, "")


def _pdf(data: bytes) -> str:
    from pypdf import PdfReader

    reader = PdfReader(BytesIO(data))
    texts = []
    unpacked = 0
    if len(reader.pages) > MAX_PAGES:
        raise Unreadable(f"a file over the limit of {MAX_PAGES:,} pages")
    if "/Collection" in reader.root_object or reader.xfa:
        raise Unreadable(EMBEDDED)
    for page in reader.pages:
        contents = page.get_contents()
        unpacked += 0 if contents is None else len(contents.get_data())
        _check_size(unpacked)
        texts += [_page_text(page), *_form_answers(page)]
    return "\n".join(texts)


def _page_text(page: Any) -> str:
    operators, picture_areas, encodings = [], [], []

    def on_operator(operator: bytes, operands: Any, matrix: list[float], _: Any) -> None:
        is_invisible = operator == b"Tr" and operands[0] == 3
        operators.append(b"invisible" if is_invisible else operator)
        if operator in (b"Do", b"INLINE IMAGE"):
            picture_areas.append(abs(matrix[0] * matrix[3] - matrix[1] * matrix[2]))

    def on_text(text: str, _: Any, __: Any, font: Any, size: float) -> None:
        if text.strip() and font and "/ToUnicode" not in font:
            encodings.append(str(font.get_inherited("/Encoding", "")))

    text: str = page.extract_text(visitor_operand_before=on_operator, visitor_text=on_text).strip()
    is_picture = sum(picture_areas) > page.cropbox.width * page.cropbox.height / 2
    if not text and (picture_areas or operators.count(b"c") > 100):  # letters may be drawn as curves
        raise Unreadable(SCAN)
    # Over a scan, invisible text is the text layer that OCR made.
    if b"invisible" in operators and not is_picture:
        raise Unreadable(HIDDEN)
    if b"invisible" not in operators and is_picture and len(text) < STAMP_CHARACTERS:
        raise Unreadable(SCAN)
    # Without a table to Unicode, the library gives a glyph's number as a letter, or its name, such as /g12.
    numbered = set(re.findall(r"/[A-Za-z]*\d+", text))
    if any("/Identity" in each or numbered & set(re.findall(r"/\w+", each)) for each in encodings):
        raise Unreadable(_GLYPHS)
    return text


def _form_answers(page: Any) -> list[str]:
    """What was typed or chosen in a page's form. A tick means nothing away from its place."""
    answers = []
    for reference in page.annotations or []:
        note = reference.get_object()
        if note["/Subtype"] not in ("/Widget", "/Link", "/Highlight", "/Underline", "/Popup"):
            raise Unreadable("a note or mark added to a page")
        kind, value = note.get_inherited("/FT"), note.get_inherited("/V")
        is_hidden = note.get_inherited("/F", 0) & 2
        if not value or value == "/Off" or kind == "/Sig" or is_hidden:
            continue
        if kind != "/Tx" or not isinstance(value, str):
            raise Unreadable(FORM)
        answers.append(value)
    return answers
