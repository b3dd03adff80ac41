"""Reports that come as HL7 messages or as a folder of documents, not in a table."""

import gzip
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from nbhelpers.data.files import formats
from nbhelpers.data.files.messages import FRAMING, START, Order, read_orders
from nbhelpers.data.files.reader import TABLES, named_faults
from nbhelpers.data.files.textfile import open_text
from nbhelpers.errors import InputError

_RANKS = {"P": 0, "I": 0, "R": 0, "S": 0, "C": 2}  # not yet final, and corrected; the others are 1
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


class Arrival(NamedTuple):
    """`place` is where a person finds it: its file, or its message."""

    id: str
    place: str
    text: str
    problem: str
    patient: str = ""
    facility: str = ""
    date: str = ""

    def __repr__(self) -> str:
        return "Arrival(...)"


def is_arrival(source: object) -> bool:
    if not isinstance(source, str | PathLike):
        return False
    path = Path(source).expanduser()
    document = path.suffix.lower() in formats.SUFFIXES and path.suffix.lower() not in TABLES
    return (path.is_dir() and source != "") or (path.is_file() and (document or _is_hl7(path)))


def read_arrivals(source: Any, table: object, encoding: str | None, notes: Counter[str]) -> Iterator[Arrival]:
    """Documents in the order of their names, then HL7 reports in the order of their first messages."""
    path = Path(source).expanduser()
    if not path.is_dir():
        if _is_hl7(path):
            yield from _reports((("", order) for order in _orders(path, encoding, notes)), notes)
        else:
            yield Arrival(path.stem, path.name, *formats.read_file(path, encoding, notes))
        return
    feeds, documents = _listed(path, table, notes)
    for file in documents:
        yield Arrival(file.stem, file.relative_to(path).as_posix(), *formats.read_file(file, encoding, notes))

    def orders() -> Iterator[tuple[str, Order]]:
        for file in feeds:
            name = f"{file.relative_to(path).as_posix()} "
            try:
                yield from ((name, order) for order in _orders(file, encoding, notes))
            except InputError:  # one bad file must not hold up a month of others
                yield name, Order(1, damaged=True)

    yield from _reports(orders(), notes)


def _listed(folder: Path, table: object, notes: Counter[str]) -> tuple[list[Path], list[Path]]:
    """The folder's files of HL7, and its documents."""
    labels = Path(table).expanduser().resolve() if isinstance(table, str | PathLike) else None
    feeds: list[Path] = []
    documents: dict[str, Path] = {}
    for file in sorted(folder.rglob("*")):
        parts = [part.lower() for part in file.relative_to(folder).parts]
        if file.is_dir() or any(part.startswith((".", "~$")) or part in _CLUTTER for part in parts):
            continue
        suffix = Path(parts[-1].removesuffix(".gz")).suffix
        if file.resolve() == labels or (suffix in TABLES and suffix != ".txt"):
            notes["Tables in the folder that were not read as reports"] += 1
        elif _is_hl7(file):
            feeds.append(file)
        elif (other := documents.setdefault(file.stem, file)) != file:
            readable = [each for each in (other, file) if each.suffix.lower() in formats.SUFFIXES]
            if len(readable) > 1:
                both = " and ".join(each.relative_to(folder).as_posix() for each in readable)
                raise InputError(f"{folder.name}: {both} would have the same id. Rename or remove one.")
            documents[file.stem] = [*readable, other][0]
            notes["Files left out that can't be read, beside another of their name"] += 1
    if not feeds and not any(file.suffix.lower() in formats.SUFFIXES for file in documents.values()):
        raise InputError(
            f"The folder {folder.name} holds no HL7 and no document ({', '.join(formats.SUFFIXES)}). "
            "For a table of reports, give the path of its file."
        )
    return feeds, list(documents.values())


def _is_hl7(path: Path) -> bool:
    """By its start too, as interfaces name their files .txt, .dat or nothing at all."""
    if path.name.lower().removesuffix(".gz").endswith(".hl7"):
        return True
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            start = file.read(200).decode("ascii", "ignore").replace("\0", "")
    except Exception:  # whichever reader gets the file says what is wrong with it
        return False
    return bool(START.match(start.lstrip(FRAMING + "\r")))


def _orders(path: Path, encoding: str | None, notes: Counter[str]) -> Iterator[Order]:
    with ExitStack() as stack, named_faults(path.name, encoding):
        yield from read_orders(open_text(path, encoding, notes, stack), path.name, notes)


def _reports(orders: Iterable[tuple[str, Order]], notes: Counter[str]) -> Iterator[Arrival]:
    """A correction may be the last message of all, so the orders wait in an unnamed file on disk."""
    with closing(sqlite3.connect("")) as store:
        store.execute("CREATE TABLE orders (accession, laboratory, place, whole)")
        store.execute("CREATE INDEX reports ON orders (accession, laboratory)")
        for file, order in orders:
            place = f"{file}message {order.message}"
            notes["HL7 orders without an accession number, whose id is their message"] += not (
                order.accession or order.damaged
            )
            row = order.accession or place, order.laboratory, place, json.dumps(vars(order))
            store.execute("INSERT INTO orders VALUES (?, ?, ?, ?)", row)
        for accession, laboratory, shared in store.execute(
            "SELECT accession, laboratory, COUNT(*) OVER (PARTITION BY accession) > 1 FROM orders "
            "GROUP BY accession, laboratory ORDER BY MIN(rowid)"
        ):
            rows = store.execute(
                "SELECT place, whole FROM orders WHERE accession = ? AND laboratory = ? ORDER BY rowid",
                (accession, laboratory),
            ).fetchall()
            notes["Reports whose id also names the laboratory, as another uses their accession number"] += (
                shared
            )
            placed = [(place, Order(**json.loads(whole))) for place, whole in rows]
            yield _report(f"{accession} ({laboratory})" if shared else accession, placed, notes)


def _report(id: str, placed: list[tuple[str, Order]], notes: Counter[str]) -> Arrival:
    """The orders of one accession number as one report, whatever order their messages came in."""
    standing: list[tuple[str, Order]] = []
    for place, order in sorted(placed, key=lambda each: (_RANKS.get(each[1].status, 1), each[1].issued)):
        if order.sections and not order.addendum:
            stay = [
                (at, old)
                for at, old in standing
                if at == place
                or old.addendum
                or (old.test and order.test and old.test != order.test)
                or not (order.status == "C" or _RANKS.get(old.status) == 0)
            ]
            notes["HL7 orders replaced by a corrected or final one"] += len(standing) - len(stay)
            standing = stay
        standing.append((place, order))
    orders = sorted((order for _, order in standing), key=lambda order: order.addendum)
    notes["HL7 addenda, repeats and further orders joined to their report"] += len(orders) - 1
    sections: list[tuple[str, str]] = []
    for order in orders:  # an addendum often repeats the whole report
        earlier = set(sections)
        sections += [(name, text) for name, text in order.sections if (name, text) not in earlier]
    parts = [list(group) for _, group in groupby(sections, key=lambda section: section[0].casefold())]
    text = "\n\n".join("\n".join([part[0][0], *(text for _, text in part)]).strip() for part in parts)
    patients = {order.patient for order in orders} - {""}
    problem = ""
    if len(patients) > 1:
        problem = "one accession number for two patients"
    elif not text:
        problem = "a damaged message" if orders[0].damaged else "no text in the message"
    first = orders[0]
    return Arrival(id, placed[0][0], text, problem, min(patients, default=""), first.laboratory, first.date)
