"""A file or DataFrame as a stream of rows of cells. Training and prediction both read through here."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nbhelpers.data.corpus import Source
from nbhelpers.errors import InputError, unknown
from nbhelpers.files.cells import Cell, Unreadable, fold, is_blank, to_cell
from nbhelpers.files.header import SEARCHED_ROWS, Stored, Wanted, header_names, rows_below
from nbhelpers.files.textfile import delimited_rows, json_rows, read_lines
from nbhelpers.files.workbook import Workbook

_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
TABLES = (*_DELIMITED, *_JSON_LINES, *WORKBOOKS, *_PARQUET)
_DAMAGE = (OSError, EOFError, zlib.error, BadZipFile, SyntaxError, KeyError, ValueError, pa.ArrowException)


def source_name(source: object) -> str:
    if isinstance(source, pd.DataFrame):
        return "your table"
    if not isinstance(source, str | PathLike):
        raise InputError(f"Expected a file's path or a DataFrame, not a {type(source).__name__}.")
    return Path(source).name or Path(source).resolve().name


def cell_error(name: str, row: int, column: str, reason: str) -> InputError:
    return InputError(f"{name}, row {row}, column {column!r}: the cell {reason}")


def located(places: Sequence[str], most: int = 10) -> str:
    more = f" and {len(places) - most:,} more" if len(places) > most else ""
    return ", ".join(places[:most]) + more


def read_rows(
    source: Source,
    *,
    columns: Sequence[str],
    optional: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    notes: Counter[str] | None = None,
) -> Iterator[tuple[int, dict[str, Cell]]]:
    """Yield (row number, {column: cell}) in file order, keyed by the names as passed.

    Rows are numbered as a spreadsheet would show them; Parquet and DataFrame rows count from 1. An `optional`
    column that the table lacks is absent from every row. What was skipped or assumed is counted in `notes`.
    """
    wanted = Wanted(source_name(source), columns, optional, Counter() if notes is None else notes)
    with ExitStack() as stack, named_faults(wanted.name, encoding):
        for number, stored in _open(source, wanted, sheet, encoding, stack):
            if stored is None:
                wanted.notes["Empty rows left out"] += 1
                continue
            row = {}
            for column, value in stored.items():
                try:
                    row[column] = to_cell(value)
                except Unreadable as error:
                    raise cell_error(wanted.name, number, column, error.reason) from None
            yield number, row


@contextmanager
def named_faults(name: str, encoding: str | None) -> Iterator[None]:
    """Libraries quote the content that they stumble on, so their messages are replaced."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{name} is not text in {encoding or 'one encoding'} throughout. Save it again as UTF-8, or pass "
            "encoding='utf-8', and each report with a stray byte goes to review."
        ) from None
    except PermissionError:
        raise InputError(f"{name} can't be opened. Close it in Excel, or ask for access.") from None
    except _DAMAGE as error:
        raise InputError(
            f"{name} is damaged, password-protected or not what its extension says "
            f"({type(error).__name__}). Save or copy it again."
        ) from None


def _open(
    source: Source, wanted: Wanted, sheet: str | None, encoding: str | None, stack: ExitStack
) -> Stored:
    if isinstance(source, pd.DataFrame):
        named = [level for level in source.index.names if level is not None and level not in source.columns]
        frame = source.reset_index(named) if named else source
        return _frame_rows([frame], wanted.positions([str(name) for name in frame.columns]))
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(
            f"There is no file {str(source)!r}. Check the path; a relative one starts at {Path.cwd()}."
        )
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in WORKBOOKS:
        return _sheet_rows(Workbook(path, stack), wanted, sheet)
    if sheet is not None:
        raise InputError(f"{wanted.name} is not a workbook, so it has no sheets. Leave sheet= out.")
    if suffix in _PARQUET:
        file = stack.enter_context(pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False))
        batches = file.iter_batches(batch_size=256)
        frames = (batch.to_pandas(integer_object_nulls=True, ignore_metadata=True) for batch in batches)
        return _frame_rows(frames, wanted.positions(file.schema_arrow.names))
    if suffix in _DELIMITED:
        delimiter = "," if suffix == ".csv" else "\t"
        return delimited_rows(read_lines(path, encoding, wanted.notes, stack), wanted, delimiter)
    if suffix in _JSON_LINES:
        return json_rows(read_lines(path, encoding, wanted.notes, stack), wanted)
    raise InputError(
        f"{wanted.name} is not in a format that can be read. Save it as .csv, .tsv, .jsonl (each may be "
        "gzipped, as .csv.gz), .xlsx or .parquet; or give HL7, or a folder of documents."
    )


def _frame_rows(frames: Iterable[pd.DataFrame], positions: dict[str, int]) -> Stored:
    # Column by column, because itertuples would widen a float32 250.1 to 250.10000610351562.
    rows = (zip(*(column.array for _, column in frame.items()), strict=True) for frame in frames)
    for number, row in enumerate(chain.from_iterable(rows), 1):
        empty = len(row) > 1 and all(map(is_blank, row))
        yield number, None if empty else {column: row[index] for column, index in positions.items()}


def _sheet_rows(book: Workbook, wanted: Wanted, sheet: str | None) -> Stored:
    titles = [
        t for t, visible in book.is_visible.items() if (visible if sheet is None else fold(t) == fold(sheet))
    ]
    if not titles:
        raise unknown(f"sheet of {wanted.name}:", sheet, book.is_visible)
    heads = {
        title: [header_names(row) for row in islice(book.rows(title), SEARCHED_ROWS)] for title in titles
    }
    starts = {title: start for title, head in heads.items() if (start := wanted.find(head)) is not None}
    if not starts:
        raise wanted.not_found(
            min(heads.values(), key=lambda head: (len(wanted.missing(chain(*head))), not head))
        )
    if len(starts) > 1:
        raise InputError(
            f"{wanted.name}: sheets {', '.join(map(repr, starts))} all have these columns. Pass sheet=."
        )
    [(title, start)] = starts.items()
    if len(titles) > 1:
        wanted.notes["Sheets without these columns left out"] += len(titles) - 1
    return rows_below(
        heads[title][start], start, islice(book.rows(title), start + 1, None), wanted, exact=False
    )
