"""Cross-validation: a study for each fold, and their test predictions joined."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from nbhelpers.analysis.predictions import Predictions, join_folds
from nbhelpers.data.copies import linked_patients, text_hashes
from nbhelpers.data.corpus import Names, as_names, label_set
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.study.run import Run
from nbhelpers.study.scoring import Contender, Sample, grouped
from nbhelpers.study.study import Study

VAL_PARTS = 6  # one part in so many of what a fold does not test on is its val split


class Folds:
    """A study's documents in folds, so that each is tested once. Made by `study.cross_validation`.

    Attributes:
        studies: An ordinary study for each fold.
    """

    def __init__(self, study: Study, folds: int) -> None:
        if not isinstance(folds, Integral) or folds < 2:
            raise InputError(f"folds must be a whole number, 2 or more, not {folds!r}.")
        paths = [study.path / "folds" / f"{fold + 1}-of-{folds}" for fold in range(folds)]
        if not all((path / "study.json").is_file() for path in paths):
            for path, split in zip(paths, list(_splits(study, folds)), strict=True):
                study.with_documents(path, study.documents.assign(split=split))
        self.studies: list[Study] = [Study.open(path) for path in paths]

    def __repr__(self) -> str:
        return f"Folds({self.studies[0].name!r}, folds={len(self.studies)})"

    def train(self, model: Any, *, seed: int = 0, **settings: Any) -> list[Run]:
        """Train a model in each fold, or return the finished runs.

        Args:
            model: As for `study.train`.
            seed: Of k folds, the i-th trains with the seed k * seed + i, so that none shares its luck.
            **settings: Whatever else `study.train` takes.

        Returns:
            A run for each fold.

        Example:
            >>> runs = study.cross_validation(folds=3).train("keywords")
        """
        members = as_names(settings.pop("members", None))
        methods = self._methods(members) if members else {}
        runs = []
        for fold, study in enumerate(self.studies):
            own: dict[str, Any] = {"members": [each[0][fold] for each in methods.values()]} if members else {}
            runs.append(study.train(model, seed=len(self.studies) * seed + fold, **settings, **own))
        return runs

    def scores(self, methods: Names = None, *, tasks: Names = None, metrics: Names = None) -> pd.DataFrame:
        """Score each document once, by the fold that did not train on it.

        Args:
            methods: Their names, and "majority". By default all that every fold has trained.
            tasks: By default all.
            metrics: Names from docs/metrics.md, or "headline". By default all that suit a task.

        Returns:
            The table of `study.scores(pool_seeds=True)`. Its intervals allow for the folds' shared training.

        Example:
            >>> folds = study.cross_validation(folds=3)
            >>> runs = folds.train("keywords")
            >>> table = folds.scores(metrics="headline")
        """
        sample = self._sample(self._methods(methods), tasks)
        return sample.scores(list(sample.twins), metrics, pool_seeds=True)

    def compare(
        self,
        methods: Names = None,
        *,
        reference: str | None = None,
        tasks: Names = None,
        metrics: Names = None,
    ) -> pd.DataFrame:
        """Subtract a reference's scores from other methods', over all folds.

        Args:
            methods: Their names, and "majority". By default all that every fold has trained.
            reference: A method's name, or "majority". By default each task's best on the first fold's val.
            tasks: By default all.
            metrics: Names from docs/metrics.md, or "headline". By default all that suit a task.

        Returns:
            The table of `study.compare`, for `nb.verdicts`. Folds show the luck of training as seeds do.

        Example:
            >>> folds = study.cross_validation(folds=3)
            >>> runs = folds.train("keywords")
            >>> table = nb.verdicts(folds.compare(reference="majority", metrics="headline"))
        """
        chosen = self._methods(methods) | (self._methods(reference) if reference else {})
        sample = self._sample(chosen, tasks)
        against = chosen[reference][0][0] if reference else None
        return sample.compare(list(sample.twins), against, metrics, pool_seeds=True)

    def _methods(self, names: Names) -> dict[str, list[tuple[Contender, ...]]]:
        """By name, for each of a method's seeds, its run in every fold."""
        by_fold = [grouped([*study.runs, "majority"], pool_seeds=True) for study in self.studies]
        finished = [name for name in by_fold[0] if all(name in methods for methods in by_fold)]
        wanted = as_names(names) or [name for name in finished if name != "majority"]
        if not wanted:
            raise InputError("No model has been trained in every fold yet. Call folds.train first.")
        refuse_unknown("method that every fold has trained:", wanted, finished)
        return {name: list(zip(*(methods[name] for methods in by_fold), strict=False)) for name in wanted}

    def _sample(self, methods: Mapping[str, list[tuple[Contender, ...]]], tasks: Names) -> "_AllFolds":
        twins = {runs[0]: runs for seeds in methods.values() for runs in seeds}
        first = self.studies[0].sample("test", tasks)
        about = first.about | {"folds": len(self.studies)}
        return _AllFolds(first.data, about, "test", first.tasks, studies=self.studies, twins=twins)


@dataclass(frozen=True, kw_only=True)
class _AllFolds(Sample):
    """A run of the first fold stands for its `twins`, one in each fold."""

    studies: Sequence[Study]
    twins: Mapping[Contender, tuple[Contender, ...]]

    def predictions(self, entry: Contender, name: str) -> Predictions:
        pairs = zip(self.studies, self.twins[entry], strict=True)
        return join_folds([study.sample("test", name).predictions(run, name) for study, run in pairs])


def _splits(study: Study, folds: int) -> Iterator[pd.Series]:
    """Each fold's split. Patients who share a text go together, and those whom coders checked only train."""
    documents = study.documents
    patients = linked_patients(documents["patient"].to_numpy(), study.data.hashes)
    groups = text_hashes(f"{study.split_seed} {patient}" for patient in patients)  # shuffled, by the seed
    strata = _rarest_labels(documents[list(study.tasks)])
    free = np.flatnonzero(~np.isin(groups, groups[study.data.checked]))
    for test in _parts(free, strata, groups, folds):
        val = _parts(np.setdiff1d(free, test), strata, groups, VAL_PARTS)[-1]
        split = pd.Series("train", documents.index)
        split.iloc[val] = "val"
        split.iloc[test] = "test"
        yield split


def _parts(rows: np.ndarray, strata: np.ndarray, groups: np.ndarray, count: int) -> list[np.ndarray]:
    parts = []
    if len(set(groups[rows])) >= count:
        if max(Counter(strata[rows]).values()) < count:  # scikit-learn refuses strata that are all so small
            strata = np.zeros(len(strata))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of very rare classes
            splitter = StratifiedGroupKFold(count)
            parts = [rows[part] for _, part in splitter.split(rows, strata[rows], groups[rows]) if len(part)]
    if len(parts) < count:
        raise InputError(
            "There are too few patients for so many folds, each with a val split. Ask for fewer."
        )
    return parts


def _rarest_labels(labels: pd.DataFrame) -> np.ndarray:
    """Each document's rarest label in any task, of those that another document has too."""
    rows = [
        sorted(f"{task} {label}" for task, value in row.items() for label in label_set(value))
        for row in labels.to_dict("records")
    ]
    cases = Counter(label for row in rows for label in row)
    shared = [[label for label in row if cases[label] > 1] for row in rows]
    return np.array([min(row, key=cases.__getitem__, default="") for row in shared])
