"""The study's published runs on real reports, and the papers' claims judged by them."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.analysis.bootstrap import Trained, estimates
from nbhelpers.analysis.intervals import MARGIN, Estimate, difference_table, verdicts
from nbhelpers.analysis.metrics import MICRO
from nbhelpers.analysis.predictions import Predictions, indicator
from nbhelpers.data.corpus import as_names, label_set
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.model.study_data import labels_of
from nbhelpers.storage import StrPath, read_record
from nbhelpers.study.catalogue import BUILT_IN, FAMILIES, recipe

_PACKAGE = Path(__file__).resolve().parents[1]
_RESULTS = _PACKAGE / "results" if (_PACKAGE / "results").is_dir() else _PACKAGE.parent / "results"
CHOICES = "choices.json"  # the preset, encoder and subset that all of a dataset's results share
_CLAIM = ["topic", "claim", "paper", "dataset", "metric", "first", "second", "encoder", "seeds"]
_CLAIM += ["difference", "low", "high", "verdict", "note"]
_ANY_LENGTH = (0, np.inf)
# What each of `nb.verdicts` means for a claim that one method beats another, or matches it.
_IF_IT_BEATS = {"better": "held", "as good as": "did not hold", "worse": "did not hold"}
_IF_IT_MATCHES = _IF_IT_BEATS | {"as good as": "held"}
_NOTES = {
    "as good as": f"The two are within {MARGIN} of each other.",
    "no verdict": "A side has one seed, so the luck of its training is unknown.",
}


def runs_of(claim: dict[str, Any]) -> set[str]:
    return {*as_names(claim["first"]), *as_names(claim["second"])}


def records_in(folder: Path) -> dict[Path, dict[str, Any]]:
    """Each finished run's record. A copy that a sync client left has another name, and is passed over."""
    records = {path: read_record(path) for path in sorted(folder.glob("[!.]*.*[0-9].json"))}
    return {path: each for path, each in records.items() if path.stem == f"{each['name']}.{each['seed']}"}


@dataclass(frozen=True)
class Published:
    """A folder of results: each run's answers by document, and the plan that they follow.

    Args:
        folder: A `results_dir` of notebook 18. By default, the project's own published runs.

    Example:
        >>> claims = nb.Published().claims("length")
    """

    folder: StrPath = _RESULTS

    def __repr__(self) -> str:  # the default would put a local path into a notebook
        return "Published()"

    @property
    def plan(self) -> dict[str, Any]:
        """For each dataset its tasks and the runs that are wanted, and under "claim" the contrasts."""
        path = self._path("plan.toml")
        if not path.is_file():
            raise InputError(f"{self.folder} holds no results. Run 18_reproduce with it as results_dir.")
        try:
            plan = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None
        for number, claim in enumerate(plan.get("claim", []), start=1):
            if missing := [key for key in ("claim", "dataset", "first", "second") if key not in claim]:
                raise InputError(f"Claim {number} of {path} has no `{missing[0]}`.")
            refuse_unknown(f"dataset in claim {number}:", [claim["dataset"]], plan["dataset"])
            planned = plan["dataset"][claim["dataset"]]["run"]
            refuse_unknown(f"run in claim {number}:", runs_of(claim), planned)
        return plan | {"claim": [{"topic": "", "paper": ""} | claim for claim in plan.get("claim", [])]}

    def choices(self, dataset: str) -> dict[str, Any]:
        """Say what a dataset's results share.

        Args:
            dataset: A dataset of the plan, such as "tcga".

        Returns:
            The preset, encoder, subset and number of training documents.

        Example:
            >>> nb.Published().choices("tcga")["encoder"]
            'bert-tiny'
        """
        return read_record(self._path(dataset, CHOICES))

    def runs(self, dataset: str) -> pd.DataFrame:
        """List the finished runs.

        Args:
            dataset: A dataset of the plan, such as "tcga".

        Returns:
            A row a run and seed: name, seed, model, tasks, settings, seconds, machine, and more.

        Example:
            >>> runs = nb.Published().runs("tcga")
        """
        refuse_unknown("published dataset", [dataset], self.plan["dataset"])
        records = list(records_in(self._path(dataset)).values())
        return pd.DataFrame(records, columns=None if records else ["name", "seed", "tasks", "request"])

    def documents(self, dataset: str) -> pd.DataFrame:
        """List the val and test documents, without their text.

        Args:
            dataset: A dataset of the plan, such as "tcga".

        Returns:
            By id: patient, split, length in pieces, and each task's truth.

        Example:
            >>> documents = nb.Published().documents("tcga")
        """
        return pd.read_parquet(self._path(dataset, "documents.parquet")).set_index("id")

    def answers(self, dataset: str, name: str, seed: int = 0) -> pd.DataFrame:
        """Give one run's answers.

        Args:
            dataset: A dataset of the plan, such as "tcga".
            name: The run's name in the plan.
            seed: Its seed.

        Returns:
            By id, each task's answer and confidence, and any probabilities that were kept, as `task:label`.

        Example:
            >>> answers = nb.Published().answers("tcga", "cnn", seed=1)
        """
        table = pd.read_parquet(self._path(dataset, f"{name}.{seed}.parquet"))
        return table.set_axis(self.documents(dataset).index)

    def scores(
        self,
        dataset: str,
        tasks: Sequence[str] | None = None,
        lengths: Sequence[float] = _ANY_LENGTH,
        *,
        metric: str = "micro_f1",
        runs: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """The mean over tasks and seeds, a row a run, the best on val first.

        Args:
            dataset: A dataset of the plan, such as "tcga".
            tasks: By default, those that the plan scores.
            lengths: Keep the test documents with at least the first, and under the second, number of pieces.
            metric: micro_f1, which for a single-label task is accuracy, macro_f1, macro_f1_common,
                micro_precision or micro_recall.
            runs: Keep to these, as far as they have finished.

        Returns:
            The val score, the test `value` with its 95% interval, its `spread` over seeds, and `minutes`.
            Those compare only on one processor, so they are given for that of most runs. An ensemble's are
            its members'.

        Example:
            >>> table = nb.Published().scores("tcga", ["t_stage"], lengths=(0, 512), runs=["cnn", "hisan"])
        """
        tasks = list(tasks or self.plan["dataset"][dataset]["scored"])
        rows = {}
        finished = self.runs(dataset)
        for name, seeds in finished.groupby("name"):
            if set(tasks) <= set(seeds["tasks"].iloc[0]) and (runs is None or name in runs):
                test = self._estimate(dataset, seeds, tasks, lengths, metric)
                val = np.mean([[each.get(task, np.nan) for task in tasks] for each in seeds["val_scores"]])
                about = seeds["model"].iloc[0], _encoders(seeds), len(seeds), test.patients, val
                timed = seeds["machine"].isin(finished["machine"].mode()[:1])
                spread = np.ptp(test.seeds[0]) if test.seeds and len(seeds) > 1 else np.nan
                rows[name] = *about, *test.score_interval(), spread, seeds["seconds"][timed].mean() / 60
        columns = ["model", "encoder", "seeds", "n", "val", "value", "low", "high", "spread", "minutes"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("run")
        for name, request in zip(finished["name"], finished["request"], strict=True):
            if "members" in request and name in rows:
                table.loc[name, "minutes"] = table["minutes"].reindex(request["members"]).sum(skipna=False)
        return table.sort_values(["val", "value"], ascending=False)

    def claims(self, topic: str | None = None) -> pd.DataFrame:
        """Each claim as a difference between two methods on test, first minus second, with its 95% interval.

        Args:
            topic: Keep to the claims on one topic of the plan.

        Returns:
            A row a claim. Its `verdict` is "held", "did not hold", "cannot be told", "no verdict" or "not
            run", and `note` explains some. `seeds` is the fewest on a side whose training has luck.

        Example:
            >>> claims = nb.Published().claims("pooling")
        """
        wanted = [claim for claim in self.plan["claim"] if topic in (None, claim["topic"])]
        return pd.DataFrame([claim | self._judged(claim) for claim in wanted], columns=_CLAIM)

    def _path(self, *names: str) -> Path:
        return Path(self.folder, *names).expanduser().absolute()

    def _judged(self, claim: dict[str, Any]) -> dict[str, Any]:
        """A side that names several runs is its best on val, and waits until all have had their turn."""
        dataset, metric = claim["dataset"], claim.get("metric", "micro_f1")
        runs = self.runs(dataset)
        tasks = claim.get("tasks") or self.plan["dataset"][dataset]["scored"]
        sides = as_names(claim["first"]), as_names(claim["second"])
        if not runs_of(claim) <= set(runs["name"]):
            return {"first": " or ".join(sides[0]), "second": " or ".join(sides[1]), "verdict": "not run"}
        val = runs["val_scores"].map(lambda each: np.mean([each.get(task, -1) for task in tasks]))
        names = [max(side, key=val.groupby(runs["name"]).mean().__getitem__) for side in sides]
        first, second = (
            self._estimate(dataset, runs[runs["name"] == name], tasks, lengths, metric)
            for name, lengths in zip(names, claim.get("lengths", [_ANY_LENGTH] * 2), strict=True)
        )
        gap = first - second
        row = verdicts(difference_table({"": gap})).iloc[0]
        outcomes = _IF_IT_MATCHES if claim.get("matching") else _IF_IT_BEATS
        return {
            **row[["difference", "low", "high"]],
            "metric": metric,
            "first": names[0],
            "second": names[1],
            "encoder": _encoders(runs[runs["name"].isin(names)]),
            "seeds": min(map(len, gap.seeds), default=1),
            "verdict": outcomes.get(row["verdict"], row["verdict"]),
            "note": _NOTES.get(row["verdict"], ""),
        }

    def _estimate(
        self, dataset: str, seeds: pd.DataFrame, tasks: Sequence[str], lengths: Sequence[float], metric: str
    ) -> Estimate:
        # The other metrics need probabilities, or the labels of train.
        refuse_unknown("metric of published answers:", [metric], [*MICRO, "macro_f1", "macro_f1_common"])
        paths = [self._path(dataset, f"{seeds['name'].iloc[0]}.{seed}.parquet") for seed in seeds["seed"]]
        files = tuple((path, path.stat().st_mtime_ns) for path in paths)
        model = seeds["model"].iloc[0]
        # An ensemble has its members' luck. Of outside answers and users' own models, nothing else is known.
        luck = model not in BUILT_IN or model == "ensemble" or FAMILIES[recipe(model).family].has_luck
        luck = luck or len(seeds) > 1
        return _estimate(files, tuple(tasks), tuple(lengths), metric, luck)


@lru_cache(1024)
def _estimate(
    files: tuple[tuple[Path, int], ...], tasks: tuple[str, ...], lengths: tuple, metric: str, luck: bool
) -> Estimate:
    """Each file comes with its time, since a reader may train a run anew while a notebook is open."""
    documents = pd.read_parquet(files[0][0].with_name("documents.parquet"))
    refuse_unknown("task", tasks, documents.columns)
    shortest, too_long = lengths
    kept = (documents["split"] == "test") & documents["pieces"].between(shortest, too_long, inclusive="left")
    answers = [pd.read_parquet(path, columns=list(tasks))[kept] for path, _ in files]
    seeds = [[_predictions(documents[kept], each[task], task) for task in tasks] for each in answers]
    return estimates(Trained(seeds, luck), [metric])[metric]


def _predictions(documents: pd.DataFrame, answers: pd.Series, task: str) -> Predictions:
    """Stored answers as probabilities of 0 and 1. A blank answer is a label that is never true."""
    labelled = documents[task].notna()
    truth = labels_of(documents[task][labelled])
    multilabel = any(isinstance(value, list) for value in truth)
    given = [label_set(value) or (set() if multilabel else {""}) for value in labels_of(answers[labelled])]
    labels = sorted(set().union(*given))
    certain = indicator(given, labels).toarray().astype(np.float32)
    return Predictions(labels, certain, truth, multilabel, patients=list(documents["patient"][labelled]))


def _encoders(runs: pd.DataFrame) -> str:
    """As the runs themselves record them, whatever they are called."""
    return ", ".join(sorted({settings["encoder"] for settings in runs["settings"]} - {""}))
