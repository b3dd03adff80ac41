"""MIMIC-III and MIMIC-IV: a document a hospital stay, labelled with the stay's ICD codes."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import PositiveInt

from nbhelpers.data.corpus import Corpus
from nbhelpers.data.datasets.mimic_files import read_chunks, read_split, require_table
from nbhelpers.data.datasets.mimic_labels import Labelling, label_stays, read_codes, read_dictionary
from nbhelpers.errors import InputError

# What orders a stay's notes: whether one is an addendum, then its date and number.
_ORDER = {"mimic3": ["description", "chartdate", "row_id"], "mimic4": ["note_type", "charttime", "note_seq"]}


def load_mimic3(
    *,
    data_dir: str | Path,
    split_file: str | Path | None = None,
    top_codes: PositiveInt | None = None,
    min_code_count: PositiveInt = 1,
    category_rule: Literal["first-three", "icd"] = "first-three",
) -> Corpus:
    """Discharge summaries with the multilabel tasks diagnosis, category, procedure and codes.

    split_file: one of CAML's id lists, or the feather table of Edin et al. 2023. Unlisted stays are dropped.
    top_codes, min_code_count: keep each task's commonest labels, counted in stays before any split.
    category_rule: "first-three" characters, as Gao et al. state, or "icd", which keeps four of an E code.
    """
    labelling = Labelling(9, category_rule, top_codes, min_code_count)
    folders = [Path(data_dir).expanduser()]
    path = require_table("NOTEEVENTS", folders, remedy="Set data_dir to PhysioNet's mimiciii/1.4 folder.")
    return _corpus("mimic3", folders, path, labelling, split_file)


def load_mimic4(
    *,
    data_dir: str | Path,
    notes_dir: str | Path | None = None,
    icd_version: Literal[9, 10] = 10,
    split_file: str | Path | None = None,
    top_codes: PositiveInt | None = None,
    min_code_count: PositiveInt = 1,
    category_rule: Literal["first-three", "icd"] = "first-three",
) -> Corpus:
    """As load_mimic3, for the stays coded in one ICD version.

    notes_dir: the folder of MIMIC-IV-Note, which PhysioNet publishes apart. By default, `data_dir`.
    """
    labelling = Labelling(icd_version, category_rule, top_codes, min_code_count)
    root, notes = Path(data_dir).expanduser(), Path(notes_dir or data_dir).expanduser()
    path = require_table(
        "discharge", [notes / "note", notes], remedy="Set notes_dir to PhysioNet's mimic-iv-note/2.2 folder."
    )
    return _corpus("mimic4", [root / "hosp", root], path, labelling, split_file)


def _corpus(
    name: str, folders: list[Path], notes: Path, labelling: Labelling, split_file: str | Path | None
) -> Corpus:
    counts: Counter[str] = Counter()
    # The small files come first, so that a fault in one is reported before gigabytes of notes are read.
    listed = read_split(Path(split_file).expanduser()) if split_file else None
    codes = read_codes(name, folders, labelling.version, counts)
    dictionary = read_dictionary(name, folders, labelling.version)

    documents = _documents(name, notes, set(codes["id"].unique()), counts)
    if documents.empty:
        raise InputError(
            f"No discharge summary belongs to a stay with ICD-{labelling.version} codes in {folders[-1]}. "
            "Use notes and code tables of the same MIMIC. PhysioNet's open demos hold no notes."
        )
    codes = codes[codes["id"].isin(documents["id"])]
    split = None
    if listed is not None:
        counts["Stays left out: not in the split file"] = int((~documents["id"].isin(listed.index)).sum())
        documents = documents[documents["id"].isin(listed.index)].reset_index(drop=True)
        if documents.empty:
            raise InputError("split_file lists none of these stays. Use that of this MIMIC and ICD version.")
        counts["Stays in the split file that have no summary or no code"] = len(listed) - len(documents)
        split = documents["id"].map(listed).rename("split")

    # `codes` still has the unlisted stays: published label sets were counted before their splits were made.
    labels, titles = label_stays(documents["id"], codes, dictionary, labelling, counts)
    return Corpus(
        name=name,
        documents=documents.join(labels),
        tasks=dict.fromkeys(labels.columns, "multi"),
        titles=titles,
        split=split,
        notes=dict(+counts),
    )


def _documents(name: str, path: Path, coded: set[str], counts: Counter[str]) -> pd.DataFrame:
    """id, patient, text for the `coded` stays: reports, then addenda, each in the order of writing."""
    notes = defaultdict(list)
    patients = {}
    uncoded = set()
    needed = ["hadm_id", "subject_id", "text"]
    mixed = ["category"] if name == "mimic3" else []  # its table holds every kind of note
    optional = [*_ORDER[name], "iserror"]
    for chunk in read_chunks(path, needed + mixed, optional=optional):
        if mixed:
            chunk = chunk[chunk["category"].str.strip().str.lower() == "discharge summary"]
        for stay, patient, text, kind, date, number, error in chunk[needed + optional].to_numpy():
            if error == "1":
                counts["Notes left out: marked as errors"] += 1
            elif not (stay and patient and text.strip()):
                counts["Notes left out: no stay, no patient or no text"] += 1
            elif stay in coded:
                patients[stay] = patient
                addendum = kind.strip().lower() in ("addendum", "ad")
                notes[stay].append((addendum, date, number.zfill(20), text))  # padded, so 9 sorts before 10
            else:
                uncoded.add(stay)
    counts["Stays left out: a summary, but no code in this ICD version"] = len(uncoded)
    counts["Stays left out: codes, but no summary"] = len(coded) - len(notes)
    rows = []
    for stay in sorted(notes):
        texts = [text for *_, text in sorted(notes.pop(stay))]  # popped, so that no text is held twice
        distinct = dict.fromkeys(texts)
        counts["Notes left out: exact repeats within a stay"] += len(texts) - len(distinct)
        rows.append((stay, patients[stay], "\n\n".join(distinct)))
    return pd.DataFrame(rows, columns=["id", "patient", "text"])
