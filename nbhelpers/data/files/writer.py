"""A table written a few rows at a time, as CSV, xlsx or Parquet. Text stays text in each."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from nbhelpers.data.files.rows import EXCEL_CELL_LIMIT
from nbhelpers.errors import InputError
from nbhelpers.storage import staged

EXCEL_ROW_LIMIT = 1_048_576

Columns = dict[str, type]  # str, list (of str), int, float or bool; any value may be None
Append = Callable[[Sequence[Sequence[Any]]], None]

_ARROW = {
    str: pa.string(),
    list: pa.list_(pa.string()),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
}
_FORMULA = re.compile(r"\s*[=+\-@]")
# What XML cannot hold, and text that already looks like the _x000C_ that stands for it in a workbook.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_SEPARATOR = re.compile(r"""[;,|\n]|^[\[{(]""")


@contextmanager
def table_writer(path: Path, columns: Columns) -> Iterator[Append]:
    """Yield a function that appends rows. The file appears only if the block ends well."""
    formats = {".csv": _csv, ".xlsx": _xlsx, ".parquet": _parquet}
    if path.suffix.lower() not in formats or path.is_dir():
        raise InputError(f"Can't write {path.name}. Name a file that ends in .xlsx, .csv or .parquet.")
    try:
        with staged(path) as draft, formats[path.suffix.lower()](draft, columns) as append:
            yield append
    except PermissionError:
        raise InputError(
            f"{path.name} can't be written. Close it in Excel, or choose another folder."
        ) from None


def _joined(value: Any) -> Any:
    """A set of labels as one cell, in a form that the reader takes back as the same set."""
    if not isinstance(value, list):
        return value
    if value and not any(map(_SEPARATOR.search, value)):
        return "; ".join(value)
    return json.dumps(value, ensure_ascii=False)


@contextmanager
def _csv(path: Path, columns: Columns) -> Iterator[Append]:
    def cell(value: Any) -> Any:
        value = _joined(value)
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    # Excel needs the byte-order mark to take the file for UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(cell, columns))
        yield lambda rows: writer.writerows(map(cell, row) for row in rows)


@contextmanager
def _parquet(path: Path, columns: Columns) -> Iterator[Append]:
    schema = pa.schema({name: _ARROW[kind] for name, kind in columns.items()})
    with pq.ParquetWriter(path, schema) as writer:
        yield lambda rows: writer.write_table(
            pa.Table.from_pylist([dict(zip(columns, row, strict=True)) for row in rows], schema)
        )


@contextmanager
def _xlsx(path: Path, columns: Columns) -> Iterator[Append]:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("coded")
    sheet.freeze_panes = "A2"
    for number, (name, kind) in enumerate(columns.items(), 1):
        width = max(len(name) + 4, 22 if kind in (str, list) else 0)
        sheet.column_dimensions[get_column_letter(number)].width = width
    written = 1

    def append(rows: Sequence[Sequence[Any]]) -> None:
        nonlocal written
        written += len(rows)
        if written > EXCEL_ROW_LIMIT:
            raise InputError(f"A worksheet holds {EXCEL_ROW_LIMIT:,} rows. Write .csv or .parquet instead.")
        for row in rows:
            sheet.append([_sheet_cell(sheet, _joined(value)) for value in row])

    with path.open("wb") as stream:  # opened now, so that a folder that can't be written stops the job early
        header = [_sheet_cell(sheet, name) for name in columns]
        for cell in header:
            cell.font = Font(bold=True)
        sheet.append(header)
        try:
            yield append
            sheet.auto_filter.ref = f"A1:{get_column_letter(len(columns))}{written}"
        finally:
            book.save(stream)  # also after an error: only this removes openpyxl's temporary copy of the rows


def _sheet_cell(sheet: Any, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
    if len(text) > EXCEL_CELL_LIMIT:
        raise InputError(f"A worksheet's cell holds {EXCEL_CELL_LIMIT:,} characters. Write .csv or .parquet.")
    cell = WriteOnlyCell(sheet, text)
    # openpyxl takes "=1+1" for a formula. The Text format stops a corrected code from becoming a date.
    cell.data_type, cell.number_format = "s", "@"
    return cell
