"""The journals beside a workbook. Each desk appends its decisions to its own, and readers join them all.

A journal is found by the batch in its name, so a workbook that is renamed or copied in its folder keeps it.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from nbhelpers.errors import InputError
from nbhelpers.files.documents import Label
from nbhelpers.storage import reading


@dataclass(frozen=True)
class Entry:
    """A coder's label for one task of the report with that `key`.

    coder, time: empty for an entry that was typed into the workbook.
    blind: given for the audit, before the desk had shown the model's answer.
    replaces: the ids of the entries that the coder saw, and so overruled.
    confirmed: the coder was told that the label is no known code, and chose it all the same.
    """

    id: str
    key: str
    task: str
    label: Label
    coder: str = ""
    time: str = ""
    blind: bool = False
    replaces: list[str] = field(default_factory=list)
    confirmed: bool = False


def standing(entries: Iterable[Entry]) -> list[Entry]:
    """Those that none of the others replaces. If their labels differ, that is a conflict."""
    entries = list(entries)
    replaced = {id for entry in entries for id in entry.replaces}
    return [entry for entry in entries if entry.id not in replaced]


def journals(workbook: Path, batch: str) -> list[Path]:
    """With a sync client's conflict copies, which may hold entries that the first lacks."""
    folders = {workbook.parent.resolve(), workbook.resolve().parent}
    found = (path for folder in folders for path in folder.glob(f"*.{batch}*.journal"))
    return sorted(path for path in found if not path.name.startswith("._"))  # macOS's notes on a file


def read(paths: Iterable[Path]) -> list[Entry]:
    """In order of time. A line without its end was never acknowledged."""
    entries = []
    for path in paths:
        try:
            with reading(path):
                *lines, _unfinished = path.read_bytes().split(b"\n")
                entries += [Entry(**json.loads(line)) for line in lines]
        except PermissionError:
            raise InputError(
                f"{path.name} holds entries, and can't be read. Ask its owner for access."
            ) from None
    return sorted(entries, key=lambda entry: entry.time)


class Journal:
    """One desk's file for one batch, made at its first entry."""

    def __init__(self, workbook: Path, batch: str) -> None:
        self.workbook = workbook.resolve()
        self.batch = batch
        self._path: Path | None = None

    def append(self, entry: Entry) -> None:
        """The entry is on disk when this returns."""
        path = self._path or self._create()
        self._path = None  # a failure may leave half a line, so the next entry would start a new file
        with path.open("ab") as stream:
            stream.write(json.dumps(asdict(entry)).encode() + b"\n")
            stream.flush()
            os.fsync(stream.fileno())
        self._path = path

    def _create(self) -> Path:
        """Whoever may read the workbook may read this, whatever the coder's umask."""
        path = self.workbook.with_name(f"{self.workbook.stem}.{self.batch}.{uuid.uuid4().hex[:8]}.journal")
        path.touch(0o600)
        like = self.workbook.stat()
        with suppress(OSError):  # a network share fixes its own modes
            if os.name == "posix":
                shutil.chown(path, group=like.st_gid)
            path.chmod(like.st_mode & 0o444 | 0o600)
        return path
