"""The journal beside a workbook, to which the desk appends each decision, and the claims on its reports.

A journal is found by the batch in its name, so a workbook that is renamed or copied in its folder keeps it.
"""

import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock

from nbhelpers.files.documents import Label
from nbhelpers.storage import reading

SHARED = 0o660  # colleagues of one group take turns at the same locks and journal


@dataclass(frozen=True)
class Entry:
    """A coder's label for one task of the report with that `key`.

    coder, time: empty for an entry that was typed into the workbook.
    blind: given for the audit, before the desk had shown the model's answer.
    replaces: the ids of the entries that the coder saw, and so overruled.
    """

    id: str
    key: str
    task: str
    label: Label
    coder: str = ""
    time: str = ""
    blind: bool = False
    replaces: list[str] = field(default_factory=list)


def standing(entries: Iterable[Entry]) -> list[Entry]:
    """Those that none of the others replaces. If their labels differ, that is a conflict."""
    entries = list(entries)
    replaced = {id for entry in entries for id in entry.replaces}
    return [entry for entry in entries if entry.id not in replaced]


def read(workbook: Path, batch: str) -> Iterator[Entry]:
    for path in _journals(workbook, batch):
        with reading(path):
            *lines, _unfinished = path.read_bytes().split(b"\n")
            entries = [Entry(**json.loads(line)) for line in lines]
        yield from entries


def append(workbook: Path, batch: str, entry: Entry) -> None:
    """The entry is on disk when this returns. A line without its end was never acknowledged."""
    with FileLock(workbook.with_name(f".{batch}.lock"), mode=SHARED, timeout=30):
        path = next(iter(_journals(workbook, batch)), None) or _create(workbook, batch)
        with path.open("rb+") as stream:
            stream.seek(stream.read().rfind(b"\n") + 1)
            stream.truncate()
            stream.write(json.dumps(asdict(entry)).encode() + b"\n")
            stream.flush()
            os.fsync(stream.fileno())


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Hold a lock for the block, or raise `filelock.Timeout`. The system drops it if its job is killed."""
    with FileLock(path, mode=SHARED, blocking=False, thread_local=False):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses, and there filelock removes it
                path.unlink()


def _journals(workbook: Path, batch: str) -> list[Path]:
    return sorted(workbook.parent.glob(f"*.{batch}.journal"))


def _create(workbook: Path, batch: str) -> Path:
    path = workbook.with_name(f"{workbook.stem}.{batch}.journal")
    path.touch(SHARED)
    # A group that may read the file and write in its folder could replace it, so it may as well append.
    mode = path.stat().st_mode
    if mode & stat.S_IRGRP and path.parent.stat().st_mode & stat.S_IWGRP:
        with suppress(PermissionError):  # a network share may fix its modes
            path.chmod(mode | stat.S_IWGRP)
    return path
