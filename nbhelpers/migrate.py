"""The one place that knows the formats of earlier releases. It reads a stored record as today's, in memory.

Format 1 has no checksums of predictions, lists common words in clear, and chose its cut-offs too hopefully.
Format 2 counted copies of a report, and a patient's reports, as independent, and has fewer doubts.
Format 3 does not say when a run was trained, and does not number the versions of a method.
"""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from nbhelpers.data.copies import repeats, text_hashes, word_hash
from nbhelpers.data.corpus import SYNTHETIC_CORPUS
from nbhelpers.data.statements import usual_statements
from nbhelpers.settings import ENCODERS, HUB_ID, encoder_size, read_preset
from nbhelpers.storage import read_json, read_record, reading

Record = dict[str, Any]

_FAMILY_OF = {"tfidf": "linear", "keywords": "linear", "fragments": "linear", "plm": "bert", "caml": "cnn"}
_ENGLISH_PATHOLOGY = ("carcinoma", "and", "with")
_NOT_A_CANCER = re.compile(r"benign|normal|negative|^non?\b|^not\b|^false$", re.IGNORECASE)


def study_record(record: Record) -> Record:
    """`split_by` names what a split keeps whole, and `facilities_kept` is false if they were dropped."""
    if record["format"] >= 3:
        return record
    record["preset_values"]["all"].setdefault("text_rules", 1)
    encoder = record["choices"]["encoder"]
    if encoder not in ENCODERS and HUB_ID.fullmatch(encoder) and os.path.isdir(encoder):  # noqa: PTH112
        record["choices"]["encoder"] = f"./{encoder}"
    bert = record["preset_values"].get("bert", {})
    today = read_preset(record["choices"]["preset"]).get("bert", {}).get("learning_rate")
    if isinstance(bert.get("learning_rate"), float) and isinstance(today, dict):
        # Its one rate was meant for its own encoder.
        bert["learning_rate"] = today | {encoder_size(encoder): bert["learning_rate"]}
    return {"made": None, "split_by": "patient", "facilities_kept": record["name"] != "tcga"} | record


def run_record(record: Record) -> Record:
    if record["format"] >= 4:
        return record
    record["trained"] = None
    if "answers" in record and (mark := re.search(r" #([0-9a-f]{6})$", record["name"])):
        # Other answers under a name that was taken: a version of its own, before all that are counted.
        record["request"]["version"] = -int(mark[1], 16)
    if record["format"] == 3:
        return record
    request = record["request"]
    request.setdefault("family", _family(request["model"]))
    request["settings"].setdefault("text_rules", 1)
    return {"splits": ["val", "test"], "files": {}, "copies_counted": True} | record


def model_record(record: Record, folder: Path) -> Record:
    """What model.json holds, but for its cut-offs, which `with_valid_cutoffs` judges."""
    if record["format"] >= 3:
        return record
    record["settings"].setdefault("text_rules", 1)
    record.setdefault("family", _family(record["model"]))
    record.setdefault("facilities", [])
    if "synthetic" not in record:  # the run round it, or round its ensemble, knows
        runs = [parent / "run.json" for parent in folder.resolve().parents[:2]]
        record["synthetic"] = any(
            read_record(run)["corpus"] == SYNTHETIC_CORPUS for run in runs if run.is_file()
        )
    procedures = [each.pop("procedure", "") for each in record["calibrations"]]
    record["uncertified"] = not all(procedures)
    return record


def answers_record(record: Record) -> Record:
    """What stands for model.json in a run of predictions alone."""
    for each in record["calibrations"]:
        each.pop("procedure", None)
    return record


def with_valid_cutoffs(record: Record, recalibrated: Record | None, folder: Path) -> Record:
    """The model's record with its run's newer cut-offs, or without any if they cannot be trusted."""
    if recalibrated:
        record = record | {"calibrations": answers_record(recalibrated)["calibrations"], "uncertified": False}
    if (recalibrated or record)["format"] < 3 and (study := _study_of(folder)):
        record["uncertified"] |= _had_dependent_reports(study, record)
    if record["uncertified"]:
        for each in record["calibrations"]:
            each |= {"cutoffs": [None] * len(each["cutoffs"]), "new_cutoffs": None}
    return record


def common_words(folder: Path) -> list[str]:
    """The hashes of a model's common words."""
    if (in_clear := folder / "common_words.json").exists():
        return [word_hash(word) for word in read_json(in_clear)]
    return list(read_json(folder / "common_hashes.json"))


def doubt_arrays(record: Record, folder: Path) -> dict[str, np.ndarray]:
    """What `Doubts.arrays` gave, or as much of it as the model and any study round it hold."""
    if (today := folder / "doubts.safetensors").exists():
        return load_file(today)
    arrays = {"numbers": np.array([record["profile"]["words"] / 20, -1]), "trained": text_hashes([])}
    if (familiar := folder / "familiar.safetensors").exists():
        arrays |= {f"unseen-{key}" if "-" in key else key: each for key, each in load_file(familiar).items()}
    if study := _study_of(folder):
        documents, hashes = _corpus(study)
        arrays["trained"] = np.unique(hashes[documents["split"] != "test"])
        arrays["checks"] = np.array(usual_statements(documents.query("split == 'train'")["text"].tolist()))
    else:
        arrays["checks"] = np.array(_guessed_checks(record, folder))
    return arrays | _mostly_blank(record, folder)


def copies_in(run: Path, task: str) -> set[str]:
    """The ids that a run with `copies_counted` scored, and that only repeat another report."""
    documents, hashes = _corpus(run.parents[1])
    return set(documents["id"][repeats(documents, hashes, task)])


def tray(workbook: Path) -> Path:
    """Where format 2 kept coders' decisions until it had written them into the workbook."""
    return workbook.with_name(f".{workbook.name}.entries")


def waiting_entries(workbook: Path) -> list[Record]:
    """The tray as lines of a journal. A file is named <time>-<process>, and a process saw only its own."""
    entries: list[Record] = []
    earlier: dict[tuple[str, str, str], list[str]] = {}
    for path in sorted(tray(workbook).glob("*.json")):
        with reading(path):
            key, task, label = read_json(path)
        own = earlier.setdefault((key, task, path.stem.partition("-")[2]), [])
        entries.append({"id": path.stem, "key": key, "task": task, "label": label, "replaces": list(own)})
        own.append(path.stem)
    return entries


def _family(model: str) -> str:
    first = model.partition("-")[0]
    return _FAMILY_OF.get(first, first)


def _study_of(folder: Path) -> Path | None:
    run = folder.resolve().parent
    study = run.parent.parent
    return study if (run / "run.json").is_file() and (study / "study.json").is_file() else None


def _corpus(study: Path) -> tuple[pd.DataFrame, np.ndarray]:
    file = study / "corpus" / "documents.parquet"
    with reading(file):
        return _read_corpus(file, file.stat().st_mtime_ns)


@lru_cache(1)
def _read_corpus(file: Path, written: int) -> tuple[pd.DataFrame, np.ndarray]:
    documents = pd.read_parquet(file)
    return documents, text_hashes(documents["text"])


def _had_dependent_reports(study: Path, record: Record) -> bool:
    """Whether the reports that set its cut-offs held copies, or several of one patient."""
    documents, hashes = _corpus(study)
    certifying = documents["split"].isin(["train", "val"] if record["family"] == "autocoder" else ["val"])
    for task in record["tasks"]:
        labelled = certifying & documents[task["name"]].notna()
        if repeats(documents, hashes, task["name"])[labelled].any():
            return True
        if documents["patient"][labelled].duplicated().any():
            return True
    return False


def _guessed_checks(record: Record, folder: Path) -> tuple[bool, bool]:
    """An export holds no report. So its words must be English pathology's, and no label look benign."""
    single = [task for task in record["tasks"] if not task["multilabel"]]
    common = set(common_words(folder))
    pathology = bool(single) and all(word_hash(word) in common for word in _ENGLISH_PATHOLOGY)
    benign = any(_NOT_A_CANCER.search(label) for task in single for label in task["labels"])
    return pathology and not benign, pathology


def _mostly_blank(record: Record, folder: Path) -> dict[str, np.ndarray]:
    """An autocoder counted the combinations of labels in training, blanks (-1) among them."""
    if record["family"] != "autocoder":
        return {}
    table = load_file(folder / "stage.safetensors")
    single = [(number, task) for number, task in enumerate(record["tasks"]) if not task["multilabel"]]
    arrays = {}
    for column, (number, _) in enumerate(single):
        labelled = table["labels"][:, column] >= 0
        usual = np.average(labelled, weights=table["counts"])
        for other_column, (other, task) in enumerate(single):
            labels, size = table["labels"][:, other_column] + 1, len(task["labels"]) + 1
            cases = np.bincount(labels, table["counts"], size)[1:]
            with_label = np.bincount(labels, table["counts"] * labelled, size)[1:]
            arrays[f"blank-{number}-{other}"] = with_label < cases * usual / 4
    return arrays
