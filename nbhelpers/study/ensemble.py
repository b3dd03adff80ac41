"""`ensemble`: a weighted mean of finished runs' probabilities. Their val predictions decide the weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy import optimize

from nbhelpers.errors import InputError, unknown
from nbhelpers.model.classifier import Classifier, Question, Stored
from nbhelpers.model.fit import Fit, FitJob
from nbhelpers.model.model import Model
from nbhelpers.model.task import Task
from nbhelpers.model.tokens import Attribution, Token, by_word
from nbhelpers.model.view import PreparedText
from nbhelpers.storage import read_json, write_json
from nbhelpers.study.model_folder import load_model, save_model
from nbhelpers.study.run import Run

FOLDS = 5
LEAST_WEIGHT = 0.05  # a member with less changes few answers, and would still have to read every document


def mixed(weights: Sequence[float] | np.ndarray, probabilities: Sequence[np.ndarray]) -> np.ndarray:
    total = sum(weight * each for weight, each in zip(weights, probabilities, strict=True))
    return np.clip(total, 0, 1).astype(np.float32)


@dataclass(eq=False, repr=False)
class Ensemble(Classifier):
    """For each task, a weight for each member; they sum to 1. Each member cleans the raw text its own way."""

    members: list[Model]
    weights: dict[str, list[float]]
    methods = ("members",)

    def probabilities(self, texts: Sequence[PreparedText], tasks: Sequence[Task]) -> dict[str, np.ndarray]:
        found = [member.read([text.raw for text in texts])[1] for member in self.members]
        return {
            task.name: mixed(self.weights[task.name], [each[task.name] for each in found]) for task in tasks
        }

    def attribute(self, text: PreparedText, question: Question) -> Attribution:
        """The weighted mean of the members' own explanations, word by word."""
        probabilities, label = self.answer(text, question)
        words = by_word(text.raw, [])
        weights, read = np.zeros(len(words)), np.zeros(len(words), bool)
        for share, member in zip(self.weights[question.task.name], self.members, strict=True):
            if share:
                its_way = Question(question.task, label, member.methods[0], None)
                own = by_word(
                    text.raw, member.classifier.attribute(member.view.read(text.raw), its_way).tokens
                )
                weights += share * np.array([word.weight for word in own]) / (sum(w.weight for w in own) or 1)
                read |= np.array([word.read for word in own], bool)
        tokens = [Token(*word[:3], w, seen) for word, w, seen in zip(words, weights, read, strict=True)]
        return Attribution(probabilities, label, tokens)

    def lower(self, precision: str) -> str:
        reasons = [member.lower(precision) for member in self.members]
        return "; ".join(dict.fromkeys(reasons)) if all(reasons) else ""

    def parameter_count(self) -> int:
        return sum(member.classifier.parameter_count() for member in self.members)

    def save(self, folder: Path) -> None:
        write_json(folder / "weights.json", self.weights)
        for number, member in enumerate(self.members):
            save_model(member, folder / f"member-{number}")

    @classmethod
    def load(cls, folder: Path, stored: Stored) -> Self:
        weights = read_json(folder / "weights.json")
        members = [folder / f"member-{number}" for number in range(len(weights[stored.tasks[0].name]))]
        return cls([load_model(member, **stored.machine) for member in members], weights)


def choose_members(
    finished: Sequence[Run], wanted: Iterable[Run | str] | Run | str | None, tasks: Sequence[str]
) -> list[str]:
    """The names of the members' folders. By default, the study's runs that answer all the tasks."""
    known: dict[Run | str, Run] = {key: run for run in finished for key in (run, run.name, run.path.name)}
    able = [run for run in finished if run.request.family != "ensemble" and set(tasks) <= set(run.tasks)]
    if wanted is None:
        # An autocoder has learnt from val, and in a mean it would lose its cross-fitted cut-offs.
        wanted = [run for run in able if run.loadable and not run.scratch and run.model != "autocoder"]
    members = set()
    for each in [wanted] if isinstance(wanted, Run | str) else wanted:
        if each not in known:
            raise unknown("run of this study:", getattr(each, "name", each), [run.name for run in finished])
        if not known[each].loadable:
            load_model(known[each].path)  # for its error, which says why
        if known[each] not in able:
            raise InputError(
                f"{known[each].name} cannot be a member: it is an ensemble, or lacks one of {list(tasks)}."
            )
        members.add(known[each].path.name)
    if len(members) < 2:
        raise InputError(f"An ensemble needs two finished runs that answer {list(tasks)}. Train them first.")
    return sorted(members)


def fit(job: FitJob) -> Fit:
    """Each val document is predicted with weights fitted on other patients.

    Otherwise the val score, the calibration and the cut-offs would all flatter the ensemble.
    """
    data = job.data
    members = [Run(job.data.folder / "runs" / name) for name in job.settings.members]
    patients = np.unique(data.documents["patient"].iloc[data.rows("val")], return_inverse=True)[1]
    folds = np.random.default_rng(job.seed).permutation(len(patients))[patients] % FOLDS
    weights: dict[str, np.ndarray] = {}
    probabilities: dict[str, list[np.ndarray]] = {"val": [], "test": []}
    for task in job.tasks:
        val = np.array([run.array(task.name, "val") for run in members])
        truth = data.truth(task.name, "val")
        y = task.matrix(truth)
        labelled = np.array([value is not None for value in truth], bool)
        products = np.zeros((FOLDS, len(members), len(members)))
        for fold in range(FOLDS):
            rows = labelled & (folds == fold)
            errors = (val[:, rows] - y[rows].toarray()).reshape(len(members), -1)
            products[fold] = errors @ errors.T
        held_out = np.empty_like(val[0])
        for fold in range(FOLDS):
            others = best_weights(products.sum(axis=0) - products[fold])
            held_out[folds == fold] = mixed(others, list(val[:, folds == fold]))
        weights[task.name] = best_weights(products.sum(axis=0))
        probabilities["val"].append(held_out)
        tested = [run.array(task.name, "test") for run in members]
        probabilities["test"].append(mixed(weights[task.name], tested))

    used = np.flatnonzero(np.any(list(weights.values()), axis=0)).tolist()
    read = np.ones(len(data.documents))
    for split in probabilities:
        read[data.rows(split)] = np.max([members[n].documents(split)["share_read"] for n in used], axis=0)
    classifier = Ensemble(
        [load_model(members[number].path) for number in used],
        {task: each[used].tolist() for task, each in weights.items()},
    )
    folders = [members[number].path.name for number in used]
    resolved = {
        "weights": {task: dict(zip(folders, each, strict=True)) for task, each in classifier.weights.items()}
    }
    seconds = sum(run.seconds for run in members)
    return Fit(classifier, job.tasks, probabilities, read, [], resolved, seconds)


def best_weights(products: np.ndarray) -> np.ndarray:
    """The weights, not negative and summing to 1, with the least squared error w' P w.

    P holds the inner products of the members' errors. Least squares on its square root, with one more row
    that pulls the sum towards 1, finds the right proportions.
    """
    if not products.any():  # val has no label, or every member is perfect
        return np.full(len(products), 1 / len(products))
    sizes, axes = np.linalg.eigh(products / np.trace(products))
    rows = np.vstack([np.sqrt(sizes.clip(min=0))[:, None] * axes.T, np.ones(len(products))])
    weights = optimize.nnls(rows, np.eye(len(rows))[-1])[0]
    weights[weights < min(LEAST_WEIGHT * weights.sum(), weights.max())] = 0
    return weights / weights.sum()
