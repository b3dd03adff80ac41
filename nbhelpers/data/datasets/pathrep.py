"""PathRep-Bench (Saluja et al. 2025): TCGA's reports, with the test split that language models answered."""

from pathlib import Path

import pandas as pd

from nbhelpers.data.corpus import Corpus, Kind
from nbhelpers.data.datasets.download import as_published, fetch
from nbhelpers.data.datasets.tcga import Subset, choose_subset, hospitals, read_tcga

URL = "https://raw.githubusercontent.com/rachitsaluja/PathRep-Bench/c2034c4e903e5cfdff2cf9683901a7ab9c699d07/data"
SHA256 = {
    "test.csv": "2ebf4aaab8ce13aea3a8c44e3f1255db45e4718713399500ffe2fae7d4a40b6b",
    "val.csv": "e4ad01db71cf74dfd0b6c3ad6af2df5ec89c9468356ee559d1140745f5ab2634",
}
COLUMNS = {
    "bcr_patient_barcode": "patient",
    "text": "text",
    "type_code": "cancer_type",
    "stage_overall": "stage",
}
TASKS: dict[str, Kind] = dict.fromkeys(["cancer_type", "stage", "t_stage", "n_stage"], "single")


def load_pathrep(*, data_dir: str | Path, subset: Subset = "all") -> Corpus:
    """The published test split, and every other report to train on. A report's id is its patient's barcode.

    Val is left for the study to draw, since some cancers occur in the published val split alone.
    `subset` chooses among TCGA's reports; the benchmark's own are always there.
    """
    folder = Path(data_dir).expanduser()
    test, val = (_published(folder / "pathrep-bench" / name) for name in ("test.csv", "val.csv"))
    reports, labels = read_tcga(folder)
    reports, notes = choose_subset(reports, subset)
    others = reports.join(labels[["cancer_type", "stage"]], on="patient", how="inner")
    # A patient's first row stands, so none of the test split's is trained on.
    documents = (
        pd.concat([test, others, val]).drop_duplicates("patient").sort_values("patient", ignore_index=True)
    )
    documents = documents.join(labels[["t_stage", "n_stage"]], on="patient").assign(id=documents["patient"])
    return Corpus(
        name="pathrep",
        documents=documents[["id", "patient", "text", *TASKS]],
        tasks=dict(TASKS),
        split=documents["patient"].isin(test["patient"]).map({True: "test", False: "train"}),
        notes=notes,
        facilities=hospitals(documents["patient"]),
    )


def _published(path: Path) -> pd.DataFrame:
    fetch(path, url=f"{URL}/{path.name}", sha256=SHA256[path.name])
    with as_published(path):
        return pd.read_csv(path, usecols=list(COLUMNS), dtype=str).rename(columns=COLUMNS)
