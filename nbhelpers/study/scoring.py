"""Tables of scores and differences over several runs, from their saved predictions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from nbhelpers.analysis.bootstrap import Trained, differences, estimates, intervals
from nbhelpers.analysis.metrics import label_counts
from nbhelpers.analysis.predictions import Predictions, majority
from nbhelpers.data.corpus import Names, as_names
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.model.study_data import StudyData, labels_of, predictions
from nbhelpers.study.run import Run

Contender = Run | Literal["majority"]

_SCORES = ["run", "model", "encoder", "seed", "task", "split", "n", "metric", "value", "low", "high"]
_MEANS = ["n", "value", "low", "high", "difference", "difference_low", "difference_high"]
_DIFFERENCES = ["run", "reference", "task", "metric", "difference", "low", "high", "p_adjusted"]


@dataclass(frozen=True)
class Sample:
    """The documents and tasks to score on: one split, or those of it that `ids` names."""

    data: StudyData
    about: dict[str, Any]  # for titles and sentences: synthetic figures say so, and val is not taken for test
    split: str
    tasks: Sequence[str]
    ids: Any = None

    def scores(self, entries: Sequence[Contender], metrics: Names, pool_seeds: bool) -> pd.DataFrame:
        metrics = as_names(metrics) or None
        tables = []
        for name, seeds in grouped(entries, pool_seeds).items():
            first = seeds[0]
            about: dict[str, Any] = {"run": name, "model": "majority", "encoder": "", "seed": 0}
            if isinstance(first, Run):
                about |= {"model": first.model, "encoder": first.encoder, "seed": first.seed}
            for task in self.tasks:
                if _covers(first, task):
                    trained = self._trained(seeds, task, pool_seeds)
                    size = {"seeds": len(seeds), "n": len(trained.seeds[0][0].truth)}
                    table = intervals(trained, metrics=metrics)
                    tables.append(table.assign(**about, **size, task=task, split=self.split))
        table = self._joined(tables, [*_SCORES, "seeds"])
        return table.drop(columns="seed" if pool_seeds else "seeds")

    def compare(
        self, entries: Sequence[Contender], reference: Contender | None, metrics: Names, pool_seeds: bool
    ) -> pd.DataFrame:
        metrics = as_names(metrics) or None
        groups = grouped([*entries, reference] if reference else entries, pool_seeds)
        tables = []
        for task in self.tasks:
            present = {name: seeds for name, seeds in groups.items() if _covers(seeds[0], task)}
            if reference:
                against = next((name for name, seeds in present.items() if reference in seeds), None)
            else:
                against = _best_on_val(present, task)
            if against is None or len(present) < 2:
                continue
            trained = {name: self._trained(seeds, task, pool_seeds) for name, seeds in present.items()}
            base = trained.pop(against)
            tables.append(differences(trained, base, metrics=metrics).assign(reference=against, task=task))
        if not tables and isinstance(reference, Run) and len(groups) > 1:
            raise InputError(
                f"The reference {reference.name} shares no task with these runs. Choose another."
            )
        table = self._joined(tables, _DIFFERENCES)
        table.attrs["about"] = "methods" if pool_seeds else "runs"  # for the sentences
        return table

    def label_counts(self) -> pd.DataFrame:
        counts = {task: label_counts(self.predictions("majority", task)) for task in self.tasks}
        return pd.DataFrame.from_dict(counts, orient="index").rename_axis("task")

    def predictions(self, entry: Contender, name: str) -> Predictions:
        if isinstance(entry, Run):
            return entry.scored(name, self.split, self.ids)
        documents = self.data.documents.assign(**{name: self.data.counted(name)})
        documents = documents.iloc[self.data.rows(self.split)]
        if self.ids is not None:
            documents = documents[documents["id"].isin(self.ids)]
        task = self.data.task(name)
        blank = np.zeros((len(documents), len(task.labels)), np.float32)
        like = predictions(task, blank, labels_of(documents[name]), documents["patient"])
        return majority(like, [value for value in self.data.truth(name, "train") if value is not None])

    def _joined(self, tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
        tables = [table for table in tables if len(table)]
        table = pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
        table.attrs.update(self.about, split=self.split)
        return table

    def _trained(self, seeds: Sequence[Contender], task: str, as_method: bool) -> Trained:
        first = seeds[0]
        luck = as_method and isinstance(first, Run) and first.has_luck
        if luck and isinstance(first, Run) and first.request.family == "ensemble":
            seeds = [first]  # its other seeds have the same members, and so show none of their luck
        return Trained([[self.predictions(entry, task)] for entry in seeds], luck)


def grouped(entries: Sequence[Contender], pool_seeds: bool) -> dict[str, list[Contender]]:
    """By name: each run alone or, pooled, with those whose request differs only in the seed."""
    groups: dict[object, list[Contender]] = {}
    for entry in dict.fromkeys(entries):
        key = entry.method_id if pool_seeds and isinstance(entry, Run) else entry
        groups.setdefault(key, []).append(entry)
    named: dict[str, list[Contender]] = {}
    for seeds in groups.values():
        first = seeds[0]
        if isinstance(first, Run):
            named[first.method if pool_seeds and first.method not in named else first.name] = seeds
        else:
            named[first] = seeds
    return named


def _covers(entry: Contender, task: str) -> bool:
    return not isinstance(entry, Run) or task in entry.tasks


def _best_on_val(groups: Mapping[str, list[Contender]], task: str) -> str | None:
    """A run without a val score is the reference only if no other has one."""
    val = {
        name: np.nan_to_num(np.mean(scores), nan=-1)
        for name, seeds in groups.items()
        if (scores := [run.val_scores[task] for run in seeds if isinstance(run, Run)])
    }
    return max(val, key=lambda name: val[name], default=None)


def mean_scores(
    runs: Iterable[Run], split: str = "test", *, reference: Run, tasks: Names = None
) -> pd.DataFrame:
    """Average each run's accuracy or micro-F1 over tasks, and subtract a reference run's.

    The intervals are about these trained models, and leave out the luck of training.

    Args:
        runs: Runs of one study.
        split: "test" or "val".
        reference: The run to subtract, on the same resamples.
        tasks: By default the reference's. One with no label in the sample is left out of the mean.

    Returns:
        A row a run, by name: n (patients), value, low, high, difference, difference_low, difference_high.

    Example:
        >>> table = nb.mean_scores([run], reference=run)
    """
    runs = list(runs)
    names = as_names(tasks) or reference.tasks
    found = {}
    for run in {reference, *runs}:
        if run.path.parent != reference.path.parent:
            raise InputError(
                f"{run.name} and {reference.name} belong to different studies. Compare within one."
            )
        refuse_unknown(f"task of {run.name}:", names, run.tasks)
        # With one label a document, micro-F1 is accuracy.
        trained = Trained([[run.scored(name, split) for name in names]])
        found[run] = estimates(trained, ["micro_f1"])["micro_f1"]
    rows = {}
    for run in runs:
        gap = (0, 0, 0) if run == reference else (found[run] - found[reference]).difference_interval()
        rows[run.name] = (found[run].patients, *found[run].score_interval(), *gap)
    return pd.DataFrame.from_dict(rows, orient="index", columns=_MEANS).rename_axis("run")
