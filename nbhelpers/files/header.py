"""Finding the named columns among a table's first rows, and picking them from the rows below."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from nbhelpers.errors import InputError
from nbhelpers.files.cells import Unreadable, fold, is_blank, to_cell

SEARCHED_ROWS = 50
_LONGEST_NAME = 64
# What psql, sqlcmd, mysql and SQL*Plus print round a table: ruled lines, and a last line or two.
_RULED = re.compile(r"[-+=:| ]*")
_FOOTER = re.compile(
    r"\(\d+ rows?(\(s\))?( affected)?\)|\d+ (rows?|record\(s\)) (selected\.?|in set\b.*)"
    r"|(Completion time|Time|Elapsed): \d[\d:.T+-]*( ms.*)?|SQL>.*|```"
)
_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|sum|count)( (of )?(rows|records|reports|cases))?[\d\s:=()n]*", re.I
)
NUMBER = re.compile(r"[-+]?\d[\d.,]* ?%?")
# A first row may be a patient's, so an error quotes only what reads as the name of a column.
_HEADER_WORDS = re.compile(
    r"(acc(ession)?|age|behaviou?r|birth|body|case|class|clinical|coder?|comment|content|date|diagnosis"
    r"|description|dob|doc(ument)?|dx|facility|file|final|full|grade|gross|histology|hospital|icd|id|label|lab"
    r"|laterality|morphology|mrn|name|narrative|no|note|num(ber)?|of|path(ology)?|patient|primary|record"
    r"|report|result|sex|side|site|source|specimen|split|stage|status|text|title|topography|type|year"
    r"|s\b|[ _#.-])+\d?"
)

# A row's number and its wanted values as stored, or None for a row with nothing in any column.
Stored = Iterator[tuple[int, dict[str, Any] | None]]


def header_names(row: Sequence[object]) -> list[str]:
    names = []
    for value in row:
        try:
            names.append(str(to_cell(value)))
        except Unreadable:
            names.append("")
    return names


@dataclass(frozen=True)
class Wanted:
    """The columns to read from the table that messages call `name`. `notes` counts what is skipped."""

    name: str
    required: Sequence[str]
    optional: Sequence[str]
    notes: Counter[str]

    def missing(self, names: Iterable[str]) -> list[str]:
        present = set(map(fold, names))
        return [column for column in self.required if fold(column) not in present]

    def find(self, rows: Sequence[Sequence[str]]) -> int | None:
        """The index of the header. A row of group names may repeat some names, so the fullest match wins."""
        columns = {fold(column) for column in (*self.required, *self.optional)}
        matches = [index for index, row in enumerate(rows) if not self.missing(row)]
        if not matches:
            return None
        # A match further down is data, or the header of a second export.
        rivals = [index for index in matches if index <= matches[0] + 2]
        return max(rivals, key=lambda index: len(columns & set(map(fold, rows[index]))))

    def positions(self, names: Sequence[str]) -> dict[str, int]:
        """Where each wanted column that the header has stands in it."""
        if self.missing(names):
            raise self.not_found([names])
        folded = [fold(name) for name in names]
        positions = {}
        for column in (*self.required, *self.optional):
            found = [index for index, name in enumerate(folded) if name == fold(column)]
            if len(found) > 1:
                raise InputError(
                    f"{self.name}: columns {found[0] + 1} and {found[1] + 1} are both named {column!r} "
                    "(case and spaces don't count). Rename or remove one."
                )
            if found:
                positions[column] = found[0]
        return positions

    def not_found(self, rows: Sequence[Sequence[str]]) -> InputError:
        """The error for rows without a header."""
        rows = [names for row in rows if (names := [name for name in row if name])]
        if not rows:
            return InputError(f"{self.name} is empty. Export it again.")
        best = min(rows, key=lambda row: len(self.missing(row)))
        missing = self.missing(best)
        message = f"{self.name} has no column {' or '.join(map(repr, missing))}."
        first_wide = next((row for row in rows if len(row) > 1), rows[0])
        header = best if len(missing) < len(self.required) and len(best) > 1 else first_wide
        asked = set(map(fold, (*self.required, *self.optional)))
        names = [name for name in header if len(name) <= _LONGEST_NAME]
        plain = [name for name in names if fold(name) in asked or _HEADER_WORDS.fullmatch(fold(name))]
        if shown := names if len(plain) > len(header) / 2 else plain:
            others = f", and {len(header) - len(shown)} more" if shown != header else ""
            message += f" Its columns are: {', '.join(shown)}{others}."
        # A name this close to what the user typed gives nothing away.
        short = {fold(name): name for name in (*first_wide, *best) if len(name) <= _LONGEST_NAME}
        if nearest := get_close_matches(fold(missing[0]), short, n=1, cutoff=0.75):
            message += f" Did you mean {short[nearest[0]]!r}?"
        return InputError(
            f"{message} Name columns as the header does; it must be in the first {SEARCHED_ROWS} rows."
        )


def rows_below(header: list[str], above: int, rows: Iterable[Any], wanted: Wanted, *, exact: bool) -> Stored:
    """The rows under a header that has `above` rows over it. `exact`: each must be as wide as the header."""
    positions = wanted.positions(header)
    one_column = sum(map(bool, header)) == 1
    if above:
        wanted.notes["Rows above the header left out"] += above
    previous = above + 1
    for number, row in enumerate(rows, above + 2):
        if all(map(is_blank, row)):
            continue
        if _is_decoration(row):
            wanted.notes["Ruled lines, row counts and totals left out"] += 1
            previous = number
            continue
        # In a list of texts and nothing else, an empty row is an empty text, and keeps the next ones aligned.
        for empty in range(previous + 1, number):
            yield empty, dict.fromkeys(positions) if one_column else None
        previous = number
        if exact and len(row) != len(header):
            raise InputError(
                f"{wanted.name}, row {number}: it has {len(row)} cells where the header has {len(header)}. "
                "Put double quotes around text that holds a separator or a line break, and remove any footer."
            )
        values = {column: row[index] if index < len(row) else None for column, index in positions.items()}
        if all(fold(str(value)[:200]).lstrip("\ufeff") == fold(column) for column, value in values.items()):
            wanted.notes["Repeats of the header left out"] += 1
        else:
            yield number, values


def _is_decoration(row: Sequence[Any]) -> bool:
    cells = [str(value).strip() for value in row if not is_blank(value)]
    if all(map(_RULED.fullmatch, cells)):
        return any("--" in cell or "==" in cell for cell in cells)
    if _TOTAL.fullmatch(cells[0][:100]) and all(map(NUMBER.fullmatch, cells[1:])):
        return True
    return len(cells) == 1 and bool(_FOOTER.fullmatch(cells[0]))
