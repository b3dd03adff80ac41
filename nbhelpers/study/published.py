"""The study's published runs on real reports, and the papers' claims judged by them."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.analysis.bootstrap import MARGIN, draw, numbered, summary
from nbhelpers.analysis.ranking import ratio
from nbhelpers.errors import unknown
from nbhelpers.storage import read_record
from nbhelpers.study.overall import RESAMPLES
from nbhelpers.training.material import labels_of

_PACKAGE = Path(__file__).resolve().parents[1]
_RESULTS = _PACKAGE / "results" if (_PACKAGE / "results").is_dir() else _PACKAGE.parent / "results"
_read = cache(pd.read_parquet)
_CLAIM = ["topic", "claim", "dataset", "first", "second", "seeds", "difference", "low", "high", "verdict"]


def verdict(low: float, high: float, floor: float = 0.0) -> str:
    """The claim is that a difference lies above `floor`: zero or, for a claim of matching, below zero."""
    return "held" if low > floor else "did not hold" if high < floor else "cannot be told"


def over_seeds(scores: np.ndarray, dice: np.random.Generator) -> np.ndarray:
    """(seeds, 1 + resamples) -> the mean over seeds. A resample draws seeds, as it does patients."""
    drawn = dice.integers(len(scores), size=scores.shape)
    drawn[:, 0] = range(len(scores))
    return np.take_along_axis(scores, drawn, axis=0).mean(axis=0)


@dataclass(frozen=True)
class Published:
    """The folder results/, inside an installed package or beside it in a checkout."""

    folder: str | os.PathLike[str] = _RESULTS

    def __repr__(self) -> str:  # the default would put a local path into a notebook
        return "Published()"

    @property
    def plan(self) -> dict[str, Any]:
        """For each dataset its tasks and the runs that are wanted, and under "claim" the contrasts."""
        return tomllib.loads(Path(self.folder, "plan.toml").read_text(encoding="utf-8"))

    def runs(self, dataset: str) -> pd.DataFrame:
        """A row for each finished run and seed: name, seed, model, tasks, settings, seconds, machine, ..."""
        if dataset not in self.plan["dataset"]:
            raise unknown("published dataset", dataset, self.plan["dataset"])
        records = [read_record(path) for path in sorted(Path(self.folder, dataset).glob("*.json"))]
        return (
            pd.DataFrame(records) if records else pd.DataFrame(columns=["name", "seed", "tasks", "request"])
        )

    def documents(self, dataset: str) -> pd.DataFrame:
        """The val and test documents by id: patient, split, length in pieces, and each task's truth."""
        return _read(Path(self.folder, dataset, "documents.parquet")).set_index("id")

    def answers(self, dataset: str, name: str, seed: int = 0) -> pd.DataFrame:
        """By id, each task's answer and confidence, and any probabilities that were kept, as `task:label`."""
        table = _read(Path(self.folder, dataset, f"{name}.{seed}.parquet"))
        return table.set_axis(self.documents(dataset).index)

    def scores(
        self, dataset: str, tasks: Sequence[str] | None = None, lengths: Sequence[float] = (0, np.inf)
    ) -> pd.DataFrame:
        """The mean over tasks and seeds of accuracy or micro-F1, a row a run, the best on val first.

        `lengths` keeps the test documents with at least the first, and under the second, number of pieces.
        Minutes compare only on one processor, so they are given for that of most runs. An ensemble's are
        its members'.
        """
        tasks, rows = list(tasks or self.plan["dataset"][dataset]["scored"]), {}
        runs = self.runs(dataset)
        for name, seeds in runs.groupby("name"):
            if set(tasks) <= set(seeds["tasks"].iloc[0]):
                n, test = self._resampled(dataset, str(name), tasks, lengths)
                val = np.mean([[each.get(task, np.nan) for task in tasks] for each in seeds["val_scores"]])
                interval = summary(over_seeds(test, np.random.default_rng(0)))
                about = seeds["model"].iloc[0], len(seeds), n, val
                seconds = seeds["seconds"][seeds["machine"].isin(runs["machine"].mode()[:1])].astype(float)
                rows[name] = *about, *interval, np.ptp(test[:, 0]), seconds.mean() / 60
        columns = ["model", "seeds", "n", "val", "value", "low", "high", "spread", "minutes"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("run")
        for name, request in zip(runs["name"], runs["request"], strict=True):
            if "members" in request and name in rows:
                table.loc[name, "minutes"] = table["minutes"].reindex(request["members"]).sum(skipna=False)
        return table.sort_values(["val", "value"], ascending=False)

    def claims(self, topic: str | None = None) -> pd.DataFrame:
        """Each claim as a difference on test, first minus second, with its 95% interval and verdict."""
        wanted = [claim for claim in self.plan["claim"] if topic in (None, claim["topic"])]
        return pd.DataFrame([claim | self._judged(claim) for claim in wanted], columns=_CLAIM)

    def _judged(self, claim: dict[str, Any]) -> dict[str, Any]:
        """A side that names several runs is its best on val, and waits until all have had their turn."""
        dataset, runs = claim["dataset"], self.runs(claim["dataset"])
        tasks = claim.get("tasks") or self.plan["dataset"][dataset]["scored"]
        sides = [[side] if isinstance(side, str) else side for side in (claim["first"], claim["second"])]
        if not {*sides[0], *sides[1]} <= set(runs["name"]):
            return {"first": " or ".join(sides[0]), "second": " or ".join(sides[1]), "verdict": "not run"}
        val = runs["val_scores"].map(lambda each: np.mean([each.get(task, -1) for task in tasks]))
        names = [max(side, key=val.groupby(runs["name"]).mean().__getitem__) for side in sides]
        spans, dice = claim.get("lengths", [(0, np.inf)] * 2), np.random.default_rng(0)
        found = [
            self._resampled(dataset, name, tasks, span)[1] for name, span in zip(names, spans, strict=True)
        ]
        difference, low, high = summary(over_seeds(found[0], dice) - over_seeds(found[1], dice))
        if "lengths" in claim:
            names = [f"{name}, {a} to {b} pieces" for name, (a, b) in zip(names, spans, strict=True)]
        outcome = verdict(low, high, -MARGIN if claim.get("matching") else 0.0)
        return dict(
            zip(_CLAIM[3:], [*names, min(map(len, found)), difference, low, high, outcome], strict=True)
        )

    def _resampled(
        self, dataset: str, name: str, tasks: Sequence[str], lengths: Sequence[float]
    ) -> tuple[int, np.ndarray]:
        """-> the number of test patients, and the scores (seeds, 1 + resamples), on the same draws."""
        documents, folder = self.documents(dataset), Path(self.folder, dataset)
        kept = (documents["split"] == "test") & documents["pieces"].between(
            lengths[0], lengths[1], inclusive="left"
        )
        kept &= documents[list(tasks)].notna().any(axis=1)
        patients, found = tuple(documents["patient"][kept]), []
        for seed in self.runs(dataset).query("name == @name")["seed"]:
            counts = np.array([_counts(folder / f"{name}.{seed}.parquet", task)[:, kept] for task in tasks])
            shared, total = (counts @ _weights(patients)).swapaxes(0, 1)
            by_task = ratio(shared, total)  # a resample may miss every patient labelled for a task
            found.append(ratio(np.nansum(by_task, axis=0), np.isfinite(by_task).sum(axis=0)))
        return len(set(patients)), np.array(found)


@cache
def _counts(answers: Path, task: str) -> np.ndarray:
    """The numerator and denominator of micro-F1, (2, documents). With one label a document it is accuracy."""
    sides = (labels_of(_read(file)[task]) for file in (answers.with_name("documents.parquet"), answers))
    true, said = ([[each] if isinstance(each, str) else each for each in side] for side in sides)
    pairs = [(set(), set()) if t is None else (set(t), set(s or ())) for t, s in zip(true, said, strict=True)]
    return np.array([(2 * len(t & s), len(t) + len(s)) for t, s in pairs], float).T


@lru_cache(32)
def _weights(patients: tuple[str, ...]) -> np.ndarray:
    """How often each document is in the sample, and then in each of a study's own resamples."""
    return np.hstack([np.ones((len(patients), 1)), *draw(numbered(patients), RESAMPLES, 0)])
