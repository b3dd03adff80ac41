"""Folders and files that appear whole or not at all, and say which format they are in."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from safetensors import SafetensorError

from nbhelpers.errors import InputError

FORMAT = 4
PRIVATE = 0o770  # the mode of a new folder: never open to other accounts, and to the group as the umask says
DRAFT = f".{'[0-9a-f]' * 8}.draft"  # a draft's name, as a glob pattern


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


def refuse_links_out(folder: Path, within: Path | None = None) -> None:
    """Someone else's folder must not lead to this machine's other files."""
    for path in folder.rglob("*"):
        if not path.resolve().is_relative_to((within or folder).resolve()):
            raise InputError(f"{path} is a link to outside its folder. Put a copy of the file in its place.")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it takes the name `target` only if the block ends well.

    Other accounts cannot read it, finished or not.
    """
    make_folder(target.parent)
    # A folder of its own, since safetensors leaves temporary files beside the one that it writes.
    with claimed(target.with_name(f".{uuid.uuid4().hex[:8]}.draft")) as holder:
        holder.mkdir(PRIVATE)
        folder_mode = holder.stat().st_mode  # PRIVATE as the umask leaves it
        draft = holder / target.name
        try:
            yield draft
            # Libraries choose their own modes: some let everyone in, and safetensors locks colleagues out.
            for path in [draft, *draft.rglob("*")]:
                path.chmod(folder_mode if path.is_dir() else folder_mode & 0o666)
                if path.is_file():
                    with path.open("rb+") as stream:  # or a power cut could leave the name without the bytes
                        os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            shutil.rmtree(holder)
    sweep(target.parent.glob(DRAFT))


@contextmanager
def claimed(path: Path) -> Iterator[Path]:
    """Keep `sweep` off a path. The system drops the claim when its job is killed."""
    lock = path.with_name(f".{path.name.lstrip('.')}.lock")
    with FileLock(lock, blocking=False):
        try:
            yield path
        finally:
            with suppress(OSError):  # Windows refuses, and there filelock removes it
                lock.unlink()


def sweep(paths: Iterable[Path]) -> None:
    """Remove those of these drafts that no living job has claimed. They can hold patient data."""
    for path in [path for path in paths if path.suffix != ".lock"]:
        with suppress(OSError), claimed(path):  # a claim's Timeout is an OSError, as is a colleague's file
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write the file that describes a folder."""
    write_json(path, {"format": FORMAT, **record})


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame the file at `path` when the block finds it missing, cut short, or lacking a field."""
    try:
        yield
    except PermissionError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OSError, SafetensorError) as error:
        fault = "damaged" if path.exists() else "missing"
        raise InputError(f"{path} is {fault}. Restore the folder from a copy, or make it again.") from error


def read_record(path: Path) -> dict[str, Any]:
    """The file that describes a folder, with its `format`. migrate.py reads an older one as today's."""
    with reading(path):
        record = read_json(path)
        record["format"] = int(record["format"])
    if record["format"] > FORMAT:
        raise InputError(
            f"{path} has format {record['format']}; this release reads up to {FORMAT}. Upgrade nbhelpers."
        )
    return record


def is_newer(path: Path) -> bool:
    """Whether a later release wrote this record. Its folder is then not damaged, and must be left alone."""
    with suppress(InputError), reading(path):
        return int(read_json(path)["format"]) > FORMAT
    return False


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file_digest(file) for file in files}
