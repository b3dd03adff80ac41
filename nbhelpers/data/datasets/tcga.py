"""TCGA pathology reports, labelled from TCGA's clinical tables."""

import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Literal
from zipfile import ZipFile

import pandas as pd

from nbhelpers.data.corpus import Corpus
from nbhelpers.data.datasets.download import TSV, as_published, fetch
from nbhelpers.errors import InputError

REPORTS = "TCGA_Reports.csv.zip"
REPORTS_URL = (
    "https://raw.githubusercontent.com/tatonetti-lab/tcga-path-reports/"
    "4e22e8a68dbcefca211a5c15905082da94bb66a5"
)
TABLES_URL = (
    "https://raw.githubusercontent.com/paulgeeleher/tcgaData/0e687963f59ae88b1dc8f13d7e281e92f92055c6"
)
SHA256 = dict(
    line.split() for line in (files(__package__) / "tcga_sha256.txt").read_text("ascii").splitlines()
)
PUBLISHED = Path(__file__).with_name("tcga_published.csv")
Subset = Literal["all", "published"]

# These tables give the side as part of the location: "Left Upper Outer Quadrant", "L-Upper".
SIDE_COLUMNS = {
    "brca": "anatomic_neoplasm_subdivision",
    "ov": "anatomic_neoplasm_subdivision",
    "luad": "anatomic_organ_subdivision",
    "lusc": "anatomic_organ_subdivision",
}


def load_tcga(*, data_dir: str | Path, subset: Subset = "all") -> Corpus:
    """Reports with nine single-label tasks. Files missing from `data_dir` are downloaded into it.

    subset: "all", or the 3,972 reports of the "published" runs, with their split.
    """
    reports, labels = read_tcga(Path(data_dir).expanduser())
    reports, notes = choose_subset(reports, subset)
    labels = labels.drop(columns="stage")  # stored studies of this dataset have the nine others
    documents = reports.join(labels, on="patient", how="inner").sort_values("id", ignore_index=True)
    if dropped := len(reports) - len(documents):
        notes["Reports left out: the patient is in no clinical table"] = dropped
    return Corpus(
        name="tcga",
        documents=documents,
        tasks=dict.fromkeys(labels.columns, "single"),
        split=documents["id"].map(_published()["split"]) if subset == "published" else None,
        notes=notes,
        facilities=hospitals(documents["patient"]),
    )


def read_tcga(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The reports (id, patient, text), and the labels by patient."""
    for name, sha256 in SHA256.items():
        fetch(folder / name, url=f"{REPORTS_URL if name == REPORTS else TABLES_URL}/{name}", sha256=sha256)
    return _reports(folder / REPORTS), pd.concat(_labels(folder / name) for name in SHA256 if name != REPORTS)


def choose_subset(reports: pd.DataFrame, subset: str) -> tuple[pd.DataFrame, dict[str, int]]:
    """-> the subset's reports, and a note if their texts are not those of the published runs."""
    if subset == "all":
        return reports, {}
    published = _published()
    if missing := len(published.index.difference(pd.Index(reports["id"]))):
        raise InputError(
            f"{REPORTS} lacks {missing:,} of the {len(published):,} published reports. "
            "Delete it to download it again, or give subset='all'."
        )
    reports = reports[reports["id"].isin(published.index)]
    hashes = reports["text"].map(lambda text: hashlib.sha256(text.encode()).hexdigest()[:8])
    differing = int((hashes != reports["id"].map(published["text_sha256"])).sum())
    note = "Reports whose text differs from that of the published runs, in which a few names are masked"
    return reports, {note: differing} if differing else {}


def _published() -> pd.DataFrame:
    """By id, each published report's split and the start of its text's hash."""
    return pd.read_csv(PUBLISHED, dtype=str, index_col="id")


def hospitals(barcodes: pd.Series) -> pd.Series:
    """A barcode's second field, the tissue source site."""
    return barcodes.str.split("-").str[1]


def _reports(path: Path) -> pd.DataFrame:
    """id, patient, text."""
    with as_published(path), ZipFile(path) as archive, archive.open("TCGA_Reports.csv") as member:
        table = pd.read_csv(member, dtype=str, keep_default_na=False)
        names, texts = table["patient_filename"], table["text"]
    return pd.DataFrame({"id": names, "patient": names.str[:12], "text": texts})


def _labels(path: Path) -> pd.DataFrame:
    """One cancer type's clinical table as a row a patient and a column a task."""
    cancer_type = path.stem.rpartition("_")[2]
    with as_published(path):
        table = pd.read_csv(path, header=None, encoding="latin-1", **TSV)
        if "bcr_patient_barcode" not in table.iloc[:2].to_numpy():
            raise LookupError("it has no column bcr_patient_barcode")
    # Of the three header rows the first two hold names, and which of them has the usual name varies by table.
    names, rows = table.iloc[:2], table.iloc[3:]

    def column(name: str) -> pd.Series:
        found = rows.loc[:, (names == name).any()]
        return found.iloc[:, 0] if found.shape[1] else pd.Series("", index=rows.index, dtype=str)

    def part(name: str, pattern: str) -> pd.Series:
        """What `pattern` captures. Any other value, such as "[Not Available]" or "TX", is missing."""
        return column(name).str.extract(pattern, expand=False)

    labels = {
        "cancer_type": cancer_type.upper(),
        "site": part("icd_o_3_site", r"^(C\d\d)"),
        "subsite": part("icd_o_3_site", r"^(C\d\d\.\d)"),
        "histology": part("icd_o_3_histology", r"^(\d{4})/"),
        "behavior": part("icd_o_3_histology", r"^\d{4}/(\d)"),
        "laterality": column(SIDE_COLUMNS.get(cancer_type, "laterality")).map(_side).astype("str"),
        "grade": part("neoplasm_histologic_grade", r"^(G[1-4])$"),
        "t_stage": part("pathologic_T", r"^(T[1-4])"),
        "n_stage": part("pathologic_N", r"^(N[0-3])"),
        "stage": part("pathologic_stage", r"^(Stage (?:IV|I{1,3}))(?:[A-C]\d?)?$"),
    }
    return pd.DataFrame(labels).set_index(column("bcr_patient_barcode"))


def _side(location: str) -> str | None:
    location = location.casefold()
    left = "left" in location or location.startswith("l-")
    right = "right" in location or location.startswith("r-")
    if location == "bilateral" or (left and right):
        return "bilateral"
    if location in ("midline", "isthmus"):
        return "midline"
    if left:
        return "left"
    return "right" if right else None
