"""The papers' claims as differences on test, each with a 95% interval and a verdict by one rule."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from tables import ranked, short_name

import nbhelpers as nb

MARGIN = 0.02
EXPLAINED = 100
WHOLE = ["bert-max-pool", "bert-mean-pool", "bert-target-attention", "bert-multilabel-attention"]
ONE_WINDOW = ["bert-first", "bert-last", "bert-first-last"]
BERTS = [*WHOLE, *ONE_WINDOW]
SIMPLE = ["cnn", "cnn-ml", "hisan", "hisan-ml"]
UNKNOWN = "cannot be told"

Interval = tuple[float, float, float]
Row = tuple[str, str, str]  # what was compared, the difference, the verdict
Claim = tuple[str, str, str, str]  # the claim, and its Row


def verdict(low: float, high: float, floor: float = 0.0) -> str:
    """The claim is that the difference is above zero or, for "as good as", above a `floor` below zero."""
    return "held" if low > floor else "did not hold" if high < floor else UNKNOWN


def row(what: str, interval: Interval, floor: float = 0.0) -> Row:
    return what, "{:+.3f} ({:+.3f} to {:+.3f})".format(*interval), verdict(*interval[1:], floor)


def gap(first: nb.Run | None, second: nb.Run | None, tasks: list[str], floor: float = 0.0) -> Row:
    if first is None or second is None:
        return "not run", "", UNKNOWN
    found = nb.mean_scores([first], reference=second, tasks=tasks).iloc[0]
    interval = found["difference"], found["difference_low"], found["difference_high"]
    return row(f"`{short_name(first)}` − `{short_name(second)}`", interval, floor)


def best(study: nb.Study, models: list[str], tasks: list[str]) -> nb.Run | None:
    """The best on val. BERT runs with another encoder are left out, so that only strategies differ."""
    runs = (run for run in ranked(study, tasks) if run.encoder in ("", study.encoder))
    return next((run for run in runs if run.model in models), None)


def finished(study: nb.Study, model: str, **settings: Any) -> nb.Run | None:
    """The run with these settings, if there is one. Trains nothing."""
    return study.trainer(model, **settings).finished()


def mean_gap(first: np.ndarray, second: np.ndarray, paired: bool) -> Interval:
    def difference(a: np.ndarray, b: np.ndarray, axis: int = -1) -> np.ndarray:
        return a.mean(axis) - b.mean(axis)

    options = {"n_resamples": 1000, "method": "percentile", "paired": paired, "rng": 0}
    low, high = stats.bootstrap((first, second), difference, **options).confidence_interval
    return float(difference(first, second)), low, high


def by_length(study: nb.Study, run: nb.Run | None, tasks: list[str], bucket: str) -> Row:
    """A report's score is the share of its labelled fields that are right."""
    if run is None:
        return "not run", "", UNKNOWN
    said = run.predictions().set_index("id")
    truth = said[[f"{task}_truth" for task in tasks]].set_axis(tasks, axis=1)
    right = ((said[tasks] == truth).sum(axis=1) / truth.notna().sum(axis=1)).dropna()
    buckets = nb.length_buckets(study.lengths()).set_axis(study.documents["id"])[right.index]
    middle, outer = right[buckets.isin(["250-511", "512-999"])], right[buckets == bucket]
    what = f"`{short_name(run)}`: 250-999 pieces (n = {len(middle)}) − {bucket} (n = {len(outer)})"
    if min(len(middle), len(outer)) < 2:
        return what, "", UNKNOWN
    return row(what, mean_gap(middle.to_numpy(), outer.to_numpy(), paired=False))


def dilution(study: nb.Study, runs: list[nb.Run | None], task: str) -> Row:
    """No verdict: the claim is about twelve layers, and this measures the study's small encoder."""
    if None in runs:
        return "not run", "", UNKNOWN
    texts = study.documents.query("split == 'test'")["text"].sample(frac=1, random_state=0)[:EXPLAINED]
    entropies = []
    for model in (nb.load_model(run.path) for run in runs if run):
        maps = (model.explain(text, task=task).table["weight"] for text in texts)
        entropies.append(np.array([stats.entropy(each) / np.log(len(each)) for each in maps]))
    what = f"normalised entropy on {len(texts)} reports: the last layer of `bert-mean-pool` − `hisan`"
    return *row(what, mean_gap(*entropies, paired=True))[:2], f"{UNKNOWN}: `{study.encoder}` is too shallow"


def simple_models(study: nb.Study, tasks: list[str], claim: str = "Simple models match BERT (Gao)") -> Claim:
    return claim, *gap(best(study, SIMPLE, tasks), best(study, BERTS, tasks), tasks, -MARGIN)


def max_pooling(study: nb.Study, tasks: list[str]) -> Claim:
    pooled, target = (best(study, [model], tasks) for model in ("bert-max-pool", "bert-target-attention"))
    return "Max pooling beats target attention (Gao)", *gap(pooled, target, tasks)


def of_models(single: nb.Study, tasks: list[str], multi: nb.Study, codes: list[str]) -> Iterator[Claim]:
    def pick(*models: str) -> nb.Run | None:
        return best(single, list(models), tasks)

    label = "bert-multilabel-attention"
    yield simple_models(single, tasks)
    yield simple_models(multi, codes, "… on CodiEsp")
    yield "Whole documents beat the first 510 pieces (Gao)", *gap(pick(*WHOLE), pick("bert-first"), tasks)
    yield max_pooling(single, tasks)
    rival = best(multi, [model for model in BERTS if model != label], codes)
    yield (
        "Label attention is BERT's best for multilabel (Gao)",
        *gap(best(multi, [label], codes), rival, codes),
    )
    mean = pick("bert-mean-pool")
    yield "Left truncation is as good as pooling (Miller)", *gap(pick("bert-last"), mean, tasks, -MARGIN)
    yield "Very short reports score worse (Miller)", *by_length(single, mean, tasks, "0-249")
    yield "Very long reports score worse (Miller)", *by_length(single, mean, tasks, "1000+")
    yield (
        "BERT's attention is more diluted than HiSAN's (Gao)",
        *dilution(single, [mean, pick("hisan")], tasks[0]),
    )
    clinical = [run for run in single.runs if run.encoder in ("bluebert", "bio-clinicalbert", "biomedbert")]
    general = {run.model: run for run in single.runs if run.encoder == "bert-base"}
    domain = max(clinical, key=lambda run: run.val_score, default=None)
    yield "A domain encoder helps (Miller)", *gap(domain, domain and general.get(domain.model), tasks)


def of_ablations(study: nb.Study, tasks: list[str]) -> Iterator[Claim]:
    """The arms of notebook 11. Reading the same stretch of a report, they differ only in their tokens."""
    for model in ("cnn", "hisan"):
        whole, start = finished(study, model), finished(study, model, first_pieces=510)
        pieces = finished(study, model, first_pieces=510, word_vectors="encoder")
        yield "Whole documents beat the first 510 pieces (Gao)", *gap(whole, start, tasks)
        yield "Pieces are harder than words (Gao)", *gap(start, pieces, tasks)


def table(claims: Iterable[Claim]) -> pd.DataFrame:
    return pd.DataFrame(claims, columns=["Claim", "Compared", "Difference", "Verdict"])
