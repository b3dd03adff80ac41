"""ICD codes as labels: their spelling, their categories, and which are common enough to keep."""

from collections import defaultdict

import pandas as pd

CATEGORY_RULES = ("first-three", "icd")


def dotted(code: str, *, version: int, procedure: bool) -> str:
    """A code as coders write it. Unlike the undotted form, it tells diagnosis 401.9 from procedure 40.19."""
    if procedure and version == 10:
        return code  # ICD-10-PCS has no dot
    stem = code[:2] if procedure else category(code, version=version, rule="icd")
    return code if stem == code else f"{stem}.{code[len(stem) :]}"


def category(code: str, *, version: int, rule: str) -> str:
    """The category of an undotted diagnosis code.

    The rules differ only for ICD-9's external causes: E8790 is in E879, which "first-three" cuts to E87.
    """
    return code[:4] if rule == "icd" and version == 9 and code.startswith("E") else code[:3]


def common_labels(pairs: pd.DataFrame, *, top: int | None, min_count: int) -> list[str]:
    """Of the (id, label) rows, the `top` labels with most documents, none with fewer than `min_count`."""
    counts = pairs[["id", "label"]].drop_duplicates()["label"].value_counts()
    # Ties go by spelling, so that the order of the rows decides nothing.
    ranked = counts.sort_index().sort_values(ascending=False, kind="stable")
    return ranked[ranked >= min_count].index[:top].tolist()


def label_sets(ids: pd.Series, pairs: pd.DataFrame) -> pd.Series:
    """For each of `ids`, the sorted list of its distinct labels in the (id, label) rows, maybe empty."""
    labels = defaultdict(set)
    for id_, label in zip(pairs["id"].tolist(), pairs["label"].tolist(), strict=True):
        labels[id_].add(label)
    return pd.Series([sorted(labels[id_]) for id_ in ids], index=ids.index, dtype=object)
