"""A column of dates, read without guessing which number is the day."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from nbhelpers.errors import InputError
from nbhelpers.files.reader import cell_error

_UNAMBIGUOUS = ("%Y %m %d", "%Y %m", "%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y")
_TIME = re.compile(r"(?<!\s)\s+\d\d?:\d\d.*")
_REMEDY = "Write dates as 2024-01-31, or pass their form, such as date_format='%d/%m/%Y' or '%m/%d/%Y'."


def parse_dates(
    cells: Sequence[tuple[int, str | datetime]], *, date_format: str | None, name: str, column: str
) -> dict[int, datetime]:
    """{row: day} for (row, cell) pairs. Times of day are dropped."""
    dates: dict[int, datetime] = {}
    day_first: dict[int, datetime | None] = {}
    month_first: dict[int, datetime | None] = {}
    for row, cell in cells:
        if isinstance(cell, datetime):
            date: datetime | None = cell
        elif date_format:
            date = _parse(cell, date_format) or _parse(_TIME.sub("", cell), date_format)
        else:
            words = " ".join(re.split(r"[-/.,\s]+", _TIME.sub("", cell)))
            try:
                date = datetime.fromisoformat(cell)
            except ValueError:
                date = _parse(words, *_UNAMBIGUOUS)
            if date is None:
                day_first[row], month_first[row] = _parse(words, "%d %m %Y"), _parse(words, "%m %d %Y")
                date = day_first[row] or month_first[row]
        if date is None:
            fault = f"doesn't fit {date_format!r}" if date_format else "is not a date (or is a day count)"
            raise cell_error(name, row, column, f"{fault}. {_REMEDY}")
        dates[row] = date
    readings = [reading for reading in (day_first, month_first) if all(reading.values())]
    if not readings:
        rows = [min(row for row, date in each.items() if not date) for each in (day_first, month_first)]
        raise InputError(
            f"{name}, column {column!r}: row {rows[0]} has the month first and row {rows[1]} the day. "
            "Write every date as 2024-01-31."
        )
    for row, date in readings[0].items():
        if date is None or date != readings[-1][row]:
            raise cell_error(name, row, column, f"could have the day or the month first. {_REMEDY}")
        dates[row] = date
    return {row: datetime(date.year, date.month, date.day) for row, date in dates.items()}


def _parse(text: str, *formats: str) -> datetime | None:
    for form in formats:
        with suppress(ValueError, re.error):
            return datetime.strptime(text, form)
    return None
