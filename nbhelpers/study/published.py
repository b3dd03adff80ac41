"""The study's published runs on real reports, and the papers' claims judged by them."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.analysis.bootstrap import MARGIN, RESAMPLES, SEED_SPREAD, draw, numbered, over_seeds
from nbhelpers.analysis.intervals import difference_interval, score_interval
from nbhelpers.analysis.ranking import ratio
from nbhelpers.data.corpus import label_set
from nbhelpers.errors import InputError, unknown
from nbhelpers.model.study_data import labels_of
from nbhelpers.storage import read_record

_PACKAGE = Path(__file__).resolve().parents[1]
_RESULTS = _PACKAGE / "results" if (_PACKAGE / "results").is_dir() else _PACKAGE.parent / "results"
_CLAIM = ["topic", "claim", "dataset", "first", "second", "seeds", "difference", "low", "high", "verdict"]
_CLAIM += ["note", "encoder"]
CHOICES = "choices.json"  # the preset, encoder and subset that all of a dataset's results share


def verdict(low: float, high: float, floor: float = 0.0, *, one_seed: bool = False) -> str:
    """The claim is that a difference lies above `floor`: zero or, for a claim of matching, below zero.

    With one seed on a side the interval leaves out the luck of training, so it must clear that too.
    """
    luck = SEED_SPREAD if one_seed else 0.0
    if low - luck > floor:
        return "held"
    return "did not hold" if high + luck < floor else "cannot be told"


def sides_of(claim: dict[str, Any]) -> list[list[str]]:
    return [[side] if isinstance(side, str) else side for side in (claim["first"], claim["second"])]


def runs_of(claim: dict[str, Any]) -> set[str]:
    first, second = sides_of(claim)
    return {*first, *second}


@dataclass(frozen=True)
class Published:
    """A folder of results: each run's answers by document, and the plan that they follow.

    Args:
        folder: A `results_dir` of notebook 18. By default, the project's own published runs.

    Example:
        >>> nb.Published().claims("length")
        >>> nb.Published("mine").scores("tcga")
    """

    folder: str | os.PathLike[str] = _RESULTS

    def __repr__(self) -> str:  # the default would put a local path into a notebook
        return "Published()"

    @property
    def plan(self) -> dict[str, Any]:
        """For each dataset its tasks and the runs that are wanted, and under "claim" the contrasts."""
        path = self._path("plan.toml")
        if not path.is_file():
            raise InputError(f"{self.folder} holds no results. Run 18_reproduce with it as results_dir.")
        try:
            return tomllib.loads(path.read_text(encoding="utf-8"))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None

    def choices(self, dataset: str) -> dict[str, Any]:
        """Say what a dataset's results share.

        Args:
            dataset: A dataset of the plan, such as "tcga".

        Returns:
            The preset, encoder, subset and number of training documents.

        Example:
            >>> nb.Published().choices("tcga")
        """
        return read_record(self._path(dataset, CHOICES))

    def runs(self, dataset: str) -> pd.DataFrame:
        """List the finished runs.

        Args:
            dataset: A dataset of the plan, such as "tcga".

        Returns:
            A row a run and seed: name, seed, model, tasks, settings, seconds, machine, and more.

        Example:
            >>> nb.Published().runs("tcga")
        """
        if dataset not in self.plan["dataset"]:
            raise unknown("published dataset", dataset, self.plan["dataset"])
        records = [read_record(path) for path in sorted(self._path(dataset).glob("*.*.json"))]
        return (
            pd.DataFrame(records) if records else pd.DataFrame(columns=["name", "seed", "tasks", "request"])
        )

    def documents(self, dataset: str) -> pd.DataFrame:
        """List the val and test documents, without their text.

        Args:
            dataset: A dataset of the plan, such as "tcga".

        Returns:
            By id: patient, split, length in pieces, and each task's truth.

        Example:
            >>> nb.Published().documents("tcga")
        """
        return _read(self._path(dataset, "documents.parquet")).set_index("id")

    def answers(self, dataset: str, name: str, seed: int = 0) -> pd.DataFrame:
        """Give one run's answers.

        Args:
            dataset: A dataset of the plan, such as "tcga".
            name: The run's name in the plan.
            seed: Its seed.

        Returns:
            By id, each task's answer and confidence, and any probabilities that were kept, as `task:label`.

        Example:
            >>> nb.Published().answers("tcga", "cnn", seed=1)
        """
        table = _read(self._path(dataset, f"{name}.{seed}.parquet"))
        return table.set_axis(self.documents(dataset).index)

    def scores(
        self, dataset: str, tasks: Sequence[str] | None = None, lengths: Sequence[float] = (0, np.inf)
    ) -> pd.DataFrame:
        """The mean over tasks and seeds of accuracy or micro-F1, a row a run, the best on val first.

        Args:
            dataset: A dataset of the plan, such as "tcga".
            tasks: By default, those that the plan scores.
            lengths: Keep the test documents with at least the first, and under the second, number of pieces.

        Returns:
            The val score, the test `value` with its 95% interval, its `spread` over seeds, and `minutes`.
            Those compare only on one processor, so they are given for that of most runs. An ensemble's are
            its members'.

        Example:
            >>> nb.Published().scores("tcga", ["t_stage"], lengths=(0, 512))
        """
        tasks = list(tasks or self.plan["dataset"][dataset]["scored"])
        rows = {}
        runs = self.runs(dataset)
        for name, seeds in runs.groupby("name"):
            if set(tasks) <= set(seeds["tasks"].iloc[0]):
                n, test = self._resampled(dataset, seeds, tasks, lengths)
                val = np.mean([[each.get(task, np.nan) for task in tasks] for each in seeds["val_scores"]])
                interval = score_interval(over_seeds(test, np.random.default_rng(0)), n)
                about = seeds["model"].iloc[0], _encoders(seeds), len(seeds), n, val
                seconds = seeds["seconds"][seeds["machine"].isin(runs["machine"].mode()[:1])].astype(float)
                spread = np.ptp(test[:, 0]) if len(seeds) > 1 else np.nan
                rows[name] = *about, *interval, spread, seconds.mean() / 60
        columns = ["model", "encoder", "seeds", "n", "val", "value", "low", "high", "spread", "minutes"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("run")
        for name, request in zip(runs["name"], runs["request"], strict=True):
            if "members" in request and name in rows:
                table.loc[name, "minutes"] = table["minutes"].reindex(request["members"]).sum(skipna=False)
        return table.sort_values(["val", "value"], ascending=False)

    def claims(self, topic: str | None = None) -> pd.DataFrame:
        """Each claim as a difference on test, first minus second, with its 95% interval and verdict.

        Args:
            topic: Keep to the claims on one topic of the plan.

        Returns:
            A row a claim. `seeds` is the fewest on a side, `encoder` names those of both sides, and `note`
            says why an interval that is clear of zero gives no verdict.

        Example:
            >>> nb.Published().claims("pooling")
        """
        wanted = [claim for claim in self.plan.get("claim", []) if topic in (None, claim["topic"])]
        return pd.DataFrame([claim | self._judged(claim) for claim in wanted], columns=_CLAIM)

    def _path(self, *names: str) -> Path:
        return Path(self.folder, *names).expanduser().absolute()

    def _judged(self, claim: dict[str, Any]) -> dict[str, Any]:
        """A side that names several runs is its best on val, and waits until all have had their turn."""
        dataset = claim["dataset"]
        runs = self.runs(claim["dataset"])
        tasks = claim.get("tasks") or self.plan["dataset"][dataset]["scored"]
        sides = sides_of(claim)
        if not runs_of(claim) <= set(runs["name"]):
            return {"first": " or ".join(sides[0]), "second": " or ".join(sides[1]), "verdict": "not run"}
        val = runs["val_scores"].map(lambda each: np.mean([each.get(task, -1) for task in tasks]))
        names = [max(side, key=val.groupby(runs["name"]).mean().__getitem__) for side in sides]
        spans = claim.get("lengths", [(0, np.inf)] * 2)
        rng = np.random.default_rng(0)
        patients, found = [], []
        for name, span in zip(names, spans, strict=True):
            count, scores = self._resampled(dataset, runs[runs["name"] == name], tasks, span)
            patients.append(count)
            found.append(scores)
        gaps = over_seeds(found[0], rng) - over_seeds(found[1], rng)
        difference, low, high = difference_interval(gaps, min(patients))
        encoder = _encoders(runs[runs["name"].isin(names)])
        seeds = min(map(len, found))
        if "lengths" in claim:
            names = [f"{name}, {a} to {b} pieces" for name, (a, b) in zip(names, spans, strict=True)]
        floor = -MARGIN if claim.get("matching") else 0.0
        note = ""
        outcome = verdict(low, high, floor, one_seed=seeds == 1)
        if outcome != verdict(low, high, floor):
            note = f"A side has one seed, and a seed alone can move a score by {SEED_SPREAD}."
        elif outcome == "cannot be told" and high < 0:
            note = f"It is lower, but perhaps by less than {MARGIN}, which would count as a match."
        values = [*names, seeds, difference, low, high, outcome, note, encoder]
        return dict(zip(_CLAIM[3:], values, strict=True))

    def _resampled(
        self, dataset: str, seeds: pd.DataFrame, tasks: Sequence[str], lengths: Sequence[float]
    ) -> tuple[int, np.ndarray]:
        """One method's runs -> the number of test patients, and the scores (seeds, 1 + resamples)."""
        documents = self.documents(dataset)
        folder = self._path(dataset)
        kept = (documents["split"] == "test") & documents["pieces"].between(
            lengths[0], lengths[1], inclusive="left"
        )
        kept &= documents[list(tasks)].notna().any(axis=1)
        patients = tuple(documents["patient"][kept])
        found = []
        for name, seed in zip(seeds["name"], seeds["seed"], strict=True):
            path = folder / f"{name}.{seed}.parquet"
            counts = np.array([_counts(path, path.stat().st_mtime_ns, task)[:, kept] for task in tasks])
            shared, total = (counts @ _weights(patients)).swapaxes(0, 1)
            by_task = ratio(shared, total)  # a resample may miss every patient labelled for a task
            found.append(ratio(np.nansum(by_task, axis=0), np.isfinite(by_task).sum(axis=0)))
        return len(set(patients)), np.array(found)


def _encoders(runs: pd.DataFrame) -> str:
    """As the runs themselves record them, whatever they are called."""
    return ", ".join(sorted({settings["encoder"] for settings in runs["settings"]} - {""}))


def _read(path: Path) -> pd.DataFrame:
    return _read_as_of(path, path.stat().st_mtime_ns)


@lru_cache(256)
def _read_as_of(path: Path, modified: int) -> pd.DataFrame:
    """The time is in the key, since a reader may train a run anew while a notebook is open."""
    return pd.read_parquet(path)


@lru_cache(2048)
def _counts(answers: Path, modified: int, task: str) -> np.ndarray:
    """The numerator and denominator of micro-F1, (2, documents). With one label a document it is accuracy."""
    truths, predictions = (
        labels_of(_read(file)[task]) for file in (answers.with_name("documents.parquet"), answers)
    )
    counts = np.zeros((2, len(truths)))
    for row, (truth, predicted) in enumerate(zip(truths, predictions, strict=True)):
        if truth is not None:
            true, given = label_set(truth), label_set(predicted)
            counts[:, row] = 2 * len(true & given), len(true) + len(given)
    return counts


@lru_cache(32)
def _weights(patients: tuple[str, ...]) -> np.ndarray:
    """How often each document is in the sample, and then in each of a study's own resamples."""
    return np.hstack([np.ones((len(patients), 1)), *draw(numbered(patients), RESAMPLES, 0)])
