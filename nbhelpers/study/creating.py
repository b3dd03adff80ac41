"""Write a study's folder, or say how the one there differs. Only counts and tasks are named."""

from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from nbhelpers.data.corpus import Corpus
from nbhelpers.errors import InputError
from nbhelpers.model.study_data import labels_of
from nbhelpers.settings import Preset
from nbhelpers.storage import digest, locked, make_folder, staged, write_record

ADDED = "Checked reports added to train"  # a note of a study that `Study.extend` made


def fingerprint(documents: pd.DataFrame, columns: list[str]) -> str:
    """The same for the same rows in any order."""
    ordered = sorted(columns)
    rows = zip(*(labels_of(documents[column]) for column in ordered), strict=True)
    return digest([ordered, sorted(map(digest, rows))])


def store(
    folder: Path, corpus: Corpus, documents: pd.DataFrame, choices: dict[str, Any], values: Preset
) -> None:
    """A folder that already holds a study is left as it is."""
    make_folder(folder / "work")
    with locked(folder / "work" / "creating.lock"):
        if not (folder / "study.json").exists():
            tables = {"documents": documents, "evidence": corpus.evidence, "titles": corpus.titles}
            # Apart from the documents, where a user's task may have either name.
            marks = {"facility": corpus.facilities, "checked": corpus.checked}
            if given := {name: list(each) for name, each in marks.items() if each is not None}:
                tables["marks"] = pd.DataFrame(given)
            (folder / "corpus" / "marks.parquet").unlink(missing_ok=True)  # of a job that was killed here
            for name, table in tables.items():
                with staged(folder / "corpus" / f"{name}.parquet") as draft:
                    table.to_parquet(draft, index=False)
            about = {key: getattr(corpus, key) for key in ("name", "synthetic", "tasks", "notes")}
            about |= {"made": date.today().isoformat(), "split_by": "text", "facilities_kept": True}
            # The preset's values are kept, so that an upgrade retrains nothing here.
            with staged(folder / "study.json") as draft:
                write_record(draft, {**about, "choices": choices, "preset_values": values})


def refuse_another(
    path: object, study: Any, corpus: Corpus, documents: pd.DataFrame, choices: dict[str, Any]
) -> None:
    """`study` is what `path` holds, and the rest is what was asked for."""
    advice = "Give this one its own study_dir. To go on with the stored one, use Study.open or notebook 02."
    for name in ("corpus", "split_seed", "split", "preset", "encoder"):
        if study.choices[name] != (asked := choices[name]):
            detail = f"{study.choices[name]}, not {asked}"
            if name == "corpus":
                detail = _difference(study.documents, documents, list(study.tasks), list(corpus.tasks))
            elif name == "split":
                detail = "compare train_share, val_share, split and date"
            raise InputError(f"{path} holds a study with another {name} ({detail}). {advice}")
    kept, named = _by_id(study.documents, study.facilities), _by_id(documents, corpus.facilities)
    if study.facilities_kept and kept != named:
        raise InputError(f"{path} holds a study with another facility column. {advice}")


def _difference(old: pd.DataFrame, new: pd.DataFrame, old_tasks: list[str], tasks: list[str]) -> str:
    if set(old_tasks) != set(tasks):
        return f"it has the tasks {old_tasks}; this one has {tasks}"
    both = old.merge(new, on="id", suffixes=(" stored", " given"))
    counts = {"documents added": len(new) - len(both), "documents removed": len(old) - len(both)}
    columns = {"text": "texts", "patient": "patients"} | {task: f"labels of {task}" for task in tasks}
    for column, words in columns.items():
        pairs = zip(labels_of(both[f"{column} stored"]), labels_of(both[f"{column} given"]), strict=True)
        counts[f"{words} changed"] = sum(stored != given for stored, given in pairs)
    return "; ".join(f"{words}: {count:,}" for words, count in counts.items() if count)


def _by_id(documents: pd.DataFrame, column: pd.Series | None) -> dict[str, str] | None:
    return None if column is None else dict(zip(documents["id"], column, strict=True))
