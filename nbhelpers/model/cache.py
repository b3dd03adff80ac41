"""Arrays that are made once a study and shared by its runs and jobs."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from nbhelpers.storage import digest, locked, make_folder, staged

# Raise this when tokenising changes, so that nothing made the old way is used.
_VERSION = 2


@dataclass(frozen=True)
class Cache:
    """Each entry is named by a key that holds everything it depends on. The folder is safe to delete."""

    folder: Path | None  # None keeps nothing

    def arrays(self, key: list[Any], make: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        if self.folder is None:
            return make()
        path = self.folder / f"{key[0]}-{digest([_VERSION, key])[:16]}.safetensors"
        make_folder(self.folder)
        with locked(path.with_suffix(".lock")):  # a second job waits, and reads what the first has made
            stored = read_arrays(path)
            if stored is None:
                stored = make()
                write_arrays(path, stored)
        return stored

    def rows(self, key: list[Any], make: Callable[[], Iterable[np.ndarray]]) -> list[np.ndarray]:
        """Rows of different lengths, stored end to end."""

        def joined() -> dict[str, np.ndarray]:
            values = bytearray()
            ends = [0]
            kind = np.dtype(np.uint8)
            for row in make():  # one at a time, so that a large corpus is held only once
                values += row.tobytes()
                ends.append(ends[-1] + len(row))
                kind = row.dtype
            return {"values": np.frombuffer(values, kind), "ends": np.array(ends)}

        stored = self.arrays(key, joined)
        return [stored["values"][start:end] for start, end in pairwise(stored["ends"].tolist())]

    def texts(self, key: list[Any], make: Callable[[], Iterable[str]]) -> list[str]:
        rows = self.rows(key, lambda: (np.frombuffer(text.encode(), np.uint8) for text in make()))
        return [row.tobytes().decode() for row in rows]


def _sum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    return np.array([zlib.crc32(np.ascontiguousarray(arrays[name]).data) for name in sorted(arrays)])


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with staged(path) as draft:
        save_file(arrays | {"sum": _sum(arrays)}, draft)


def read_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """An entry, or None if it is missing or damaged and must be made again."""
    try:
        stored = load_file(path)
    except (OSError, SafetensorError):
        return None
    return stored if np.array_equal(stored.pop("sum", []), _sum(stored)) else None
