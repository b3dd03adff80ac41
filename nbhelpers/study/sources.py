"""`load_corpus`: one entry to the named datasets and to the user's own table."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError, validate_call

from nbhelpers.data.corpus import Corpus, Source, as_names
from nbhelpers.errors import InputError, refuse_unknown, unknown

# A dataset's name -> its module in datasets/, which holds `load_<name>`.
DATASETS = {
    "synthetic": "synthetic",
    "tcga": "tcga",
    "pathrep": "pathrep",
    "codiesp": "codiesp",
    "mimic3": "mimic",
    "mimic4": "mimic",
}
MERGED = "merged"


def load_corpus(source: Source, *, merge: str | Sequence[str] | None = None, **options: Any) -> Corpus:
    """Labelled documents from a named dataset, a table, HL7 messages or a folder of documents.

    Args:
        source: "synthetic", "tcga", "pathrep", "codiesp", "mimic3", "mimic4", a path, or a DataFrame.
        merge: Single-label tasks to offer as one more multilabel task, "merged", with labels "task=label".
        **options: The source's own; one that is None counts as not given. A dataset's `data_dir` defaults
            to data/<name>, and data/README.md has its others, such as `subset`. Your own files take text,
            table, labels, multilabels, id, patient, split, case, date, date_format, facility,
            blank_as_label, sheet and encoding (see docs/file-formats.md).

    Returns:
        The corpus, for `Study.create`. Its `notes` count what was left out or changed.

    Example:
        >>> corpus = nb.load_corpus("synthetic", documents=100)
        >>> nb.load_corpus("reports.xlsx", text="Report", labels=["Site"], patient="MRN")  # doctest: +SKIP
    """
    given = {name: value for name, value in options.items() if value is not None}
    name = source.strip().casefold() if isinstance(source, str) else ""
    if name in DATASETS:
        loader = getattr(import_module(f"nbhelpers.data.datasets.{DATASETS[name]}"), f"load_{name}")
        loader = validate_call(loader)
    elif isinstance(source, str) and not Path(source).suffix and not Path(source).expanduser().exists():
        raise InputError(f"{unknown('dataset', source, DATASETS)} Or give the path of a file or folder.")
    else:
        from nbhelpers.files.table import load_table  # a named dataset needs none of that code

        name, loader = "table", partial(load_table, source)
    taken = inspect.signature(loader).parameters
    refuse_unknown(f"{name} option", given, [*taken, "merge"])
    if "data_dir" in taken:
        given.setdefault("data_dir", f"data/{name}")
    try:
        corpus: Corpus = loader(**given)
    except ValidationError as error:
        option, fault = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
        raise InputError(f"The {name} option {option}={given[option]!r}: {fault}.") from None
    tasks = as_names(merge)
    return _with_merged_task(corpus, tasks) if tasks else corpus


def _with_merged_task(corpus: Corpus, tasks: list[str]) -> Corpus:
    """Miller et al.'s set-up: one sigmoid output for each class of each field."""
    single = [task for task, kind in corpus.tasks.items() if kind == "single"]
    refuse_unknown("single-label task in merge:", tasks, single)
    if MERGED in corpus.tasks:
        raise InputError(f"merge adds a task named {MERGED!r}, and there already is one. Rename that column.")
    fields = corpus.documents[list(dict.fromkeys(tasks))]
    complete = fields.notna().all(axis=1)
    if not complete.any():
        raise InputError(f"No document has a label for all of {', '.join(tasks)}. Pass fewer tasks in merge.")
    labels = [
        sorted(f"{task}={label}" for task, label in zip(fields.columns, row, strict=True)) if whole else None
        for row, whole in zip(fields.itertuples(index=False), complete, strict=True)
    ]
    documents = corpus.documents.assign(**{MERGED: pd.Series(labels, index=fields.index, dtype=object)})

    def extended(table: pd.DataFrame, keep: "pd.Series[bool] | bool" = True) -> pd.DataFrame:
        rows = table[table["task"].isin(tasks) & keep]
        if rows.empty:
            return table
        merged = rows.assign(task=MERGED, label=rows["task"].astype(str) + "=" + rows["label"].astype(str))
        return pd.concat([table, merged], ignore_index=True)

    return replace(
        corpus,
        documents=documents,
        tasks={**corpus.tasks, MERGED: "multi"},
        evidence=extended(corpus.evidence, corpus.evidence["id"].isin(documents["id"][complete])),
        titles=extended(corpus.titles),
    )
