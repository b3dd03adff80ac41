"""What every notebook needs: one set-up call, computed sentences, and the package's source on the page."""

import ast
import inspect
import os
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
from IPython.display import Markdown, display

from nbhelpers.analysis.bootstrap import verdicts
from nbhelpers.cli.folders import working_folder
from nbhelpers.cli.parameters import coerce
from nbhelpers.display import plots
from nbhelpers.errors import unknown
from nbhelpers.progress import headless
from nbhelpers.study.published import Published
from nbhelpers.study.run import Run
from nbhelpers.study.study import Study

__all__ = ["baseline", "findings", "on_real_reports", "quote", "say", "source", "start"]

_VERDICTS = {
    "better": "is **better**",
    "worse": "is **worse**",
    "as good as": "is as good",
    "cannot be told": "cannot be told apart",
}


def start(namespace: dict[str, Any]) -> None:
    """Call as `chapter.start(globals())`, after the parameters cell and any values papermill injects.

    Gives each parameter its declared type, refuses a misspelt one, makes relative paths start from the
    same folder as on the command line, and sets the look of plots and tables.
    """
    # Remembered, so that running this cell again leaves the annotated variables of later cells alone.
    declared = namespace.get("_parameters") or dict(namespace.get("__annotations__", {}))
    namespace["_parameters"] = declared
    if headless():
        for name in _injected(namespace.get("In", [])):
            if name not in declared:
                raise unknown("parameter", name, declared)
        # Hugging Face draws its bars as widgets in any kernel, watched or not.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for name, annotation in declared.items():
        namespace[name] = coerce(name, namespace[name], annotation)

    os.chdir(working_folder())
    plots.style()
    pd.set_option("display.precision", 3)
    pd.set_option("display.max_rows", 100)
    pd.set_option("display.max_columns", 40)
    pd.set_option("display.max_colwidth", 100)
    pd.set_option("display.html.use_mathjax", False)  # a label with dollar signs is not an equation


def _injected(cells: list[str]) -> list[str]:
    """The names set by papermill's cell, found by its heading among the cells run so far."""
    return [
        target.id
        for cell in cells
        if cell.startswith("# Parameters\n")
        for statement in ast.parse(cell).body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    ]


def say(markdown: str) -> None:
    """Display a sentence computed from the results. Pass users' names through `quote`."""
    display(Markdown(markdown))


def baseline(study: Study, runs: Sequence[Run], model: str) -> Run | str:
    """The study's run of `model` that is fairest to compare `runs` with, or else "majority". Trains nothing.

    It must cover their tasks. One of `runs` comes first, then the one that differs least from `runs[0]`.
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
    """Display the result of `study.compare()` in words: an item for each task, metric and reference."""
    lines = []
    for _, rows in verdicts(comparison).groupby(["task", "metric", "reference"], sort=False):
        first = rows.iloc[0]
        against = "the majority baseline" if first["reference"] == "majority" else quote(first["reference"])
        lead = "\n  - " if len(rows) > 1 else " "
        clauses = "".join(f"{lead}{_clause(row)}." for row in rows.to_dict("records"))
        lines.append(f"- {quote(first['task'])}, {first['metric']} against {against}:{clauses}")
    about = comparison.attrs
    where = f" on the {about['split']} split of {quote(about['corpus'])}" if "split" in about else ""
    opening = f"Differences{where}, with 95% intervals:\n"
    say("\n".join([opening, *lines]) if lines else "There is nothing to compare.")


def on_real_reports(*topics: str) -> None:
    """Display the published contrasts on these topics of results/plan.toml."""
    lines = ["**Not from your run:** these are the project's published runs, as in `00_findings`.\n"]
    for row in pd.concat(map(Published().claims, topics)).to_dict("records"):
        if row["verdict"] == "not run":
            lines.append(f"- {row['claim']}: not run yet.")
        else:
            lines.append(
                "- {claim}: **{verdict}**. On the test split of `{dataset}`, `{first}` minus `{second}` is "
                "{difference:+.3f} (95% interval {low:+.3f} to {high:+.3f}; seeds: {seeds:.0f}).".format(
                    **row
                )
            )
    say("\n".join(lines))


def _clause(row: dict[Any, Any]) -> str:
    if pd.isna(row["difference"]):
        return f"{quote(row['run'])} has no score"
    interval = "no interval" if pd.isna(row["low"]) else f"{row['low']:+.3f} to {row['high']:+.3f}"
    if row["verdict"] == "cannot be told" and row["low"] * row["high"] > 0:
        interval += "; clear of zero, but the adjusted p is too high"
    return f"{quote(row['run'])} {_VERDICTS[row['verdict']]} ({row['difference']:+.3f}, {interval})"


def quote(name: object) -> str:
    """A task or label name for a sentence: a code span, in which HTML, Markdown and math stay text."""
    text = " ".join(str(name).split()) or " "
    fence = _fence(text, shortest=1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def source(*objects: Any) -> None:
    """Display the source of classes or functions, highlighted."""
    code = "\n\n".join(textwrap.dedent(inspect.getsource(each)).rstrip() for each in objects)
    fence = _fence(code, shortest=3)
    say(f"{fence}python\n{code}\n{fence}")


def _fence(text: str, shortest: int) -> str:
    """More backticks than any run in the text, so that nothing in it can close the fence."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
