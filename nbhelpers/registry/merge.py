"""A new workbook that holds a delivered one and its journal, so that it can be sent on alone."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import openpyxl

from nbhelpers.errors import InputError
from nbhelpers.files.cells import fold
from nbhelpers.registry.entries import RECORD, Row, in_words, read_coded, who
from nbhelpers.registry.writer import delivered, joined, put_text
from nbhelpers.storage import StrPath

JOURNAL = "journal"  # a sheet, for people to read


def save_copy(workbook: StrPath, output: StrPath, *, overwrite: bool = False) -> Path:
    """Write a new workbook that holds every entry, with who made it and when. The first stays as it is.

    Where entries disagree, the cell shows them all, until someone types the right code over it.

    Args:
        workbook: An .xlsx file that `code_file` wrote. Coders' own columns and sheets are copied, as values.
        output: Another .xlsx file.
        overwrite: Whether an existing output gives way. It is kept, as `replaced-<time>-<name>`.

    Returns:
        The path of the new workbook.

    Example:
        >>> nb.desk.save_copy("coded/2026-01.xlsx", "sent/2026-01.xlsx")  # doctest: +SKIP
    """
    coded = read_coded(workbook)
    path = Path(output).expanduser()
    if coded.path.suffix.lower() != ".xlsx" or path.suffix.lower() != ".xlsx":
        raise InputError("A copy is made of an .xlsx workbook, and its name must end in .xlsx too.")
    if path.exists() and path.samefile(coded.path):
        raise InputError(f"{path.name} exists, and is the workbook itself. Give the copy another name.")
    missing = [task for task in coded.codes if f"{task}_coder" not in coded.columns]
    if coded.unplaced or missing or any(row.number is None for row in coded.rows):
        raise InputError(
            f"{coded.path.name} lacks a row or column that a copy would need. The audit says what to mend."
        )
    # Formulas would lose their results, and LibreOffice saves even TRUE as one.
    book = openpyxl.load_workbook(coded.path, data_only=True)
    sheet, header_row, columns = _table(book)
    for number in range(header_row + 1, sheet.max_row + 1):
        record = None
        if row := coded.places.get(number):
            written = {task: joined(row.label(task)) for task in coded.codes}
            for task in filter(row.in_conflict, coded.codes):
                written[task] = f"CONFLICT: {in_words(row.entries(task))}"
            entries = [asdict(entry) for each in row.history.values() for entry in each.values()]
            record = json.dumps(row.record | {"entries": entries, "written": written}, separators=(",", ":"))
            for task, text in written.items():
                put_text(sheet.cell(number, columns[fold(f"{task}_coder")]), text)
        put_text(sheet.cell(number, columns[RECORD]), record)
    if JOURNAL in book and any("entries" in row.record for row in coded.rows):  # it is a copy itself
        del book[JOURNAL]
    _list_entries(book.create_sheet(JOURNAL), coded.rows)
    with delivered(path, overwrite) as draft:
        book.save(draft)
    return path


def _table(book: Any) -> tuple[Any, int, dict[str, int]]:
    """The sheet of reports, the number of its header's row, and each column's number."""
    for sheet in [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]:
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            columns = {fold(value): column for column, value in enumerate(values, 1)}
            if RECORD in columns and "model_id" in columns:
                return sheet, number, columns
    raise AssertionError("read_coded has found this header")


def _list_entries(sheet: Any, rows: list[Row]) -> None:
    lines: list[list[Any]] = [["id", "task", "entry", "coder", "time", "blind", "stands"]]
    for row in rows:
        for task, entries in row.history.items():
            for entry in entries.values():
                flags = ["yes" if each else "no" for each in (entry.blind, entry in row.entries(task))]
                lines.append([row.id, task, joined(entry.label), who(entry), entry.time, *flags])
    for number, line in enumerate(lines, 1):
        for column, value in enumerate(line, 1):
            put_text(sheet.cell(number, column), value)
    for letter in "ABCDE":
        sheet.column_dimensions[letter].width = 26
