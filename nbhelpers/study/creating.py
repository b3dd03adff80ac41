"""Write a study's folder, or say how the one there differs. Only counts and tasks are named."""

from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from nbhelpers.data.corpus import Corpus
from nbhelpers.errors import InputError
from nbhelpers.settings import Preset
from nbhelpers.storage import FORMAT, digest, make_folder, read_json, read_record, staged, write_record
from nbhelpers.training.material import labels_of

ADDED = "Checked reports added to train"  # a note of a study that `Study.extend` made
REREAD = (
    "If the file has not changed, an earlier release misread it: docs/file-formats.md lists what now reads "
    "differently. Study.open, and notebooks 02 onwards, still open the study as it was."
)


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
    with FileLock(folder / "work" / "creating.lock"):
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
            about["made"] = date.today().isoformat()
            # The preset's values are kept, so that a release with other values retrains nothing here.
            with staged(folder / "study.json") as draft:
                write_record(draft, {**about, "choices": choices, "preset_values": values})


def refuse_another(
    path: object, study: Any, corpus: Corpus, documents: pd.DataFrame, choices: dict[str, Any]
) -> None:
    """`study` is what `path` holds, and the rest is what was asked for."""
    record, encoder = study.path / "study.json", choices["encoder"]
    stored = read_record(record)["choices"]
    if f"./{stored['encoder']}" == encoder:  # format 1 did not mark a relative path
        stored["encoder"] = encoder
    for name in (name for name in choices if stored.get(name) != choices[name]):
        was, advice = f" ({stored[name]}, not {choices[name]})", "Give this one its own study_dir."
        if name == "split":
            was = " (compare train_share, val_share, split and date)"
        elif name == "corpus":
            was = f": {_differences(Corpus(study.name, study.documents, study.tasks), corpus)}"
            if study.name == corpus.name and read_json(record)["format"] < FORMAT:
                advice += f" {REREAD}"
        raise InputError(f"{path} holds a study with another {name}{was}. {advice}")
    kept, named = _by_id(study.documents, study.facilities), _by_id(documents, corpus.facilities)
    # Earlier releases kept no hospitals for tcga. Its ids hold them, so they can't differ.
    if kept != named and not (kept is None and corpus.name == "tcga"):
        how = "none" if kept is None else "one for each document" if named is None else "others"
        raise InputError(
            f"{path} holds a study with another facility column (it has {how}). "
            "Give this one its own study_dir."
        )


def _differences(stored: Corpus, given: Corpus) -> str:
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


def _by_id(documents: pd.DataFrame, column: pd.Series | None) -> dict[str, str] | None:
    return None if column is None else dict(zip(documents["id"], column, strict=True))


def _tasks(corpus: Corpus) -> str:
    return ", ".join(f"{task!r} ({kind})" for task, kind in corpus.tasks.items())
