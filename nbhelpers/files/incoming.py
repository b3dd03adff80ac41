"""Reports that come as HL7 messages or as a folder of documents, not in a table."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any

from nbhelpers.errors import InputError
from nbhelpers.files import formats
from nbhelpers.files.cells import Unreadable, fold, tidy
from nbhelpers.files.history import Result, replay
from nbhelpers.files.messages import DAMAGED, FRAMING, START, Order, read_orders, split_messages
from nbhelpers.files.reader import TABLES, named_faults
from nbhelpers.files.rows import TWO_PATIENTS
from nbhelpers.files.textfile import codec_name, open_bytes, read_lines

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "lost+found", "system volume information", "$recycle.bin")

# A report as a row: its id, the place where a person finds it (its file or message), and its text or problem.
# From HL7, also its patient, facility and date.
Fields = dict[str, str]


def is_incoming(source: object) -> bool:
    if not isinstance(source, str | PathLike):
        return False
    path = Path(source).expanduser()
    document = path.suffix.lower() in formats.SUFFIXES and path.suffix.lower() not in TABLES
    return (path.is_dir() and source != "") or (path.is_file() and (document or _is_hl7(path)))


def read_incoming(source: Any, table: object, encoding: str | None, notes: Counter[str]) -> Iterator[Fields]:
    """Documents in the order of their names, then HL7 reports in the order of their first messages."""
    path = Path(source).expanduser()
    encoding = encoding and codec_name(encoding)
    if not path.is_dir():
        if _is_hl7(path):
            yield from _reports(_orders(path, "", encoding, notes), notes)
        else:
            yield _document(path, path.name, encoding, notes)
        return
    feeds, documents = _listed(path, table, notes)
    for file in documents:
        yield _document(file, file.relative_to(path).as_posix(), encoding, notes)

    def orders() -> Iterator[Order]:
        for file in feeds:
            prefix = f"{file.relative_to(path).as_posix()} "
            try:
                yield from _orders(file, prefix, encoding, notes)
            except InputError:  # one bad file must not hold up a month of others
                yield Order(f"{prefix}message 1", problem=DAMAGED)

    yield from _reports(orders(), notes)


def _document(file: Path, place: str, encoding: str | None, notes: Counter[str]) -> Fields:
    try:
        with file.open("rb") as stream:
            data = stream.read(formats.MAX_BYTES + 1)
        found = {"text": formats.document_text(data, file.suffix, encoding, notes)}
    except Unreadable as error:
        found = {"problem": error.reason}
    except OSError:
        found = {"problem": "a damaged or locked file"}
    return {"id": file.stem, "place": place, **found}


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """All but hidden files and clutter. Links are followed, and lead into each folder only once."""
    seen.add(folder.resolve())
    try:
        for entry in sorted(folder.iterdir()):
            if entry.name.startswith((".", "~$")) or entry.name.lower() in _CLUTTER:
                continue
            if not entry.is_dir():
                yield entry
            elif entry.resolve() not in seen:
                yield from _files(entry, seen)
    except OSError as error:
        raise InputError(
            f"The folder {folder} can't be read ({error.strerror}), so its reports would be missed. "
            "Ask for access, or move it away."
        ) from None


def _listed(folder: Path, table: object, notes: Counter[str]) -> tuple[list[Path], list[Path]]:
    """The folder's files of HL7, and its documents."""
    labels = Path(table).expanduser().resolve() if isinstance(table, str | PathLike) else None
    feeds: list[Path] = []
    documents: dict[str, Path] = {}
    for file in _files(folder, set()):
        suffix = Path(file.name.lower().removesuffix(".gz")).suffix
        if file.resolve() == labels or (suffix in TABLES and suffix != ".txt"):
            notes["Tables in the folder that were not read as reports"] += 1
        elif _is_hl7(file):
            feeds.append(file)
        elif (other := documents.setdefault(file.stem, file)) != file:
            readable = [each for each in (other, file) if each.suffix.lower() in formats.SUFFIXES]
            if len(readable) > 1:
                both = " and ".join(each.relative_to(folder).as_posix() for each in readable)
                raise InputError(f"{folder.name}: {both} would have the same id. Rename or remove one.")
            documents[file.stem] = readable[0] if readable else other
            notes["Files left out that can't be read, beside another of their name"] += 1
    if not feeds and not any(file.suffix.lower() in formats.SUFFIXES for file in documents.values()):
        raise InputError(
            f"The folder {folder.name} holds no HL7 and no document ({', '.join(formats.SUFFIXES)}). "
            "For a table of reports, give the path of its file."
        )
    return feeds, list(documents.values())


def _start(path: Path) -> bytes:
    try:
        with open_bytes(path) as file:
            return bytes(file.read(200))
    except Exception:  # whichever reader gets the file says what is wrong with it
        return b""


def _is_hl7(path: Path) -> bool:
    """By its start too, as interfaces name their files .txt, .dat or nothing at all."""
    start = _start(path).decode("ascii", "ignore").replace("\0", "").lstrip(FRAMING + "\r")
    return path.name.lower().removesuffix(".gz").endswith(".hl7") or bool(START.match(start))


def _orders(path: Path, prefix: str, encoding: str | None, notes: Counter[str]) -> Iterator[Order]:
    # Each message has an encoding of its own, in MSH-18. Only in UTF-16 could that not be found.
    encoding = encoding or ("utf-16" if b"\0" in _start(path)[:8] else "utf-8")
    with ExitStack() as stack, named_faults(path.name, encoding):
        messages = split_messages(read_lines(path, encoding, notes, stack), path.name, notes)
        for number, segments in enumerate(messages, 1):
            yield from read_orders(segments, f"{prefix}message {number}", notes)


def _reports(orders: Iterable[Order], notes: Counter[str]) -> Iterator[Fields]:
    """A correction may be the last message of all, so the orders wait in an unnamed file on disk."""
    senders = set()
    with closing(sqlite3.connect("")) as store:
        store.execute("CREATE TABLE orders (id, whole)")
        store.execute("CREATE INDEX reports ON orders (id)")
        for order in orders:
            if not order.accession and not order.problem:
                notes["HL7 orders without an accession number, whose id is their message"] += 1
            senders.add((order.laboratory, order.clia))
            row = tidy(order.accession) or order.place, json.dumps(vars(order))
            store.execute("INSERT INTO orders VALUES (?, ?)", row)
        facilities = _facilities(senders)
        for (accession,) in store.execute("SELECT id FROM orders GROUP BY id ORDER BY MIN(rowid)"):
            by_facility: dict[str, list[Order]] = {}
            for [raw] in store.execute("SELECT whole FROM orders WHERE id = ? ORDER BY rowid", [accession]):
                order = Order(**json.loads(raw))
                by_facility.setdefault(facilities[order.laboratory, order.clia], []).append(order)
            for facility, own in by_facility.items():
                name = f"{accession} ({facility})" if len(by_facility) > 1 else accession
                patients = _by_patient(own)
                for number, group in enumerate(patients, 1):
                    report = _report(group) | {"id": name, "facility": facility}
                    if len(patients) > 1:
                        report |= {"id": f"{name} (patient {number})", "problem": TWO_PATIENTS}
                    yield report


def _facilities(senders: set[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """One name for each laboratory, by the (name, CLIA number) of a message. The number decides."""
    spelling: dict[str, str] = {}
    numbers: dict[str, set[str]] = {}
    for name, clia in sorted(senders):
        if name:
            spelling.setdefault(clia or fold(name), name)
        if name and clia:
            numbers.setdefault(fold(name), set()).add(clia)
    facilities = {}
    for name, clia in senders:
        known = numbers.get(fold(name), set())
        number = min(known) if not clia and len(known) == 1 else clia
        usual = spelling.get(number or fold(name), number)
        is_shared = len(numbers.get(fold(usual), ())) > 1
        facilities[name, clia] = f"{usual} {number}".strip() if is_shared else usual
    return facilities


def _by_patient(orders: list[Order]) -> list[list[Order]]:
    """Messages may list different identifiers of one patient, so a type that all of them have is compared."""
    named = [order.patient for order in orders if order.patient]
    common = [kind for each in named for kind in each if all(kind in other for other in named)]
    compared = min(common, key=lambda kind: (kind != "MR", kind == "SS", kind), default="")
    if len({each["MR"] for each in named if "MR" in each}) > 1:
        compared = "MR"
    patients: dict[str, list[Order]] = {}
    for order in orders:
        patients.setdefault(order.patient.get(compared) or _best(order.patient), []).append(order)
    return [patients[each] for each in sorted(patients)] if len(patients.keys() - {""}) > 1 else [orders]


def _best(identifiers: dict[str, str]) -> str:
    return next(iter(identifiers.values()), "")


def _report(orders: list[Order]) -> Fields:
    messages: dict[str, list[Result]] = {}
    for order in orders:
        messages.setdefault(order.place, []).extend(Result(*each) for each in order.results)
    text, problem = replay(messages.values())
    problem = problem or max(order.problem for order in orders)
    if not problem and not text:
        problem = "no text in the message"
    patient = max((order.patient for order in orders), key=lambda ids: ("MR" in ids, len(ids), _best(ids)))
    date = min((order.date for order in orders if order.date), default="")
    return {
        "place": orders[0].place,
        "text": text,
        "problem": problem,
        "patient": _best(patient),
        "date": date,
    }
