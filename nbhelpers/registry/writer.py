"""A table written a few rows at a time, as CSV, xlsx or Parquet. Text stays text in each."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from xml.parsers import expat
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import Timeout
from lxml.etree import SerialisationError
from openpyxl.cell import WriteOnlyCell
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from nbhelpers import migrate
from nbhelpers.errors import InputError
from nbhelpers.files.rows import EXCEL_CELL_LIMIT
from nbhelpers.progress import log
from nbhelpers.storage import claimed, make_folder, staged

EXCEL_ROW_LIMIT = 1_048_576
LINES, LINE_HEIGHT = 8, 15  # of a row with wrapped text; in points

Columns = dict[str, type]  # str, list (of str), int, float or bool; any value may be None
Append = Callable[[Sequence[Sequence[Any]]], None]

_ARROW = {
    str: pa.string(),
    list: pa.list_(pa.string()),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
}
_AT_TOP = Alignment(horizontal="left", vertical="top")
_WRAPPED = Alignment(vertical="top", wrap_text=True)
_FORMULA = re.compile(r"'*\s*[=+\-@]")  # the reader takes one apostrophe off again
# What XML cannot hold, and text that already looks like the _x000C_ that stands for it in a workbook.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_SEPARATOR = re.compile(r"""[;,|\n]|^[\[{(]""")


@dataclass(frozen=True)
class Look:
    """What only a workbook can have.

    widths: in characters, by column; 0 hides it.
    wrapped: the columns of long text.
    lists: for each column that people fill in, the range of cells to pick from.
    colours: (first column, last column, a formula for row 2, the colour where it holds); the first wins.
    sheets: the rows of further sheets. They are written last, so they may be added to until then.
    """

    widths: Mapping[str, float] = field(default_factory=dict)
    wrapped: Collection[str] = ()
    lists: Mapping[str, str] = field(default_factory=dict)
    colours: Sequence[tuple[str, str, str, str]] = ()
    sheets: dict[str, list[tuple[Any, ...]]] = field(default_factory=dict)


@contextmanager
def table_writer(
    path: Path, columns: Columns, look: Look | None = None, overwrite: bool = False
) -> Iterator[Append]:
    """Yield a function that appends rows. The file appears only if the block ends well."""
    formats: dict[str, Any] = {".csv": _csv, ".xlsx": partial(_xlsx, look or Look()), ".parquet": _parquet}
    if path.suffix.lower() not in formats or path.is_dir():
        raise InputError(f"Can't write {path.name}. Name a file that ends in .xlsx, .csv or .parquet.")
    with delivered(path, overwrite) as draft, formats[path.suffix.lower()](draft, columns) as append:
        yield append


@contextmanager
def delivered(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield where to write a file for coders. An earlier one may hold their work, so it is only renamed."""

    def refuse_existing() -> None:
        if path.exists() and not overwrite:
            raise InputError(
                f"{path.name} exists, and may hold someone's corrections. Name another output, or set "
                "overwrite to have it renamed."
            )

    try:
        make_folder(path.parent)
        with claimed(path), staged(path) as draft:
            refuse_existing()
            yield draft
            if path.suffix.lower() == ".xlsx":
                _parse_sheets(draft)
            refuse_existing()
            if path.exists():
                _set_aside(path)
    except Timeout:
        raise InputError(f"Another job is writing {path.name}. Name another output.") from None
    except (SerialisationError, expat.ExpatError):
        raise InputError(
            f"{path.name} could not be written whole. Make room in the temporary folder, or set TMPDIR to "
            "another."
        ) from None
    except PermissionError:
        raise InputError(
            f"{path.name} can't be written. Close it in Excel, or choose another folder."
        ) from None


def _set_aside(path: Path) -> None:
    # The name comes last, so that a pattern for the months' files does not find this one.
    earlier = path.rename(path.with_name(f"replaced-{datetime.now():%Y%m%d-%H%M%S-%f}-{path.name}"))
    if migrate.tray(path).exists():
        migrate.tray(path).rename(migrate.tray(earlier))
    log(f"The earlier {path.name} may hold coders' work, and is kept as {earlier.name}.")


def _parse_sheets(path: Path) -> None:
    """openpyxl writes each sheet to the temporary folder first, and may not notice that this is full."""
    with ZipFile(path) as archive:
        for name in [name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")]:
            with archive.open(name) as sheet:
                expat.ParserCreate().ParseFile(sheet)


def joined(value: Any) -> Any:
    """A set of labels as one cell, in a form that the reader takes back as the same set."""
    if not isinstance(value, list):
        return value
    if value and not any(map(_SEPARATOR.search, value)):
        return "; ".join(value)
    return json.dumps(value, ensure_ascii=False)


@contextmanager
def _csv(path: Path, columns: Columns) -> Iterator[Append]:
    def cell(value: Any) -> Any:
        value = joined(value)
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
def _xlsx(look: Look, path: Path, columns: Columns) -> Iterator[Append]:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("coded")
    sheet.freeze_panes = "B2"
    letters = {name: get_column_letter(number) for number, name in enumerate(columns, 1)}
    for name, width in look.widths.items():
        dimension = sheet.column_dimensions[letters[name]]
        dimension.width, dimension.hidden = width or 12, not width
    sheet.row_dimensions[1].height = 2 * LINE_HEIGHT
    if look.wrapped:  # left to itself, a row would grow taller than the screen
        sheet.sheet_format.defaultRowHeight = LINES * LINE_HEIGHT
        sheet.sheet_format.customHeight = True
    written = 1

    def cell(name: str, value: Any) -> Any:
        made = _cell(sheet, joined(value), name in look.lists)
        if made.value is not None or name in look.lists:
            made.alignment = _WRAPPED if name in look.wrapped else _AT_TOP
        return made

    def append(rows: Sequence[Sequence[Any]]) -> None:
        nonlocal written
        written += len(rows)
        if written > EXCEL_ROW_LIMIT:
            raise InputError(f"A worksheet holds {EXCEL_ROW_LIMIT:,} rows. Write .csv or .parquet instead.")
        for row in rows:
            sheet.append([cell(name, value) for name, value in zip(columns, row, strict=True)])

    with path.open("wb") as stream:  # opened now, so that a folder that can't be written stops the job early
        sheet.append(_header(sheet, columns, look.lists))
        try:
            yield append
            sheet.auto_filter.ref = f"A1:{get_column_letter(len(columns))}{written}"
            for name, cells in look.lists.items():
                # It refuses nothing: the right code may be one that the model never met, or several.
                choice = DataValidation(type="list", formula1=cells, allow_blank=True)
                choice.add(f"{letters[name]}2:{letters[name]}{max(written, 2)}")
                sheet.data_validations.append(choice)
            for first, last, formula, colour in look.colours:
                rule = FormulaRule(formula=[formula], fill=PatternFill(bgColor=colour), stopIfTrue=True)
                sheet.conditional_formatting.add(f"{letters[first]}2:{letters[last]}{max(written, 2)}", rule)
            for title, (names, *rows) in look.sheets.items():
                other = book.create_sheet(title)
                for letter in "ABC":
                    other.column_dimensions[letter].width = 44
                other.append(_header(other, names, ()))
                for row in rows:
                    other.append([_cell(other, value) for value in row])
        finally:
            book.save(stream)  # also after an error: only this removes openpyxl's temporary copy of the rows


def _header(sheet: Any, names: Collection[str], to_fill: Collection[str]) -> list[Any]:
    cells = [_cell(sheet, name) for name in names]
    for name, cell in zip(names, cells, strict=True):
        cell.font = Font("Calibri", 11, bold=True)
        cell.alignment = _WRAPPED
        if name in to_fill:
            cell.fill = PatternFill("solid", start_color="FFE699")
    return cells


def _cell(sheet: Any, value: Any, to_fill: bool = False) -> Any:
    is_text = isinstance(value, str) or to_fill
    return put_text(WriteOnlyCell(sheet), value) if is_text else WriteOnlyCell(sheet, value)


def put_text(cell: Any, value: str | None) -> Any:
    """Make a worksheet's cell hold text, and keep whatever is typed into it as text."""
    cell.value, cell.number_format = None, "@"  # or a corrected code would become a date
    if value is not None:
        text = _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if len(text) > EXCEL_CELL_LIMIT:
            raise InputError(
                f"A worksheet's cell holds {EXCEL_CELL_LIMIT:,} characters. Write .csv or .parquet."
            )
        cell.value = text
        cell.data_type = "s"  # openpyxl takes "=1+1" for a formula
    return cell
