"""One document's file as text: plain, RTF, DOCX, HTML or PDF."""

import logging
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from zipfile import ZipFile

from nbhelpers.data import rtf
from nbhelpers.data.files.cells import MAX_CHARACTERS
from nbhelpers.data.files.textfile import open_text
from nbhelpers.errors import InputError

SUFFIXES = (".txt", ".text", ".rtf", ".docx", ".html", ".htm", ".pdf")
MAX_BYTES = 50_000_000  # on disk, and again unpacked
MAX_PAGES = 1_000

_BLOCKS = "p div br hr li dt dd tr td th table pre section blockquote caption h1 h2 h3 h4 h5 h6"
# Word keeps a text box twice, and text that was moved in both places.
_SHOWN = (
    "(.//w:p | .//w:r/w:t | .//w:r/w:tab | .//w:r/w:br | .//w:r/w:cr | .//w:r/w:noBreakHyphen)"
    "[not(ancestor::w:moveFrom or ancestor::*[local-name() = 'Fallback'])]"
)
_WORD_MARKS = {"p": "\n", "br": "\n", "cr": "\n", "tab": "\t", "noBreakHyphen": "-"}

logging.getLogger("pypdf").addHandler(logging.NullHandler())  # its warnings quote the file


class _Problem(Exception):
    pass


def read_file(path: Path, encoding: str | None, notes: Counter[str]) -> tuple[str, str]:
    """The file's text and "", or "" and why it has none."""
    try:
        if (suffix := path.suffix.lower()) not in SUFFIXES:
            raise _Problem("a kind of file that can't be read")
        if path.stat().st_size > MAX_BYTES:
            raise _Problem(f"a file over the limit of {MAX_BYTES // 10**6} MB")
        text = (
            _docx(path)
            if suffix == ".docx"
            else _pdf(path)
            if suffix == ".pdf"
            else _typed(path, encoding, notes)
        )
        if len(text) > MAX_CHARACTERS:
            raise _Problem(f"a text over the limit of {MAX_CHARACTERS:,} characters")
    except _Problem as problem:
        return "", str(problem)
    except InputError:
        raise
    except UnicodeError:
        return "", "a damaged file, or one that needs encoding="
    except Exception:  # these libraries fail on damage in every way, and quote the content when they do
        return "", "a damaged or locked file"
    return (text, "") if text.strip() else ("", "no text in the file")


def _typed(path: Path, encoding: str | None, notes: Counter[str]) -> str:
    with ExitStack() as stack:
        text = open_text(path, encoding, notes, stack).read().strip("\0\ufeff \t\n")
    if "\0\0" in text and "\\bin" not in text:
        raise ValueError
    if text.startswith("{\\rtf"):
        if not text.endswith("}"):
            raise ValueError
        return rtf.plain_text(text)
    return _html(text) if path.suffix.lower() in (".html", ".htm") else text


def _html(markup: str) -> str:
    from bs4 import BeautifulSoup

    page = BeautifulSoup(f"<div>{markup}", "html.parser")  # without a tag, it warns of what looks like a path
    for hidden in page(["title", "style", "script"]):
        hidden.extract()
    for block in page(_BLOCKS.split()):
        block.insert(0, "\n")
        block.append("\n")
    return "\n".join(" ".join(line.split()) for line in page.get_text().splitlines() if line.strip())


def _docx(path: Path) -> str:
    import docx

    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise _Problem(f"a file over the limit of {MAX_BYTES // 10**6} MB when unpacked")
    # The library's own paragraphs omit tables, form fields and tracked insertions.
    elements = docx.Document(str(path)).element.body.xpath(_SHOWN)
    return "".join(_WORD_MARKS.get(each.tag.partition("}")[2]) or each.text or "" for each in elements)


def _pdf(path: Path) -> str:
    from pypdf import PdfReader

    pages, texts, unpacked = PdfReader(path).pages, [], 0
    if len(pages) > MAX_PAGES:
        raise _Problem(f"a file over the limit of {MAX_PAGES:,} pages")
    for page in pages:
        contents = page.get_contents()
        if (unpacked := unpacked + (0 if contents is None else len(contents.get_data()))) > MAX_BYTES:
            raise _Problem(f"a file over the limit of {MAX_BYTES // 10**6} MB when unpacked")
        texts.append(page.extract_text().strip())
    if any(texts) and any(not text and len(page.images) for page, text in zip(pages, texts, strict=True)):
        raise _Problem("a scanned page without text in the file")
    return "\n".join(texts)
