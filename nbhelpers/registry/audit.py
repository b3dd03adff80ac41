"""What accuracy was achieved: the answers as delivered, against the coders' entries in the audit sample.

Whatever is in doubt counts against the model, or not at all.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from nbhelpers.analysis.intervals import exact_interval
from nbhelpers.errors import InputError
from nbhelpers.files.documents import Label
from nbhelpers.files.reader import located
from nbhelpers.registry.decide import WHOLE
from nbhelpers.registry.entries import CodedFile, Problem, Row, copy_mark, in_words, plain_id, read_coded
from nbhelpers.registry.journal import journals, standing
from nbhelpers.registry.writer import joined
from nbhelpers.storage import StrPath

Paths = StrPath | Iterable[StrPath]
MET, SHORT, UNSURE = "met", "falls short", "cannot be told"
RISK = 0.025  # of a false "met", and of a false "falls short"
COLUMNS = ["checked", "accuracy", "low", "high", "target", "verdict", "passed", "sampled", "reports"]
TRAINED = "Reports that the model was trained on, which count towards no verdict"
DELETED = "the journal has an entry for a row that was deleted"
GAP = "rows of the audit sample were deleted; put them back"
NO_JOURNAL = (
    "{} has answers that nobody has checked, and no journal beside it. If coders worked in 16_review, their "
    "entries are missing here: put the .journal files in its folder."
)
_WORDS = {
    MET: "The target of {:.0%} is met.",
    SHORT: "This FALLS SHORT of the target of {:.0%}.",
    UNSURE: "This does not tell whether the target of {:.0%} is met.",
}


class Outcome(NamedTuple):
    """One answer. `trained`: the model had learnt from its report. `right` is None if nobody checked it."""

    passed: bool
    sampled: bool
    trained: bool
    target: float | None
    right: bool | None

    @property
    def counts(self) -> bool:
        """Whether it belongs to the fair sample of what passed."""
        return self.passed and self.sampled and not self.trained


Key = tuple[str, ...]
Tally = dict[Key, Counter[Outcome]]


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Made by `audit`, which describes it. Only `problems` quotes a cell."""

    fields: pd.DataFrame
    reports: pd.Series
    hospitals: pd.DataFrame
    months: pd.DataFrame
    problems: pd.DataFrame
    summary: list[str]

    @property
    def failed(self) -> bool:
        """Whether a target is shown to be missed: in all files together, in one, or at one hospital."""
        tables = self.fields, self.months, self.hospitals
        return self.reports["verdict"] == SHORT or any((each["verdict"] == SHORT).any() for each in tables)

    def __repr__(self) -> str:
        return "\n".join(self.summary)


def audit(workbooks: Paths, *more: StrPath) -> Audit:
    """Judge the answers that passed without review, by the coders' entries. It needs no model.

    Args:
        workbooks: A file that `code_file` wrote, or several months' files. Their journals are read too.
        *more: Further files.

    Returns:
        `fields`, with a row a task: checked, accuracy, low, high, target, verdict, passed, sampled and
        reports. The same for whole `reports`, by `hospitals` and by `months`. `problems`, the entries to
        mend: file, row, column, entry, problem. `summary`, in sentences. `failed`.

    Example:
        >>> nb.audit(["coded/2026-01.xlsx", "coded/2026-02.xlsx"]).fields  # doctest: +SKIP
    """
    files = _read(workbooks, more)
    reports = _same_reports(files)
    problems = [(name, *problem) for name, file in files.items() for problem in file.problems]
    problems += _disagreements(reports)

    unplaced: Counter[Key] = Counter()
    for name, task, problem in _unplaced(files):
        unplaced.update([(task,), (name, task), (WHOLE,), (name, WHOLE)])
        if problem:
            problems.append((name, *problem))

    by_task: Tally = defaultdict(Counter)
    by_month: Tally = defaultdict(Counter)
    by_hospital: Tally = defaultdict(Counter)
    for name, file in files.items():
        for row in file.rows:
            for task, outcome in _outcomes(row).items():
                by_month[name, task][outcome] += 1
    for copies in reports:
        hospital = str(copies[0][1].cells.get("facility", ""))
        for task, outcome in _worst([_outcomes(row) for _, row in copies]).items():
            by_task[task,][outcome] += 1
            if hospital:
                by_hospital[hospital, task][outcome] += 1

    pooled = len({row.batch for file in files.values() for row in file.rows}) > 1
    overall = verdicts(by_task, ["task"], unplaced, pooled)
    months = verdicts(by_month, ["file", "task"], unplaced)
    anywhere = Counter({key: unplaced[key[1:]] for key in by_hospital})
    hospitals = verdicts(by_hospital, ["hospital", "task"], anywhere, pooled)
    to_mend = pd.DataFrame(problems, columns=["file", *Problem._fields]).astype({"row": "Int64"})

    rows = [row for file in files.values() for row in file.rows]
    summary = list(dict.fromkeys(str(row.cells["notice"]) for row in rows if row.cells.get("notice")))
    summary += [sentence(str(task), row) for task, row in overall.iterrows()]
    if len(files) > 1:
        short = months[months["verdict"] == SHORT].reset_index()
        summary += [f"In {each['file']}, {sentence(each['task'], each)}" for _, each in short.iterrows()]
    summary += [*_hospital_sentences(hospitals), *_notes(rows, len(reports)), *_problem_sentences(to_mend)]
    summary += [NO_JOURNAL.format(name) for name, file in files.items() if _may_lack_journal(file)]
    whole = pd.Series(overall.to_dict("index")[WHOLE], name=WHOLE)
    return Audit(overall.drop(WHOLE), whole, hospitals, months, to_mend, summary)


def verdicts(tally: Tally, names: list[str], unplaced: Counter[Key], pooled: bool = False) -> pd.DataFrame:
    """A row for each key of the tally, whose parts `names` names. `pooled`: it grows month by month."""
    rows = [[*key, *_verdict(outcomes, unplaced[key], pooled)] for key, outcomes in tally.items()]
    return pd.DataFrame(rows, columns=[*names, *COLUMNS]).set_index(names)


def _verdict(outcomes: Counter[Outcome], unplaced: int, pooled: bool) -> list[Any]:
    answers = list(outcomes.elements())
    passed = [each for each in answers if each.passed]
    sample = [each for each in passed if each.counts]
    checked = [each for each in sample if each.right is not None]
    right, total = sum(bool(each.right) for each in checked), len(checked)

    # Months may have had different targets. What was promised of their answers together is the mean.
    targets = [each.target for each in checked or answers if each.target is not None]
    target = round(float(np.mean(targets)), 6) if targets else np.nan

    def lowest(out_of: int) -> float:
        return running_low(right, out_of) if pooled else exact_interval(right, out_of)[0]

    high = 1 - running_low(total - right, total) if pooled else exact_interval(right, total)[1]
    if not total:
        words = "unchecked" if passed else "all by hand"
    elif not targets:
        words = "no target"
    elif high < target:
        words = SHORT
    else:
        # The answers that coders left out may be the hard ones, so "met" must hold were they all wrong.
        words = MET if lowest(len(sample) + unplaced) >= target else UNSURE
    accuracy = right / total if total else np.nan
    return [total, accuracy, lowest(total), high, target, words, len(passed), len(sample), len(answers)]


def running_low(right: int, total: int) -> float:
    """A lower bound on the accuracy that holds however often one looks as the sample grows.

    Take the likelihood ratio of a higher accuracy to t, averaged over (t, 1). If t is true, this is a
    martingale, and the chance that it ever reaches 1 / RISK is at most RISK (Ville's inequality).
    """
    if not right:
        return 0.0 if total else np.nan
    wrong = total - right

    def evidence(t: float) -> float:
        above = special.betaln(right + 1, wrong + 1) + np.log(special.betainc(wrong + 1, right + 1, 1 - t))
        return float(above - right * np.log(t) - (wrong + 1) * np.log1p(-t) + np.log(RISK))

    return float(optimize.brentq(evidence, 1e-15, right / (total + 1)))


def _read(workbooks: Paths, more: Iterable[StrPath]) -> dict[str, CodedFile]:
    """The files by name, oldest first."""
    one = isinstance(workbooks, str | os.PathLike | pd.DataFrame) or not isinstance(workbooks, Iterable)
    given: list[Any] = [workbooks] if one else list(workbooks)  # type: ignore[arg-type]
    distinct = {file.path.resolve(): file for file in map(read_coded, [*given, *more])}
    files = sorted(distinct.values(), key=lambda file: file.rows[0].record["made"])
    if not files:
        raise InputError("There is no file to audit. Name at least one that code_file wrote.")
    depth = 1
    while True:  # with as many folders before each name as it takes to tell them apart
        named = {"/".join(file.path.resolve().parts[-depth:]): file for file in files}
        if len(named) == len(files):
            return named
        depth += 1


def _same_reports(files: dict[str, CodedFile]) -> list[list[tuple[str, Row]]]:
    """For each report, the files and rows that hold it: the same id, and text but for spacing and case."""
    found = []
    for name, file in files.items():
        for row in file.rows:
            text = file.texts.get(row.record["text"])
            found.append((name, row, row.record.get("copy") or (text and copy_mark(text))))
    # Where one of the texts can't be compared, the id alone decides.
    by_id_alone = {plain_id(row.id) for _, row, text in found if row.named and not text}
    seen: Counter[tuple[str, str]] = Counter()
    reports: dict[tuple[Any, ...], list[tuple[str, Row]]] = defaultdict(list)
    for name, row, text in found:
        if row.named:
            id = plain_id(row.id)
            reports[id, None if id in by_id_alone else text].append((name, row))
        else:  # equal texts in one file are different reports
            text = text or row.record["text"]
            seen[name, text] += 1
            reports[seen[name, text], text].append((name, row))
    return list(reports.values())


def _unplaced(files: dict[str, CodedFile]) -> Iterator[tuple[str, str, Problem | None]]:
    """The file and task of each entry without a row, and of each answer that was deleted from the sample."""
    # A row that is missing from one file may be in another: a workbook can be divided among coders.
    rows = [(name, row) for name, file in files.items() for row in file.rows]
    keys = {row.key for _, row in rows}
    for name, file in files.items():
        for entry in standing(file.unplaced.values()):
            if not entry.key:  # it is in a cell, and its row has been named
                yield name, entry.task, None
            elif entry.key not in keys:
                yield name, entry.task, Problem(None, f"{entry.task}_coder", in_words([entry]), DELETED)
    for batch, name in {row.batch: name for name, row in rows}.items():
        drawn = {row.record.get("draw", 0) for _, row in rows if row.batch == batch}
        missing = set(range(1, max(drawn))) - drawn
        for task in files[name].codes:
            yield from [(name, task, Problem(None, f"{task}_coder", "", GAP))] * len(missing)


def _disagreements(reports: list[list[tuple[str, Row]]]) -> Iterator[tuple[Any, ...]]:
    for (first_name, first), *others in reports:
        for name, row in others:
            for task in first.promises.keys() & row.promises.keys():
                ours, theirs = row.label(task), first.label(task)
                if ours is not None and theirs is not None and ours != theirs:
                    problem = f"the same report has another entry in {first_name}"
                    yield name, row.number, f"{task}_coder", f"{joined(ours)} or {joined(theirs)}", problem


def _blind_labels(row: Row, task: str) -> list[Any]:
    """What coders gave before the desk showed the model's answer. Nothing later takes these back."""
    return [entry.label for entry in standing(each for each in row.history[task].values() if each.blind)]


def _outcomes(row: Row) -> dict[str, Outcome]:
    entered = {task: [entry.label for entry in row.entries(task)] for task in row.promises}
    return outcomes_of(row.record, {task: each + _blind_labels(row, task) for task, each in entered.items()})


def outcomes_of(record: Mapping[str, Any], labels: Mapping[str, Sequence[Label]]) -> dict[str, Outcome]:
    """By task and for the whole report. An answer is right only if every label given is that answer."""
    sampled, trained = record["audit"], record.get("trained", False)
    outcomes = {}
    for task, (answer, passed, target) in record["fields"].items():
        right = all(label == answer for label in labels[task]) if labels.get(task) else None
        outcomes[task] = Outcome(passed, sampled, trained, target, right)
    rights = [outcome.right for outcome in outcomes.values()]
    passed, target = record["whole"]
    outcomes[WHOLE] = Outcome(passed, sampled, trained, target, None if None in rights else all(rights))
    return outcomes


def _worst(copies: list[dict[str, Outcome]]) -> dict[str, Outcome]:
    """One outcome a task for a report that is in several files: an error, if any of them found one."""

    def rank(outcome: Outcome) -> tuple[bool, int]:
        return not outcome.counts, [False, True, None].index(outcome.right)

    tasks = dict.fromkeys(task for each in copies for task in each)
    return {task: min((each[task] for each in copies if task in each), key=rank) for task in tasks}


def _achieved(row: pd.Series) -> str:
    right = round(row["accuracy"] * row["checked"])
    interval = f"95% interval {row['low']:.1%} to {row['high']:.1%}"
    return f"{right:,} of {row['checked']:,} were right, {row['accuracy']:.1%} ({interval})"


def sentence(task: str, row: pd.Series) -> str:
    """A row of `verdicts` in words."""
    name = "Whole reports" if task == WHOLE else task
    if not row["passed"]:
        return f"{name}: none passed without review, so nothing was promised."
    opening = f"{name}: {row['passed']:,} of {row['reports']:,} passed without review."
    if not row["checked"]:
        return f"{opening} None of those was checked in a fair sample, so their accuracy is unknown."
    words = _WORDS.get(row["verdict"], "No target was set for them.").format(row["target"])
    if blank := row["sampled"] - row["checked"]:
        words += f" Still unchecked in the sample: {blank:,}. It is fair only when all are checked."
    return f"{opening} In the sample, {_achieved(row)}. {words}"


def _hospital_sentences(hospitals: pd.DataFrame) -> Iterator[str]:
    for hospital, rows in hospitals.groupby("hospital", sort=True):
        parts = []
        for task, row in rows.droplevel("hospital").query("checked > 0").iterrows():
            ending = ", which FALLS SHORT" if row["verdict"] == SHORT else ""
            parts.append(f"{task}, {_achieved(row)}{ending}")
        yield f"Hospital {hospital}: {'; '.join(parts) or 'no passed answer was checked'}."


def _may_lack_journal(file: CodedFile) -> bool:
    """The desk never writes the workbook, so only missing entries show that a journal was left behind."""
    unchecked = any(
        not row.history[task] and (row.record["audit"] or not promise.passed)
        for row in file.rows
        for task, promise in row.promises.items()
    )
    is_copy = "entries" in file.rows[0].record  # `save_copy` put the journals into it
    has_journal = any(journals(file.path, batch) for batch in {row.batch for row in file.rows})
    return file.lists_codes and unchecked and not is_copy and not has_journal


def _notes(rows: list[Row], reports: int) -> Iterator[str]:
    changed = [
        task
        for row in rows
        for task in row.promises
        if row.label(task) is not None and any(each != row.label(task) for each in _blind_labels(row, task))
    ]
    counts = {
        "Reports that are in more than one file, and count once": len(rows) - reports,
        TRAINED: sum(1 for row in rows if row.record.get("trained")),
        "Entries changed after the model's answer was shown, where both must agree with it": len(changed),
    }
    return (f"{note}: {count:,}." for note, count in counts.items() if count)


def _problem_sentences(problems: pd.DataFrame) -> Iterator[str]:
    for (file, column, problem), group in problems.groupby(["file", "column", "problem"], sort=False):
        rows = list(map(str, group["row"].dropna()))
        where = f" {len(rows):,} in all, at row {located(rows)}." if rows else ""
        yield f"To mend in {file}, column {column}: {problem}.{where}"
    if len(problems):
        yield "Until it is mended, an entry that is unknown, disputed or misplaced counts against the model."
