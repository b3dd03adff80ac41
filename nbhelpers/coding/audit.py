"""What accuracy was achieved: the answers as delivered, against the coders' entries in the audit sample."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbhelpers.coding.entries import CodedFile, Row, read_coded
from nbhelpers.coding.review import BROKEN, MET, UNSURE, WHOLE, verdict
from nbhelpers.errors import InputError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_WORDS = {
    MET: "The target of {:.0%} is met.",
    BROKEN: "This FALLS SHORT of the target of {:.0%}.",
    UNSURE: "These are too few to tell whether the target of {:.0%} is met.",
}
LOCATED = 10  # rows that a sentence names


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Made by `audit`. docs/api.md describes its tables. Only `problems` quotes a cell."""

    fields: pd.DataFrame
    reports: pd.Series
    hospitals: pd.DataFrame
    months: pd.DataFrame
    problems: pd.DataFrame
    summary: list[str]

    @property
    def failed(self) -> bool:
        """Whether a promise is shown to be broken, in one file or in all together."""
        return BROKEN in [*self.fields["verdict"], self.reports["verdict"], *self.months["verdict"]]

    def __repr__(self) -> str:
        return "\n".join(self.summary)


def audit(workbooks: Paths, *more: str | os.PathLike[str]) -> Audit:
    """Judge one coded file, or several months' together. It needs no model."""
    one = isinstance(workbooks, str | os.PathLike | pd.DataFrame) or not isinstance(workbooks, Iterable)
    given: list[Any] = [workbooks] if one else list(workbooks)  # type: ignore[arg-type]
    files = sorted(map(read_coded, [*given, *more]), key=lambda file: file.rows[0].record["made"])
    if not files:
        raise InputError("There is no file to audit. Name at least one that code_file wrote.")
    names = [file.path.name for file in files]
    if len(set(names)) < len(names):
        names = [f"{file.path.absolute().parent.name}/{file.path.name}" for file in files]
    seen: dict[str, str] = {}
    outcomes, problems = [], []
    for name, file in zip(names, files, strict=True):
        problems += [(name, *problem) for problem in file.problems]
        for row in file.rows:
            key = row.key if row.named else row.key + row.record["made"]
            if key in seen:
                raise InputError(
                    f"{name}, row {row.number} repeats a report of {seen[key]}, and would count twice. "
                    "Remove the row, or leave one file out."
                )
            seen[key] = name
            hospital = str(row.cells.get("facility", ""))
            outcomes += [(name, hospital, row.record["audit"], *each) for each in _outcomes(file, row)]
    table = pd.DataFrame(outcomes, columns=["file", "hospital", "audit", "task", "passed", "target", "right"])
    table = table.astype({"target": float, "right": float})

    overall, months = _judged(table, ["task"]), _judged(table, ["file", "task"])
    hospitals = _judged(table[table["hospital"] != ""], ["hospital", "task"])
    located = pd.DataFrame(problems, columns=["file", "row", "column", "entry", "problem"])
    located["row"] = located["row"].astype("Int64")
    summary = list({str(row.cells["notice"]): 0 for f in files for row in f.rows if row.cells.get("notice")})
    summary += [_sentence(str(task), row) for task, row in overall.iterrows()]
    if len(files) > 1:
        short = months[months["verdict"] == BROKEN].reset_index()
        summary += [f"In {each['file']}, {_sentence(each['task'], each)}" for _, each in short.iterrows()]
    summary += [*_by_hospital(hospitals), *_by_problem(located)]
    whole = pd.Series(overall.to_dict("index")[WHOLE], name=WHOLE)
    return Audit(overall.drop(WHOLE), whole, hospitals, months, located, summary)


def _outcomes(file: CodedFile, row: Row) -> Iterator[tuple[str, bool, float | None, bool | None]]:
    """(task, passed, target, right or None if unchecked), for each task and then for the whole report."""
    rights = []
    for task, (answer, passed, target) in row.promises.items():
        entry = row.entries[task]
        # C34.9 against C34 may be agreement, so it waits to be mended. Any other unknown code is an error:
        # leaving those out would hide exactly the cancers that the model has never seen.
        unchecked = entry is None or file.misspelt(task, entry, of=answer or [])
        rights.append(None if unchecked else entry == answer)
        yield task, passed, target, rights[-1]
    passed, whole_target = row.record["whole"]
    yield WHOLE, passed, whole_target, None if None in rights else all(rights)


def _judged(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    rows = []
    for key, group in table.groupby(by, sort=False):
        sample = group[group["passed"] & group["audit"]]
        checked = sample.dropna(subset="right")
        # Months may have had different targets. What was promised of their answers together is the mean.
        target = round((checked if len(checked) else group)["target"].mean(), 6)
        passed = int(group["passed"].sum())
        judged = verdict(int(checked["right"].sum()), len(checked), target, passed=passed)
        counts = {"passed": passed, "sampled": len(sample), "reports": len(group)}
        rows.append(dict(zip(by, key, strict=True)) | judged | counts)
    columns = [*by, *verdict(0, 0, 0, passed=0), "passed", "sampled", "reports"]
    return pd.DataFrame(rows, columns=columns).set_index(by)


def _achieved(row: pd.Series) -> str:
    right = round(row["accuracy"] * row["checked"])
    interval = f"95% interval {row['low']:.1%} to {row['high']:.1%}"
    return f"{right:,} of {row['checked']:,} were right, {row['accuracy']:.1%} ({interval})"


def _sentence(task: str, row: pd.Series) -> str:
    name = "Whole reports" if task == WHOLE else task
    if not row["passed"]:
        return f"{name}: none passed without review, so nothing was promised."
    opening = f"{name}: {row['passed']:,} of {row['reports']:,} passed without review."
    if not row["checked"]:
        return f"{opening} None of those was checked in the audit sample, so their accuracy is unknown."
    words = _WORDS.get(row["verdict"], "No target was set for them.").format(row["target"])
    if blank := row["sampled"] - row["checked"]:
        words += f" Still unchecked in the sample: {blank:,}. It is fair only when all are checked."
    return f"{opening} In the audit sample, {_achieved(row)}. {words}"


def _by_hospital(hospitals: pd.DataFrame) -> Iterator[str]:
    for hospital, rows in hospitals.groupby("hospital", sort=True):
        parts = [
            f"{task}, {_achieved(row)}{', UNDER the target' * (row['verdict'] == BROKEN)}"
            for task, row in rows.droplevel("hospital").iterrows()
            if row["checked"]
        ]
        yield f"Hospital {hospital}: {'; '.join(parts) or 'no passed answer was checked'}."


def _by_problem(problems: pd.DataFrame) -> Iterator[str]:
    for (file, column, problem), group in problems.groupby(["file", "column", "problem"], sort=False):
        rows = list(map(str, group["row"].dropna()))
        where = (
            f" {len(rows):,} in all, at row {', '.join(rows[:LOCATED])}{' and on' * (len(rows) > LOCATED)}."
        )
        yield f"To mend in {file}, column {column}: {problem}.{where if rows else ''}"
