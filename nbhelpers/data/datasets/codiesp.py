"""CodiEsp: Spanish clinical cases with ICD-10 codes and the coders' evidence."""

import zipfile
from io import BytesIO
from pathlib import Path
from typing import Literal

import pandas as pd

from nbhelpers.data.corpus import Corpus, Kind
from nbhelpers.data.datasets.download import TSV, as_published, fetch
from nbhelpers.data.datasets.icd import label_sets, title

URL = "https://zenodo.org/record/3837305/files/codiesp.zip?download=1"
ROOT = "final_dataset_v4_to_publish"
PARTS = {"train": "train", "dev": "val", "test": "test"}
TEXT_FOLDERS = {"en": "text_files_en", "es": "text_files"}
TASKS: dict[str, Kind] = {"diagnosis": "multi", "category": "multi", "procedure": "multi"}


def load_codiesp(*, data_dir: str | Path, language: Literal["en", "es"] = "en") -> Corpus:
    """The labelled cases in their official split. codiesp.zip is downloaded into `data_dir` if missing.

    language: "es" for the original text, with evidence spans; "en" for its machine translation, without.
    """
    path = fetch(Path(data_dir).expanduser() / "codiesp.zip", url=URL, sha256=None)
    with as_published(path), zipfile.ZipFile(path) as archive:
        diagnoses, procedures = (_table(archive, letter, ["id", "label"]) for letter in "DP")
        quotes = _table(archive, "X", ["id", "kind", "label", "quote", "spans"])
        documents = _cases(archive, TEXT_FOLDERS[language])

    documents["diagnosis"] = label_sets(documents["id"], diagnoses)
    documents["category"] = label_sets(documents["id"], _categories(diagnoses))
    documents["procedure"] = label_sets(documents["id"], procedures)
    split = documents.pop("split")
    named = [
        (task, label, words)
        for task in TASKS
        for label in sorted(set().union(*documents[task]))
        if (words := title(label, version=10, procedure=task == "procedure"))
    ]
    titles = pd.DataFrame(named, columns=["task", "label", "title"])
    if language == "en":  # the spans count characters of the Spanish text
        return Corpus("codiesp", documents, dict(TASKS), titles=titles, split=split)
    return Corpus("codiesp", documents, dict(TASKS), titles=titles, split=split, evidence=_evidence(quotes))


def _table(archive: zipfile.ZipFile, letter: str, columns: list[str]) -> pd.DataFrame:
    """The D, P or X annotations of all three parts."""
    members = [BytesIO(archive.read(f"{ROOT}/{part}/{part}{letter}.tsv")) for part in PARTS]
    return pd.concat([pd.read_csv(member, names=columns, **TSV) for member in members], ignore_index=True)


def _cases(archive: zipfile.ZipFile, text_folder: str) -> pd.DataFrame:
    """id, patient, text, split. Each case is another patient."""
    rows = []
    for part, split in PARTS.items():
        folder = f"{ROOT}/{part}/{text_folder}/"
        names = sorted(
            name for name in archive.namelist() if name.startswith(folder) and name.endswith(".txt")
        )
        if not names:
            raise LookupError(f"it lacks {folder}")
        # Decoded from bytes: text mode would translate line ends, and so move the spans.
        rows += [(Path(name).stem, Path(name).stem, archive.read(name).decode(), split) for name in names]
    return pd.DataFrame(rows, columns=["id", "patient", "text", "split"])


def _categories(diagnoses: pd.DataFrame) -> pd.DataFrame:
    return diagnoses.assign(label=diagnoses["label"].str[:3])


def _evidence(quotes: pd.DataFrame) -> pd.DataFrame:
    """id, task, label, start, end. A discontinuous quote ("3 9;20 25") gives a row a piece."""
    pieces = quotes.assign(span=quotes["spans"].str.split(";")).explode("span", ignore_index=True)
    pieces[["start", "end"]] = pieces["span"].str.split(expand=True).astype(int)
    pieces = pieces[pieces["start"] < pieces["end"]]  # a few published pieces are empty
    diagnoses = pieces[pieces["kind"] == "DIAGNOSTICO"]
    evidence = pd.concat(
        [
            diagnoses.assign(task="diagnosis"),
            _categories(diagnoses).assign(task="category"),
            pieces[pieces["kind"] == "PROCEDIMIENTO"].assign(task="procedure"),
        ]
    )
    return evidence[["id", "task", "label", "start", "end"]].drop_duplicates(ignore_index=True)
