"""A worksheet's rows as a person sees them in Excel."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO, Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._read_only import ReadOnlyWorksheet

from nbhelpers.errors import InputError
from nbhelpers.files.cells import Unreadable

MAX_UNPACKED_BYTES = 2_000_000_000
_PADDED = re.compile(r"(#,##)?(0+)(?:\.(0+))?")
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


class _Sheet(ReadOnlyWorksheet):
    def _get_size(self) -> None:
        """Some exporters record a wrong size, and where there is none openpyxl parses it all to find out."""


class _Reader(ExcelReader):
    def read_worksheets(self: Any) -> None:
        for sheet, link in self.parser.find_sheets():
            if "chartsheet" in link.Type:
                self.read_chartsheet(sheet, link)
            elif link.target in self.valid_files:
                self.wb._sheets.append(_Sheet(self.wb, sheet.name, link.target, self.shared_strings))
                self.wb._sheets[-1].sheet_state = sheet.state


class Workbook:
    """An xlsx file, open until `stack` closes."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        def load(data_only: bool) -> Any:
            reader = _Reader(stack.enter_context(path.open("rb")), read_only=True, data_only=data_only)
            if sum(member.file_size for member in reader.archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path.name} unpacks to over {MAX_UNPACKED_BYTES:,} bytes, the limit. Save it as .csv."
                )
            if b"purl.oclc.org/ooxml" in reader.archive.read("_rels/.rels"):
                raise InputError(f"{path.name} is in Strict Open XML. Save it as Excel Workbook (*.xlsx).")
            reader.read()
            return reader

        reader = load(False)
        self._book = reader.wb
        parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        self._merged = cache(lambda title: _merged_down(reader.archive.open(parts[title])))
        # openpyxl gives either formulas or their results, and only both together show a missing result.
        self._results: Callable[[], Any] = cache(lambda: load(True).wb)
        self.is_visible = {sheet.title: sheet.sheet_state == "visible" for sheet in self._book.worksheets}

    def rows(self, title: str) -> Iterator[list[object]]:
        """Every row from the first, empty ones too. A value merged over several rows stands in each."""
        merged = self._merged(title)
        carried: dict[int, tuple[int, object]] = {}
        results = None
        for number, cells in enumerate(self._book[title].iter_rows(), 1):
            values = [_shown(cell) for cell in cells]
            if formulas := [index for index, cell in enumerate(cells) if cell.data_type == "f"]:
                if results is None:
                    results = enumerate(self._results()[title].iter_rows(), 1)
                computed = next(row for at, row in results if at == number)
                for index in formulas:
                    values[index] = _result(computed[index])
            for index, last in merged.get(number, ()):
                carried[index] = last, values[index] if index < len(values) else None
            for index, (last, value) in carried.items():
                if number <= last:
                    values += [None] * (index + 1 - len(values))
                    values[index] = value
            yield values


def _merged_down(xml: IO[bytes]) -> dict[int, list[tuple[int, int]]]:
    """{first row: [(column index, last row)]}. Streaming openpyxl doesn't report merged cells."""
    merged: dict[int, list[tuple[int, int]]] = {}
    with xml:
        tail = b""
        while block := xml.read(1 << 20):
            for reference in _MERGED.findall(tail + block):
                column, first, _, last = (bound or 0 for bound in range_boundaries(reference.decode()))
                merged.setdefault(first, []).append((column - 1, last))
            tail = block[-64:]
    return merged


def _result(cell: Any) -> object:
    if cell.value is None and cell.data_type == "n":
        return Unreadable("holds a formula without a stored result. Open the workbook in Excel and save it.")
    return _shown(cell)


def _shown(cell: Any) -> object:
    value = cell.value
    if cell.data_type == "e":
        return Unreadable("holds a spreadsheet error such as #N/A. Correct or empty the cell.")
    if isinstance(value, str):
        return unescape(value)
    if cell.data_type != "n" or value is None:
        return value
    if abs(value) >= 1e15:
        return Unreadable("holds a number of over 15 digits, which Excel rounds. Import the column as Text.")
    # A format of zeros is how a number shows as 0040 or 250.10; "401,250" typed as two codes gets #,##0.
    if padded := _PADDED.fullmatch(cell.number_format):
        grouped, whole, decimals = padded.groups("")
        if round(value, len(decimals)) == value:
            width = len(whole) + (len(decimals) + 1 if decimals else 0)
            return f"{value:0{width}{',' if grouped else ''}.{len(decimals)}f}"
    return float(f"{value:.15g}")
