"""Titles for codes: the user's own table, or ICD-O-3 from SEER's look-up tables."""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from nbhelpers.data.corpus import Source
from nbhelpers.data.datasets.download import fetch
from nbhelpers.errors import InputError
from nbhelpers.files.cells import fold
from nbhelpers.files.reader import read_rows

ICD_O_3 = "icd-o-3"
URL = (
    "https://raw.githubusercontent.com/imsweb/layout/ae4445853e5f9c3bb3e932cf1c390ae600cc8fd5"
    "/docs/naaccr-lookups/lookups/"
)
SHA256 = {
    "primarySite.csv": "765229a81dae771487d1f215055a96faa8a67cc6d45317a0773548caeaf8daa8",
    "histologicTypeIcdO3_preferredTermsOnly.csv": (
        "ca74fc40e5bc9a9c04d63abe590d50c609f05decefd8899300147b638130e425"
    ),
    "behaviorCodeIcdO3.csv": "b11d1478e0ce4ad47598633a14a613b591c1e7321cb0faf449d3b93c6b0d9b0e",
    "laterality.csv": "d6496b5220e2b6d65e456bf7e8e3dda6dbb95d59d91094ff49ffbcaf02d7e27f",
}

Titles = dict[str, dict[str, str]]


def read_titles(source: Source | None, labels: Mapping[str, Sequence[str]]) -> Titles:
    """For each task, its labels and any other codes that the source gives it, each with its title or "".

    source: a table with the columns task, label and title; a folder of SEER's tables; or "icd-o-3", which
    downloads those to data/icd-o-3.
    """
    found: Titles = defaultdict(dict)
    if isinstance(source, str) and fold(source) == ICD_O_3:
        source = Path("data", ICD_O_3)
        for name, sha256 in SHA256.items():
            fetch(source / name, url=URL + name, sha256=sha256)
    if not isinstance(source, pd.DataFrame | None) and Path(source).expanduser().is_dir():
        found |= _icd_o_3(Path(source).expanduser(), labels)
    elif source is not None:
        for _, row in read_rows(source, columns=["task", "label", "title"]):
            found[fold(row["task"])][str(row["label"])] = str(row["title"])
    titles = {}
    for task, own in labels.items():
        spelling = {fold(label): label for label in own}
        named = {spelling.get(fold(code), code): title for code, title in found[fold(task)].items() if code}
        titles[task] = dict(sorted((dict.fromkeys(own, "") | named).items()))
    return titles


def _icd_o_3(folder: Path, labels: Mapping[str, Sequence[str]]) -> Titles:
    """Each task gets the table that holds most of its labels, if that is over half of them."""
    sites, morphologies, behaviours, sides = (_lookup(folder / name) for name in SHA256)
    parts = defaultdict(list)
    for code, title in sites.items():
        parts[code[:3]].append(title)
    tables = [
        sites,
        {f"{code[:3]}.{code[3]}": title for code, title in sites.items()},
        # SEER names only subsites. That ending in 9, where there is one, is the site without more detail.
        {site: sites.get(f"{site}9", " / ".join(all_)).removesuffix(", NOS") for site, all_ in parts.items()},
        morphologies,
        {code[:4]: morphologies.get(f"{code[:4]}/3", title) for code, title in morphologies.items()},
    ]
    titles = {}
    for task, own in labels.items():
        # A single digit could as well be a grade, so these two go by the task's name.
        by_name = [table for stem, table in (("behav", behaviours), ("lateral", sides)) if stem in fold(task)]
        codes = {label.upper() for label in own}
        best = max([*by_name, *tables], key=lambda table: len(codes & table.keys()))
        titles[fold(task)] = best if len(codes & best.keys()) > len(codes) / 2 else {}
    return titles


def _lookup(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise InputError(
            f"{path.name} is not in the folder {path.parent.name}. Fetch it from {URL}{path.name}."
        )
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        return {row[0]: row[1] for row in csv.reader(stream) if len(row) > 1}
