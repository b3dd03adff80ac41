"""MIMIC's code tables and dictionaries, turned into the labels of four tasks."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nbhelpers.data.datasets import icd
from nbhelpers.data.datasets.mimic_files import find_table, read_chunks, require_table
from nbhelpers.errors import InputError

KINDS = {"diagnosis": "diagnoses", "procedure": "procedures"}  # as the tables' names spell them


@dataclass(frozen=True)
class Labelling:
    """How a stay's codes become its labels."""

    version: int
    category_rule: str
    top_codes: int | None
    min_code_count: int


def _coded_table(name: str, path: Path, column: str, version: int) -> pd.DataFrame:
    """`column`, code, and whether the row is in the chosen ICD version."""
    code_columns = ["icd9_code"] if name == "mimic3" else ["icd_code", "icd_version"]
    table = pd.concat(read_chunks(path, [column, *code_columns]), ignore_index=True)
    chosen = name == "mimic3" or table["icd_version"] == str(version)
    return table[[column]].assign(code=table[code_columns[0]].str.strip(), chosen=chosen)


def read_codes(name: str, folders: list[Path], version: int, counts: Counter[str]) -> pd.DataFrame:
    """id, kind, code: each code of the chosen version, once a stay."""
    remedy = "Set data_dir to the folder of MIMIC's tables."
    paths = {"diagnosis": require_table("diagnoses_icd", folders, remedy=remedy)}
    if path := find_table("procedures_icd", folders):
        paths["procedure"] = path
    rows = pd.concat(
        [_coded_table(name, path, "hadm_id", version).assign(kind=kind) for kind, path in paths.items()],
        ignore_index=True,
    ).rename(columns={"hadm_id": "id"})
    blank = (rows["code"] == "") | (rows["id"] == "")
    counts["Code rows left out: no code or no stay"] = int(blank.sum())
    rows, others = rows[~blank & rows["chosen"]], rows[~blank & ~rows["chosen"]]
    if rows.empty:
        raise InputError(f"{paths['diagnosis']} has no ICD-{version} code. Check the file and icd_version.")
    mixed = set(rows["id"].unique()) & set(others["id"].unique())
    counts[f"Stays coded in both ICD versions, of which only ICD-{version} is used"] = len(mixed)
    return rows[["id", "kind", "code"]].drop_duplicates()


def read_dictionary(name: str, folders: list[Path], version: int) -> pd.DataFrame:
    """kind, code, title. Titles are a nicety, so the dictionaries may be missing."""
    tables = [pd.DataFrame(columns=["kind", "code", "title"], dtype=str)]
    for kind, plural in KINDS.items():
        if path := find_table(f"d_icd_{plural}", folders):
            table = _coded_table(name, path, "long_title", version).rename(columns={"long_title": "title"})
            tables.append(table.loc[table["chosen"], ["code", "title"]].assign(kind=kind))
    return pd.concat(tables).drop_duplicates(["kind", "code"])


def label_stays(
    ids: pd.Series, codes: pd.DataFrame, dictionary: pd.DataFrame, labelling: Labelling, counts: Counter[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A column of label lists a task, aligned with `ids`; and the titles: task, label, title."""
    tasks = _tasks(codes, labelling)
    columns = {}
    titles = []
    listed = dictionary.set_index(["kind", "code"])["title"].to_dict()
    if "procedure" not in tasks:
        counts["Tasks left out (procedure, codes): no procedures_icd table, or no stay in it"] = 2
    for task, pairs in tasks.items():
        kept = icd.common_labels(pairs, top=labelling.top_codes, min_count=labelling.min_code_count)
        if not kept:
            raise InputError(
                f"No {task} label has min_code_count={labelling.min_code_count} stays. Lower it."
            )
        counts[f"{task}: labels left out as too rare"] = pairs["label"].nunique() - len(kept)
        labels = icd.label_sets(ids, pairs[pairs["label"].isin(kept)])
        coded = ids.isin(pairs["id"].unique())
        emptied = coded & (labels.map(len) == 0)
        counts[f"{task}: stays kept with an empty set, all their labels being rare"] = int(emptied.sum())
        if task == "procedure":
            counts["procedure: stays kept with an empty set, having none"] = int((~coded).sum())
        else:  # every billed stay has a diagnosis, so none on file means unknown
            counts[f"{task}: stays kept unlabelled, having none on file"] = int((~coded).sum())
            labels = labels.where(coded, None)
        columns[task] = labels
        named = pairs.loc[pairs["label"].isin(kept), ["label", "kind", "code"]].drop_duplicates()
        for label, kind, code in named.to_numpy().tolist():
            own = listed.get((kind, code))
            if words := own or icd.title(code, version=labelling.version, procedure=kind == "procedure"):
                titles.append((task, label, words))
    table = pd.DataFrame(sorted(titles), columns=["task", "label", "title"])
    return pd.DataFrame(columns), table


def _tasks(codes: pd.DataFrame, labelling: Labelling) -> dict[str, pd.DataFrame]:
    """For each task, rows of id and label, with the kind and code under which its title is found."""
    version, rule = labelling.version, labelling.category_rule
    diagnoses, procedures = (codes[codes["kind"] == kind] for kind in KINDS)
    categories = diagnoses["code"].map(lambda code: icd.category(code, version=version, rule=rule))
    tasks = {
        "diagnosis": diagnoses.assign(label=diagnoses["code"]),
        "category": diagnoses.assign(label=categories, code=categories),
    }
    if not procedures.empty:
        tasks["procedure"] = procedures.assign(label=procedures["code"])
        both = zip(codes["code"].tolist(), codes["kind"].tolist(), strict=True)
        tasks["codes"] = codes.assign(
            label=[icd.dotted(code, version=version, procedure=kind == "procedure") for code, kind in both]
        )
    return tasks
