"""Tables stored as text: delimited, or JSON Lines."""

import codecs
import csv
import gzip
import io
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import charset_normalizer

from nbhelpers.data.files.cells import MAX_CHARACTERS, fold, is_blank
from nbhelpers.data.files.header import SEARCHED_ROWS, Stored, Wanted, header_names, rows_below
from nbhelpers.errors import InputError

_DELIMITERS = ",;\t|"
_LONGEST_FIELD = 1 << 24  # an unclosed quote stops here, not at the end of a huge file


def open_text(path: Path, encoding: str | None, notes: Counter[str], stack: ExitStack) -> io.TextIOWrapper:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    file = stack.enter_context(opener(path, "rb"))
    if encoding is None:
        # Only bytes beyond ASCII tell encodings apart: sample the first block with any, in whole characters.
        sample = next((block for block in iter(lambda: file.read(1 << 20), b"") if not block.isascii()), b"")
        while not sample[-2:].isascii() and (more := file.read(2)):
            sample += more
        matches = charset_normalizer.from_bytes(
            sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0, preemptive_behaviour=False
        )
        # It ranks by how prose-like each reading is, and can prefer "Âµm" to "µm".
        match = next((each for each in matches if "utf_8" in each.could_be_from_charset), matches.best())
        if match is None:
            raise UnicodeError
        encoding = match.encoding
        file.seek(0)
    try:
        encoding = codecs.lookup(str(encoding)).name
    except LookupError:
        raise InputError(
            f"Unknown encoding {encoding!r}. Use a name such as utf-8, cp1250 or shift_jis."
        ) from None
    if encoding != "utf-8":
        notes[f"File read as {encoding} (if letters look wrong, pass another encoding=)"] = 1
    return stack.enter_context(
        io.TextIOWrapper(file, encoding="utf-8-sig" if encoding == "utf-8" else encoding)
    )


def delimited_rows(file: io.TextIOWrapper, wanted: Wanted, default: str, notes: Counter[str]) -> Stored:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))
    head = list(islice(file, SEARCHED_ROWS))
    # Reports are full of commas and quotes, so only the header's own line can tell the delimiter.
    delimiters = [_delimiter(line[:1000], default) for line in head]
    candidates = [
        header_names(
            next(csv.reader((line[:100_000] for line in head[at:]), delimiter=mark, skipinitialspace=True))
        )
        for at, mark in enumerate(delimiters)
    ]
    start = wanted.find(candidates)
    if start is None:
        raise wanted.not_found(candidates)

    mark, width = delimiters[start], len(candidates[start])
    taken: list[str] = []  # the lines of the row being read

    def lines() -> Iterator[str]:
        for line in chain(head[start:], file):
            taken.append(line)
            yield line

    def rows() -> Iterator[list[str]]:
        number, is_quoted = start + 1, '"' in head[start]
        try:
            for row in csv.reader(lines(), delimiter=mark, skipinitialspace=True, strict=True):
                if len(taken) > 1 and not is_quoted and _are_rows(taken, mark, width):
                    raise InputError(
                        f'{wanted.name}, row {number}: a cell starts with " and so takes in the next '
                        f"{len(taken) - 1:,} line(s), which look like rows of their own. Export the table "
                        "with quoting, or as .xlsx."
                    )
                is_quoted |= len(taken) > 1
                taken.clear()
                yield row
                number += 1
        except csv.Error as error:
            fault = "a quoted cell ends in the wrong place, or never."
            remedy = 'Write each " inside a quoted cell as "", or save the table as .xlsx.'
            if "limit" in str(error):
                fault = f"a cell is far over the limit of {MAX_CHARACTERS:,} characters."
                remedy = "Shorten or remove it" + (', or close the " that opens it.' if taken[1:] else ".")
            raise InputError(f"{wanted.name}, row {number}: {fault} {remedy}") from None

    return rows_below(candidates[start], start, islice(rows(), 1, None), wanted, notes, exact=True)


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


def json_rows(file: io.TextIOWrapper, wanted: Wanted) -> Stored:
    def records() -> Iterator[tuple[int, list[tuple[str, Any]]]]:
        file.seek(0)
        for number, line in enumerate(file, 1):
            if line := line.lstrip("\ufeff").strip():
                yield number, _json_pairs(line, f"{wanted.name}, row {number}")

    # A record may omit its blank fields, so a column exists if any record has it.
    columns = (*wanted.required, *wanted.optional)
    keys: dict[str, str] = {}
    for _, pairs in records():
        keys |= {fold(key): key for key, _ in pairs}
        if all(fold(column) in keys for column in columns):
            break
    present = list(wanted.positions(list(keys.values())))
    each_record = Wanted(wanted.name, (), present)
    for number, pairs in records():
        found = each_record.positions([key for key, _ in pairs])
        empty = len(pairs) != 1 and all(is_blank(value) for _, value in pairs)
        yield number, None if empty else {c: pairs[found[c]][1] if c in found else None for c in present}


class _Object(dict[str, Any]):
    """A JSON object that remembers its repeated keys, of which a dict keeps only the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _json_pairs(line: str, place: str) -> list[tuple[str, Any]]:
    try:
        record = json.loads(line, parse_int=str, parse_float=str, object_pairs_hook=_Object, strict=False)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, _Object):
        raise InputError(f"{place}: the line is not one whole JSON object. Write one {{...}} on each line.")
    return record.pairs
