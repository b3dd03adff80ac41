"""What the notebooks share: one set-up call, computed sentences, scores in writing, and exercises."""

import inspect
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nbhelpers.analysis.intervals import verdicts
from nbhelpers.display.text import fence, link, quote, say
from nbhelpers.errors import AuditFailed
from nbhelpers.settings import MACHINE
from nbhelpers.start import start
from nbhelpers.storage import make_folder
from nbhelpers.study.published import Published
from nbhelpers.study.run import Run
from nbhelpers.study.study import Study

__all__ = [
    "AuditFailed",
    "baseline",
    "findings",
    "link",
    "make_folder",
    "on_real_reports",
    "quote",
    "say",
    "source",
    "start",
    "vary",
    "written",
]

_VERDICTS = {
    "better": "is **better**",
    "worse": "is **worse**",
    "as good as": "is as good",
    "cannot be told": "cannot be told apart",
    "no verdict": "gets no verdict",
}


def baseline(study: Study, runs: Sequence[Run], model: str) -> Run | str:
    """Find the run that is fairest to compare some runs with. Trains nothing.

    Args:
        study: Their study.
        runs: The runs to be compared.
        model: The baseline's model.

    Returns:
        A run of `model` that covers their tasks: one of `runs`, or else the one that differs least from the
        first. Without one, "majority".

    Example:
        >>> study.compare(runs, reference=chapter.baseline(study, runs, "bert-first"))
    """
    first = runs[0]

    def distance(run: Run) -> tuple[bool, int]:
        changed = sum(first.settings.get(name, value) != value for name, value in run.settings.items())
        return run not in runs, changed + (run.seed != first.seed) + (run.tasks != first.tasks)

    candidates = [run for run in study.runs if run.model == model and set(first.tasks) <= set(run.tasks)]
    if not candidates or all(run.model == model for run in runs):
        return "majority"
    return min(candidates, key=distance)


def findings(comparison: pd.DataFrame) -> None:
    """Display a comparison in words: an item for each task, metric and reference.

    Args:
        comparison: What `study.compare` gives.

    Example:
        >>> chapter.findings(study.compare(runs, reference="majority"))
    """
    lines = []
    for _, rows in verdicts(comparison).groupby(["task", "metric", "reference"], sort=False):
        first = rows.iloc[0]
        against = "the majority baseline" if first["reference"] == "majority" else quote(first["reference"])
        lead = "\n  - " if len(rows) > 1 else " "
        clauses = "".join(f"{lead}{_clause(row)}." for row in rows.to_dict("records"))
        lines.append(f"- {quote(first['task'])}, {first['metric']} against {against}:{clauses}")
    about = comparison.attrs
    where = f" on the {about['split']} split of {quote(about['corpus'])}" if "split" in about else ""
    if "folds" in about:
        where = f" over {about['folds']} folds of {quote(about['corpus'])}"
    if about.get("about") == "methods":
        opening = f"Differences between **methods**{where}. The 95% intervals cover the luck of training:\n"
    else:
        opening = f"Differences between **these trained models**{where}, with 95% intervals. "
        opening += "Another seed may train a network differently.\n"
    say("\n".join([opening, *lines]) if lines else "There is nothing to compare.")


def on_real_reports(*topics: str) -> None:
    """Display the verdicts of the project's published runs.

    Args:
        topics: Topics of the claims in results/plan.toml.

    Example:
        >>> chapter.on_real_reports("pooling")
    """
    claims = pd.concat(map(Published().claims, topics))
    lines = ["**Not from your run:** these are the project's published runs, as in `00_findings`.\n"]
    for row, gap in zip(claims.to_dict("records"), written(claims, "difference", "+.3f"), strict=True):
        sides = f"On the test split of `{row['dataset']}`, `{row['first']}` minus `{row['second']}`"
        seeds = "from one seed" if row["seeds"] == 1 else f"over {row['seeds']:.0f} seeds"
        found = f"**{row['verdict']}**. {sides} is {gap}, {seeds}."
        if row["note"]:
            found += f" {row['note']}"
        claim = f"{row['claim']} ({row['paper']})" if row["paper"] else row["claim"]
        lines.append(f"- {claim}: {'not run yet.' if row['verdict'] == 'not run' else found}")
    say("\n".join(lines))


def _clause(row: dict[Any, Any]) -> str:
    if pd.isna(row["difference"]):
        return f"{quote(row['run'])} has no score"
    interval = (
        "one seed, or one patient" if pd.isna(row["low"]) else f"{row['low']:+.3f} to {row['high']:+.3f}"
    )
    if row["verdict"] == "cannot be told" and row["low"] * row["high"] > 0:
        interval += "; clear of zero, but the adjusted p is too high"
    return f"{quote(row['run'])} {_VERDICTS[row['verdict']]} ({row['difference']:+.3f}, {interval})"


def written(table: pd.DataFrame, value: str = "value", form: str = ".3f") -> pd.Series:
    """Write each row's value with its interval.

    Args:
        table: Scores or differences, with the columns `low` and `high`.
        value: The column of values.
        form: How to format a number.

    Returns:
        For each row, text such as "0.812 (0.790 to 0.834)".

    Example:
        >>> chapter.written(study.scores(), form=".1%")
    """

    def one(middle: float, low: float, high: float) -> str:
        # No-break spaces keep an interval on one line in a narrow column.
        interval = "" if pd.isna(low) else f" ({low:{form}}\xa0to\xa0{high:{form}})"
        return "–" if pd.isna(middle) else f"{middle:{form}}{interval}"

    return pd.Series(
        [one(*row) for row in table[[value, "low", "high"]].to_numpy(float)], table.index, object
    )


def source(*objects: Any) -> None:
    """Display source code, highlighted.

    Args:
        objects: Classes or functions.

    Example:
        >>> chapter.source(layers.MaxPool)
    """
    code = "\n\n".join(textwrap.dedent(inspect.getsource(each)).rstrip() for each in objects)
    ticks = fence(code, shortest=3)
    say(f"{ticks}python\n{code}\n{ticks}")


def vary(study: Study, run: Run, **changes: Any) -> None:
    """Train a run again with something changed, and display what that did.

    The new run is a scratch run, which stays out of the study's tables. It is judged on val, so that playing
    does not use up the test split.

    Args:
        study: The run's study.
        run: The run to start from.
        changes: Settings, `seed` or `model`. One that is None is no change; with none, nothing is trained.

    Example:
        >>> chapter.vary(study, run, max_windows=2)
    """
    changes = {name: value for name, value in changes.items() if value is not None}
    if not changes:
        say("Nothing is changed yet, so nothing was trained.")
        return
    preset = study.settings(run.model)
    asked = run.request.settings.model_dump(mode="json")
    own = {name: value for name, value in asked.items() if value != preset[name] and name not in MACHINE}
    request: dict[str, Any] = {"model": run.model, "tasks": run.tasks, "seed": run.seed}
    trial = study.train(scratch=True, **request | own | changes)
    findings(study.compare([trial], "val", reference=run, metrics="headline"))
    say(f"It took {trial.seconds:,.0f} s to train, and {quote(run.name)} took {run.seconds:,.0f} s.")
