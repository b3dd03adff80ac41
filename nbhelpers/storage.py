"""Folders and files that appear whole or not at all, and say which format they are in."""

import hashlib
import json
import os
import shutil
import stat
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from nbhelpers.errors import InputError

StrPath = str | os.PathLike[str]

FORMAT = 4
PRIVATE = 0o770  # the mode of a new folder: never open to other accounts, and to the group as the umask says
# `chmod g+ws`: what is made in such a folder is the group's, whatever the umask.
GROUP_FOLDER = stat.S_ISGID | stat.S_IWGRP
DRAFT = f".{'[0-9a-f]' * 8}.draft"  # a draft's name, as a glob pattern
_DAMAGE = ValueError, LookupError, TypeError, AttributeError, OSError, SafetensorError, BadZipFile, zlib.error
_LITTER = ("desktop.ini", "Thumbs.db", "lost+found")


class NewerFormat(InputError):
    """A later release wrote this record. Its folder is not damaged, and must be left alone."""


def is_litter(path: Path) -> bool:
    """Whether this is hidden, or something else that systems leave about."""
    return path.name.startswith(".") or path.name in _LITTER


def make_folder(folder: Path) -> None:
    """Make a folder and its missing parents, closed to other accounts. One that exists stays as it is.

    Args:
        folder: The folder.

    Example:
        >>> chapter.make_folder(study.path / "figures")
    """
    for each in reversed([folder, *folder.parents]):
        if not each.is_dir():
            each.mkdir(PRIVATE, exist_ok=True)
            if each.parent.stat().st_mode & GROUP_FOLDER == GROUP_FOLDER:
                _set_mode(each, PRIVATE | GROUP_FOLDER)


def _set_mode(path: Path, mode: int) -> None:
    with suppress(OSError):  # a network share fixes its own modes
        path.chmod(mode)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it takes the name `target` only if the block ends well.

    Other accounts cannot read it, finished or not.
    """
    with _draft_folder(target.parent) as holder:
        yield holder / target.name
        _settle(holder)
        (holder / target.name).replace(target)


@contextmanager
def filled(folder: Path, record: str) -> Iterator[Path]:
    """As `staged`, into an empty folder, which may be a link or a mount point. `record` comes last."""
    with _draft_folder(folder) as holder:
        yield holder / "draft"
        _settle(holder)
        for path in sorted((holder / "draft").glob("[!.]*"), key=lambda path: path.name == record):
            path.replace(folder / path.name)


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    """A folder of its own, since safetensors leaves temporary files beside the one that it writes."""
    make_folder(parent)
    with claimed(parent / f".{uuid.uuid4().hex[:8]}.draft") as holder:
        make_folder(holder)
        try:
            yield holder
        finally:
            shutil.rmtree(holder, ignore_errors=True)
    sweep(parent.glob(DRAFT))


def _settle(holder: Path) -> None:
    """Libraries choose their own modes: some let everyone in, and safetensors locks colleagues out."""
    mode = holder.stat().st_mode
    for path in holder.rglob("*"):
        _set_mode(path, mode if path.is_dir() else mode & 0o666)
        if path.is_file():
            with path.open("rb+") as stream:  # or a power cut could leave the name without the bytes
                os.fsync(stream.fileno())


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock file `path`. If another job has it, wait, or else raise `filelock.Timeout`.

    Where no lock can be had the block runs without one. It only saves double work: `staged` keeps that safe.
    """
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(path, blocking=wait, thread_local=False, fallback_to_soft=False))
            _set_mode(path, 0o660)
        except Timeout:
            raise
        except OSError:
            pass
        yield


@contextmanager
def claimed(path: Path) -> Iterator[Path]:
    """Keep `sweep` and other jobs off a path. The system drops the claim when its job is killed."""
    with locked(_claim_of(path), wait=False):
        try:
            yield path
        finally:
            with suppress(OSError):  # Windows refuses, and there filelock removes it
                _claim_of(path).unlink()


def sweep(paths: Iterable[Path]) -> None:
    """Remove those of these drafts that surely no living job has claimed. They can hold patient data."""
    for path in list(paths):
        with suppress(OSError), FileLock(_claim_of(path), blocking=False, fallback_to_soft=False):
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
            _claim_of(path).unlink()


def _claim_of(path: Path) -> Path:
    return path.with_name(f".{path.name.lstrip('.')}.lock")


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write the file that describes a folder."""
    write_json(path, {"format": FORMAT, **record})


@contextmanager
def reading(path: Path, remedy: str = "Restore the folder from a copy, or make it again.") -> Iterator[None]:
    """Blame the file at `path` when the block finds it missing, cut short, or lacking a field."""
    try:
        yield
    except PermissionError:
        raise
    except _DAMAGE as error:
        fault = "damaged" if path.exists() else "missing"
        raise InputError(f"{path} is {fault}. {remedy.format(cause=error)}") from error


def read_record(path: Path) -> dict[str, Any]:
    """The file that describes a folder, with its `format`. migrate.py reads an older one as today's."""
    with reading(path):
        record = read_json(path)
        record["format"] = int(record["format"])
    if record["format"] > FORMAT:
        raise NewerFormat(
            f"{path} has format {record['format']}; this release reads up to {FORMAT}. Upgrade nbhelpers."
        )
    return record


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    files = sorted(file for file in folder.rglob("*") if file.is_file() and not is_litter(file))
    return {file.relative_to(folder).as_posix(): file_digest(file) for file in files}
