"""`tfidf`, `keywords` and `fragments`: an SVM for each label, with its cost and scale chosen on val."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from nbhelpers.model.classifier import Stored
from nbhelpers.model.fit import Fit, FitJob
from nbhelpers.model.task import Task
from nbhelpers.model.validation import logit_scale, val_score
from nbhelpers.progress import bar
from nbhelpers.storage import write_json
from nbhelpers.terms.features import Features
from nbhelpers.terms.per_label import PerLabelRunner
from nbhelpers.terms.svm import Hyperplanes, Svm
from nbhelpers.terms.term_model import TermModel, labelled

_L2_COSTS, _L1_COSTS = (1.0, 10.0), (0.03, 0.1, 0.3)
_LARGE = 30_000_000  # documents times labels, from which the search for a cost is cut short


@dataclass(eq=False, repr=False)
class LinearModel(TermModel):
    """For each task, weights (labels, terms) and a bias (labels,), already scaled to give logits."""

    features: Features
    weights: dict[str, sparse.csr_array]
    biases: dict[str, np.ndarray]

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        x = self.features(texts)
        return {task: (x @ weights.T).toarray() + self.biases[task] for task, weights in self.weights.items()}

    def votes(self, text: str, task: str) -> tuple[np.ndarray, np.ndarray]:
        x = self.features([text])
        return x.indices, self.weights[task][:, x.indices].toarray() * x.data

    def parameter_count(self) -> int:
        return sum(weights.nnz + weights.shape[0] for weights in self.weights.values())

    def save(self, folder: Path) -> None:
        """Terms without a weight stay behind, unless they count in the length of a TF-IDF vector."""
        features, kept = self.features, self.weights
        if features.idf is None:
            used = np.unique(np.concatenate([weights.indices for weights in kept.values()]))
            features = features.only(used)
            kept = {task: weights[:, used] for task, weights in kept.items()}
        write_json(folder / "vocabulary.json", features.terms)
        arrays = {} if features.idf is None else {"idf": features.idf}
        for number, (task, weights) in enumerate(kept.items()):
            arrays |= {f"{number}.{part}": getattr(weights, part) for part in ("data", "indices", "indptr")}
            arrays[f"{number}.bias"] = self.biases[task]
        save_file(arrays, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, stored: Stored) -> Self:
        arrays = load_file(folder / "weights.safetensors")
        features = Features.load(folder, stored.view, arrays.get("idf"))
        weights, biases = {}, {}
        for number, task in enumerate(stored.tasks):
            biases[task.name] = arrays[f"{number}.bias"]
            parts = tuple(arrays[f"{number}.{part}"] for part in ("data", "indices", "indptr"))
            weights[task.name] = sparse.csr_array(parts, (len(task.labels), len(features.terms)))
        return cls(features, weights, biases)


def fit(job: FitJob) -> Fit:
    features, x_train = Features.fit(job.texts("train"), job.settings)
    if job.model == "tfidf":
        features.idf = TfidfTransformer().fit(x_train).idf_.astype(np.float32)
    x_train = features.weighted(x_train)
    x_val = features(job.texts("val"))
    fitted = LinearModel(features, {}, {})
    work = PerLabelRunner(job.work, job.title)
    logits = []
    for task in bar(job.tasks, job.title):
        weights, bias = _search_cost(job, task, x_train, x_val, work)
        margins = (x_val @ weights.T).toarray() + bias
        slope, shift = logit_scale(task, margins, job.data.truth(task.name, "val"))
        fitted.weights[task.name], fitted.biases[task.name] = slope * weights, slope * bias + shift
        logits.append(slope * margins + shift)
    return job.fitted(fitted, logits)


def _search_cost(
    job: FitJob, task: Task, x: sparse.csr_array, x_val: sparse.csr_array, work: PerLabelRunner
) -> Hyperplanes:
    """The fit at the cost that val scores best.

    A large task stops raising the cost once val falls. With sets of labels, it tries costs on a sample.
    """
    l1 = job.model != "tfidf"
    x, y = labelled(job, task, x)
    balanced = task.multilabel or job.settings.class_weight == "balanced"
    svm = Svm(x, l1=l1, balanced=balanced, seed=job.seed)
    parts = ceil(y.shape[0] * y.shape[1] / _LARGE)
    some = np.sort(np.argsort(-y.sum(axis=0), kind="stable")[:: parts if task.multilabel else 1])
    sampled_task = replace(task, labels=[task.labels[label] for label in some])
    truth = job.data.truth(task.name, "val")
    if len(some) < y.shape[1]:
        known = set(sampled_task.labels)
        truth = [labels and [label for label in labels if label in known] for labels in truth]
    usual = np.asarray(x_val.sum(axis=0) / max(x_val.shape[0], 1), np.float32)

    def centred(planes: Hyperplanes, share: float) -> Hyperplanes:
        """A rare label's margins all run low, so that one shared threshold never admits it."""
        return planes[0], planes[1] - share * (planes[0] @ usual + planes[1])

    tried = []
    planes = None
    costs = sorted(set(job.settings.costs or (_L1_COSTS if l1 else _L2_COSTS)))
    for cost in costs:
        planes = svm.fit(y[:, some], cost, partial(work.each, f"{task.name}, cost {cost}"), planes)
        products = (x_val @ planes[0].T).toarray()
        for share in (0, 0.5) if task.multilabel else (0,):
            score = val_score([sampled_task], [products + centred(planes, share)[1]], [truth])
            tried.append((score, cost, share, planes))
        _, best, share, found = max(tried, key=lambda each: each[0])
        if parts > 1 and best < cost:
            break
    if len(some) < y.shape[1]:
        planes = None  # L1 takes the same steps as the sample did, which is quicker than one leap
        for cost in costs[: costs.index(best) + 1] if l1 else [best]:
            found = planes = svm.fit(y, cost, partial(work.each, f"{task.name}, cost {cost}, all"), planes)
    return centred(found, share)
