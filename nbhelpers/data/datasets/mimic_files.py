"""Find and read MIMIC's tables, and the split files published for them."""

import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from nbhelpers.data.corpus import SPLITS
from nbhelpers.errors import InputError

CHUNK_ROWS = 5_000  # some 50 MB where every row is a discharge summary
NUMBER_COLUMNS = ["subject_id", "hadm_id", "iserror", "icd_version"]
_DAMAGE = (pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeError, EOFError, OSError, zlib.error)
CAML_LIST = re.compile(r"(?:train|dev|test)(_.+_hadm_ids\.csv)")


def find_table(stem: str, folders: Sequence[Path]) -> Path | None:
    """`stem`.csv.gz or `stem`.csv, in any case, from the first of `folders` that has one."""
    for folder in folders:
        found = {path.name.lower(): path for path in folder.glob("*") if path.is_file()}
        for suffix in (".csv.gz", ".csv"):
            if path := found.get(stem.lower() + suffix):
                return path
    return None


def require_table(stem: str, folders: Sequence[Path], *, remedy: str) -> Path:
    if path := find_table(stem, folders):
        return path
    raise InputError(f"No {stem}.csv.gz or {stem}.csv in {' or '.join(map(str, folders))}. {remedy}")


def read_chunks(
    path: Path, columns: Sequence[str], *, optional: Sequence[str] = ()
) -> Iterator[pd.DataFrame]:
    """The named columns (lower case), some rows at a time. Every value is a string; a missing one is ""."""
    wanted = [*columns, *optional]
    try:
        header = pd.read_csv(path, nrows=0).columns
        _check_columns(path, found=[name.lower() for name in header], needed=columns)
        with pd.read_csv(
            path,
            usecols=lambda name: name.lower() in wanted,
            dtype=str,
            na_filter=False,
            chunksize=CHUNK_ROWS,
        ) as chunks:
            for chunk in chunks:
                chunk = chunk.rename(columns=str.lower).reindex(columns=wanted, fill_value="")
                # A table that has been through pandas holds 100001.0 wherever the column has gaps.
                for name in chunk.columns.intersection(NUMBER_COLUMNS):
                    chunk[name] = chunk[name].str.strip().str.removesuffix(".0")
                yield chunk
    except _DAMAGE as error:
        # Not chained: a decoding error carries the bytes of the notes around it.
        raise InputError(
            f"{path} cannot be read as a UTF-8 CSV table ({error}). If it is cut short, download it again."
        ) from None


def _check_columns(path: Path, *, found: list[str], needed: Sequence[str]) -> None:
    if missing := [name for name in needed if name not in found]:
        # With no header row, the "names" are a patient's values.
        shown = (
            ", ".join(found) if len(missing) < len(needed) else "none of MIMIC's; is the header row missing?"
        )
        raise InputError(
            f"{path} has no column {', '.join(missing)}. Columns found: {shown}. Use the file as published."
        )


def read_split(path: Path) -> pd.Series:
    """train, val or test, indexed by hadm_id.

    path: the feather table of Edin et al. 2023, any one of CAML's three id lists, or a folder of such lists.
    """
    if not path.exists():
        raise InputError(f"split_file {path} does not exist. Check the path.")
    table = _edin_table(path) if path.suffix == ".feather" else _caml_lists(path)
    table = table.assign(id=table["id"].str.strip().str.removesuffix(".0")).drop_duplicates()
    if repeated := table["id"].duplicated().sum():
        raise InputError(f"split_file {path} puts stays in more than one split ({repeated}). List each once.")
    return table.set_index("id")["split"]


def _edin_table(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_feather(path)
    except ValueError as error:
        raise InputError(f"split_file {path} is not a feather file. Download the raw file again.") from error
    _check_columns(path, found=list(table.columns), needed=["_id", "split"])
    if (wrong := ~table["split"].isin(SPLITS)).any():
        raise InputError(f"{path}, row {wrong.argmax() + 1}: split must be one of {', '.join(SPLITS)}.")
    return pd.DataFrame({"id": table["_id"].astype(str), "split": table["split"].astype(str)})


def _caml_lists(path: Path) -> pd.DataFrame:
    folder, candidates = (path, list(path.iterdir())) if path.is_dir() else (path.parent, [path])
    endings = {match[1] for candidate in candidates if (match := CAML_LIST.fullmatch(candidate.name))}
    if len(endings) != 1:
        raise InputError(
            f"split_file {path} does not name one split. Give a .feather table with columns _id and split, "
            "or one of CAML's lists, such as train_full_hadm_ids.csv or train_50_hadm_ids.csv."
        )
    ending = endings.pop()
    rows = []
    for part, split in zip(("train", "dev", "test"), SPLITS, strict=True):
        listing = folder / f"{part}{ending}"
        if not listing.is_file():
            raise InputError(f"{listing} is missing. Put the train, dev and test lists in one folder.")
        rows += [(id_, split) for id_ in listing.read_text("utf-8-sig", errors="replace").split()]
    return pd.DataFrame(rows, columns=["id", "split"], dtype=str)
