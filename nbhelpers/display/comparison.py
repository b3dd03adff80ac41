"""What the explorer shows, without its widgets: test documents to choose from, and heat maps side by side."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.analysis.buckets import length_buckets
from nbhelpers.data.corpus import label_set
from nbhelpers.model.explanation import Explanation
from nbhelpers.model.heatmap import escape
from nbhelpers.storage import digest, staged
from nbhelpers.study.model_folder import load_model
from nbhelpers.study.run import Run
from nbhelpers.study.study import Study

SHOWN_LABELS = 3


class Comparison:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.documents = study.documents.query("split == 'test'")
        self.titles = study.data.titles
        # Two of each, for the two sides: a slider then redraws without running a model.
        self.model = lru_cache(2)(lambda run: load_model(run.path))
        self.explain = lru_cache(2)(lambda run, text, **choices: self.model(run).explain(text, **choices))
        self.predictions = lru_cache(2)(lambda run: run.predictions("test").set_index("id"))

    @cached_property
    def buckets(self) -> pd.Series:
        """Left until asked for, since it needs a tokenizer and a study of linear models may have none."""
        return length_buckets(self.study.lengths())[self.documents.index]

    def titled(self, task: str, label: str) -> str:
        title = self.titles.get((task, label))
        return f"{label} ({title})" if title else label

    def choose(self, task: str, runs: Sequence[Run], *, only: str, label: str, bucket: str) -> pd.DataFrame:
        """The test documents that pass each filter. An empty string filters nothing."""
        truth = [_as_set(value) for value in self.documents[task]]
        left, right = (map(_as_set, self.predictions(run).loc[self.documents["id"], task]) for run in runs)
        kept = np.ones(len(truth), bool)
        if only == "errors":
            kept &= [t is not None and not t == a == b for t, a, b in zip(truth, left, right, strict=True)]
        if only == "disagreements":
            kept &= [a != b for a, b in zip(left, right, strict=True)]
        if label:
            kept &= [label in (labels or ()) for labels in truth]
        if bucket:
            kept &= (self.buckets == bucket).to_numpy()
        return self.documents[kept]

    def heading(self, task: str, document: pd.Series) -> str:
        truth = _as_set(document[task])
        names = "unlabelled" if truth is None else ", ".join(self.titled(task, t) for t in sorted(truth))
        about = f"Document {document['id']} ({self.study.corpus}). True {task}:"
        return f"{escape(about)} <b>{escape(names or 'none')}</b>"

    def side(self, run: Run, explanation: Explanation, truth: object = None, **look: Any) -> str:
        """The model's answer, set against the truth if there is one, then its top labels and its heat map."""
        task = run.task(explanation.task)
        found = explanation.probabilities

        def names(labels: set[str]) -> str:
            return escape(", ".join(self.titled(task.name, label) for label in sorted(labels)) or "none")

        predicted = _as_set(task.decide(found.to_numpy()[None])[0]) or set()
        true = _as_set(truth)
        lines = [f"<b>{escape(run.name)}</b> answers <b>{names(predicted)}</b>"]
        if task.multilabel:
            lines.append(f"(each label with a probability of {task.threshold:.2f} or more)")
        if true is not None:
            wrong = (
                f"Missed: {names(true - predicted)}. Added: {names(predicted - true)}."
                if task.multilabel
                else "Wrong."
            )
            lines.append("Right." if predicted == true else wrong)
        top = found.nlargest(max(SHOWN_LABELS, len(predicted)))
        lines += ["Likeliest:", *(f"{p:.2f} &ensp;{names({str(label)})}" for label, p in top.items())]
        if least := look.get("threshold"):
            lines.append(f"Weights under {least:.0%} of the largest are not coloured.")
        return (
            f'<div>{"<br>".join(lines)}</div><div style="margin-top:.6em">{explanation.to_html(**look)}</div>'
        )

    def export(self, view: str) -> Path:
        """Save a view as a page in the study folder, which holds the same text already."""
        path = self.study.path / "views" / f"view-{digest(view)[:8]}.html"
        head = '<!doctype html><meta charset="utf-8"><title>What the models looked at</title>'
        with staged(path) as draft:
            draft.write_text(f'{head}<body style="font-family:sans-serif">{view}</body>', encoding="utf-8")
        return path


def side_by_side(heading: str, sides: Sequence[str]) -> str:
    columns = "".join(f'<div style="flex:1;min-width:0">{side}</div>' for side in sides)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.5"><div>{heading}</div>'
        f'<div style="display:flex;gap:2em;margin-top:.6em">{columns}</div></div>'
    )


def _as_set(value: object) -> set[str] | None:
    """A label or a list of labels as a set, and None where the document is unlabelled."""
    return label_set(value) if isinstance(value, str | list | np.ndarray) else None
