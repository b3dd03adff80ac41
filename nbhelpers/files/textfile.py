"""Bytes as text, and tables stored as text: delimited, or JSON Lines."""

import codecs
import csv
import gzip
import io
import json
import locale
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

import chardet

from nbhelpers.data.corpus import MAX_CHARACTERS
from nbhelpers.errors import InputError
from nbhelpers.files.cells import is_blank
from nbhelpers.files.header import SEARCHED_ROWS, Stored, Wanted, header_names, rows_below

MAX_LINE_CHARACTERS = 50_000_000  # also of an HL7 message, with any PDF that it carries
_DELIMITERS = ",;\t|"
_LONGEST_FIELD = 1 << 24  # an unclosed quote stops here, not at the end of a huge file
_BLOCK_BYTES = 1 << 16
# The apostrophe that keeps a spreadsheet from taking a CSV's cell for a formula.
_GUARD = re.compile(r"^'(?='*\s*[=+\-@])")


def excel_encoding() -> str:
    """The code page in which this machine's Excel writes a CSV."""
    return "mac-roman" if sys.platform == "darwin" else locale.getencoding()


def _encoding_of(data: bytes) -> str:
    # Nothing tells a lone ½ in English from a letter of Polish, so no other code page is offered.
    known = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252", excel_encoding()]
    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=known)["encoding"] or "utf-8"


def _codec(encoding: str, notes: Counter[str]) -> str:
    """The codec to read with. Any but UTF-8 is named in the notes."""
    if (name := codec_name(encoding)) in ("ascii", "utf-8", "utf-8-sig"):
        return "utf-8-sig"
    notes[f"Files read as {name} (if letters look wrong, pass another encoding=)"] += 1
    return name


def decode(data: bytes, encoding: str | None, notes: Counter[str] | None = None) -> str:
    """Bytes that have no meaning in the encoding become surrogates, which `tidy` marks."""
    codec = _codec(encoding or _encoding_of(data), Counter() if notes is None else notes)
    return data.decode(codec, "surrogateescape")


def open_bytes(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def read_lines(path: Path, encoding: str | None, notes: Counter[str], stack: ExitStack) -> Iterator[str]:
    """The lines of a text file, which may be gzipped, and is open until `stack` closes."""
    file = stack.enter_context(open_bytes(path))
    if not encoding:  # a file may outgrow memory, and only bytes beyond ASCII tell encodings apart
        blocks = dropwhile(bytes.isascii, iter(partial(file.read, _BLOCK_BYTES), b""))
        encoding = _encoding_of(b"".join(islice(blocks, 2)))
        file.seek(0)
    text = stack.enter_context(io.TextIOWrapper(file, _codec(encoding, notes), "surrogateescape"))
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path.name}, line {number}: it has over {MAX_LINE_CHARACTERS:,} characters, the limit. "
                "Shorten or remove it."
            )
        yield line


def codec_name(encoding: str) -> str:
    try:
        return codecs.lookup(str(encoding)).name
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Use a name such as utf-8 or cp1250.") from None


def delimited_rows(file: Iterator[str], wanted: Wanted, default: str) -> Stored:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))
    head = list(islice(file, SEARCHED_ROWS))
    # Reports are full of commas and quotes, so only the header's own line can tell the delimiter.
    delimiters = [_delimiter(line[:1000], default) for line in head]
    candidates = []
    for at, mark in enumerate(delimiters):
        from_here = (line[:100_000] for line in head[at:])
        candidates.append(header_names(next(csv.reader(from_here, delimiter=mark, skipinitialspace=True))))
    start = wanted.find(candidates)
    if start is None:
        raise wanted.not_found(candidates)

    mark = delimiters[start]
    width = len(candidates[start])
    taken: list[str] = []  # the lines of the row being read

    def lines() -> Iterator[str]:
        for line in chain(head[start:], file):
            taken.append(line)
            yield line

    def rows() -> Iterator[list[str]]:
        number = start + 1
        is_quoted = '"' in head[start]
        try:
            for row in csv.reader(lines(), delimiter=mark, skipinitialspace=True, strict=True):
                if len(taken) > 1 and not is_quoted and _are_rows(taken, mark, width):
                    raise InputError(
                        f'{wanted.name}, row {number}: a cell starts with " and so takes in the next '
                        f"{len(taken) - 1:,} line(s), which look like rows of their own. Export the table "
                        "with quoting, or as .xlsx."
                    )
                is_quoted = is_quoted or len(taken) > 1
                taken.clear()
                yield [_GUARD.sub("", cell) if cell.startswith("'") else cell for cell in row]
                number += 1
        except csv.Error as error:
            fault = "a quoted cell ends in the wrong place, or never."
            remedy = 'Write each " inside a quoted cell as "", or save the table as .xlsx.'
            if "limit" in str(error):
                fault = f"a cell is far over the limit of {MAX_CHARACTERS:,} characters."
                remedy = "Shorten or remove it" + (', or close the " that opens it.' if taken[1:] else ".")
            raise InputError(f"{wanted.name}, row {number}: {fault} {remedy}") from None

    return rows_below(candidates[start], start, islice(rows(), 1, None), wanted, exact=True)


def _are_rows(lines: list[str], mark: str, width: int) -> bool:
    """Whether each line is as wide as the header. A little prose can have that many commas by chance."""
    lines = [line for line in lines if line.strip()]
    telling = width > 1 and (mark not in ",;" or (width - 1) * len(lines) >= 6)
    return telling and all(line.count(mark) == width - 1 for line in lines)


def _delimiter(line: str, default: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_DELIMITERS, key=line.count, reverse=True)
    try:
        return sniffer.sniff(line, _DELIMITERS).delimiter
    except csv.Error:  # one column
        return default


def json_rows(lines: Iterator[str], wanted: Wanted) -> Stored:
    """A record may omit its blank fields, so the first rows wait until each required column has been seen."""
    any_column = Wanted(wanted.name, (), [*wanted.required, *wanted.optional], wanted.notes)
    keys: dict[str, None] = {}
    blanks: dict[str, None] = {}

    def records() -> Stored:
        for number, line in enumerate(lines, 1):
            if line := line.lstrip("\ufeff").strip():
                pairs = _json_pairs(line, f"{wanted.name}, row {number}")
                keys.update(dict.fromkeys(key for key, _ in pairs))
                found = any_column.positions([key for key, _ in pairs])
                blanks.update(dict.fromkeys(found))
                is_empty = len(pairs) != 1 and all(is_blank(value) for _, value in pairs)
                yield number, None if is_empty else {column: pairs[at][1] for column, at in found.items()}

    rows = records()
    head = []
    for record in rows:
        head.append(record)
        if len(head) >= SEARCHED_ROWS and not wanted.missing(blanks):
            break
    if wanted.missing(blanks):
        raise wanted.not_found([list(keys)])
    for number, row in chain(head, rows):
        yield number, None if row is None else blanks | row


def _json_pairs(line: str, place: str) -> list[tuple[str, Any]]:
    """Not a dict, which would keep only the last of two keys of one name."""
    with suppress(ValueError, RecursionError):
        record = json.loads(line, parse_int=str, parse_float=str, object_pairs_hook=iter, strict=False)
        if isinstance(record, Iterator):
            return list(record)
    raise InputError(f"{place}: the line is not one whole JSON object. Write one {{...}} on each line.")
