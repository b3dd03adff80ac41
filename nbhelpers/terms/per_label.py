"""Fit a term model's labels on all allowed cores, show how far it is, and go on after a kill."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from nbhelpers.model.cache import read_arrays, write_arrays
from nbhelpers.progress import bar, headless, log

SAVE_SECONDS = 60
Arrays = dict[str, np.ndarray]
Each = Callable[..., list[Arrays]]  # `PerLabelRunner.each`, given its step


class PerLabelRunner:
    """One run's labels. Each minute, those that are newly done go to a file of their own in `folder`.

    A label's fit depends on no other's, so neither a kill nor the number of cores changes the result.
    """

    def __init__(self, folder: Path, title: str) -> None:
        self.folder = folder
        self.title = title
        self.pools = ThreadpoolController()
        self.stored: dict[str, Arrays] = defaultdict(dict)
        self.unsaved: Arrays = {}
        self.saved_at = time.monotonic()
        for path in folder.glob("labels-*.safetensors"):
            for key, array in (read_arrays(path) or {}).items():
                label, _, name = key.rpartition("/")
                self.stored[label][name] = array
        if self.stored:
            log(f"{title}: going on with {len(self.stored):,} labels already fitted")

    def each(
        self, step: str, fit: Callable[[int], Arrays], labels: int, backend: str = "threading"
    ) -> list[Arrays]:
        """Every label's fit. `step` tells this call from the run's others."""
        done = {label: self.stored.pop(f"{step}/{label}", {}) for label in range(labels)}
        left = [label for label in done if not done[label]]
        workers = Parallel(-1, backend, "generator", mmap_mode="c")
        with self.pools.limit(limits=1):  # the cores are taken, and a sum must not depend on their number
            fits = zip(left, workers(map(delayed(fit), left)), strict=True)
            for label, arrays in bar(fits, step, len(left)):
                done[label] = arrays
                self.unsaved |= {f"{step}/{label}/{name}": array for name, array in arrays.items()}
                if time.monotonic() - self.saved_at >= SAVE_SECONDS:
                    write_arrays(self.folder / f"labels-{uuid.uuid4().hex}.safetensors", self.unsaved)
                    self.unsaved = {}
                    self.saved_at = time.monotonic()
                    if headless():
                        log(f"{self.title}: {step}: {label + 1:,} of {labels:,} labels")
        return list(done.values())
