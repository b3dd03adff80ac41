"""Folders and files that appear whole or not at all, and say which format they are in."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nbhelpers.errors import InputError

FORMAT = 1


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it takes the name `target` only if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    # safetensors makes its files private whatever the umask says, which would lock colleagues out.
    draft.touch()
    usual = draft.stat().st_mode
    draft.unlink()
    try:
        yield draft
        for file in [draft, *draft.rglob("*")]:
            if file.is_file():
                if file.stat().st_mode != usual:
                    file.chmod(usual)
                with file.open("rb+") as stream:  # or a power cut could leave the name without the bytes
                    os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write the file that describes a folder."""
    write_json(path, {"format": FORMAT, **record})


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame the record at `path` when the block finds a field missing or unfit."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError) as error:
        raise InputError(f"{path} is damaged. Restore the folder from a copy, or make it again.") from error


def read_record(path: Path) -> dict[str, Any]:
    with reading(path):
        record = read_json(path)
        version = int(record.pop("format"))
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}; this release reads up to {FORMAT}. Upgrade nbhelpers."
        )
    return record


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
