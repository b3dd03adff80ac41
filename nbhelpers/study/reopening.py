"""How a corpus differs from the one that a study holds. Only counts and tasks are named."""

import pandas as pd

from nbhelpers.data.corpus import Corpus
from nbhelpers.training.material import labels_of

REREAD = (
    "If the file has not changed, an earlier release misread it: docs/file-formats.md lists what now reads "
    "differently. Study.open, and notebooks 02 onwards, still open the study as it was."
)


def differences(stored: Corpus, given: Corpus) -> str:
    if stored.tasks != given.tasks:
        return f"its tasks are {_tasks(stored)}, not {_tasks(given)}"
    old, new = (corpus.documents.set_index("id") for corpus in (stored, given))
    shared = old.index.intersection(new.index)
    counts = {"new": len(new) - len(shared), "missing": len(old) - len(shared)}
    for column in "text", "patient", *stored.tasks:
        before, after = (dict(zip(each.index, labels_of(each[column]), strict=True)) for each in (old, new))
        what = f"label for {column!r}" if column in stored.tasks else column
        counts[f"with another {what}"] = sum(before[id] != after[id] for id in shared)
    found = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f"against its {len(old):,} documents of {stored.name!r}, these have {found or 'other repeats'}"


def by_id(documents: pd.DataFrame, column: pd.Series | None) -> dict[str, str] | None:
    return None if column is None else dict(zip(documents["id"], column, strict=True))


def _tasks(corpus: Corpus) -> str:
    return ", ".join(f"{task!r} ({kind})" for task, kind in corpus.tasks.items())
