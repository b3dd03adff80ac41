"""What every notebook needs: one set-up call, computed sentences, and scores in writing."""

import ast
import inspect
import os
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote as quote_url

import pandas as pd
from IPython.display import HTML, Markdown, display

from nbhelpers.analysis.bootstrap import MARGIN, verdicts
from nbhelpers.cli.folders import working_folder
from nbhelpers.cli.parameters import coerce
from nbhelpers.display import plots
from nbhelpers.errors import AuditFailed, InputError, unknown
from nbhelpers.progress import headless
from nbhelpers.study.creating import ADDED
from nbhelpers.study.published import Published
from nbhelpers.study.run import Run
from nbhelpers.study.study import Study

__all__ = [
    "AuditFailed",
    "baseline",
    "findings",
    "link",
    "on_real_reports",
    "quote",
    "say",
    "source",
    "start",
    "written",
]

DEMO = "runs/demo"
LAST_STUDY = Path(".last-study")
# Parameters that name something to read, which may have been uploaded beside the notebook.
_INPUTS = ("dataset", "reports", "table", "titles", "workbook", "earlier", "uncoded", "model_dir")
_here: dict[str, Path] = {}  # "notebook": the folder in which this notebook is read

_VERDICTS = {
    "better": "is **better**",
    "worse": "is **worse**",
    "as good as": "is as good",
    "cannot be told": "cannot be told apart",
}


def start(namespace: dict[str, Any]) -> None:
    """Call as `chapter.start(globals())`, after the parameters cell and any values papermill injects.

    Gives each parameter its declared type, refuses a misspelt one, makes relative paths start from the
    same folder as on the command line, says which study is used, and sets the look of plots and tables.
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

    opened = namespace.setdefault("_opened_in", Path.cwd())
    os.chdir(working_folder())
    for name in declared.keys() & _INPUTS:
        namespace[name] = _uploaded(namespace[name], opened)
    if "study_dir" in declared:
        _announce(namespace, makes_it="dataset" in declared)
        _here["notebook"] = Path(namespace["study_dir"], "notebooks") if headless() else opened
    plots.style()
    pd.set_option("display.precision", 3)
    pd.set_option("display.max_rows", 100)
    pd.set_option("display.max_columns", 40)
    pd.set_option("display.max_colwidth", 100)
    pd.set_option("display.html.use_mathjax", False)  # a label with dollar signs is not an equation


def _uploaded(value: Any, opened: Path) -> Any:
    """JupyterLab uploads a file to the folder that it shows, which in a checkout is notebooks/."""
    if isinstance(value, list):
        return [_uploaded(each, opened) for each in value]
    for folder in (opened, Path("notebooks")):
        if isinstance(value, str) and not Path(value).exists() and (folder / value).exists():
            return os.path.relpath(folder / value)
    return value


def _announce(namespace: dict[str, Any], makes_it: bool) -> None:
    """In JupyterLab, a notebook left at the default follows the study that was last named in another."""
    if namespace.get("model_dir"):
        return
    followed = ""
    if not headless():  # a job does what its command says, whatever someone last looked at
        with suppress(OSError):
            if makes_it or namespace["study_dir"] != DEMO:
                LAST_STUDY.write_text(namespace["study_dir"], encoding="utf-8")
            elif (last := LAST_STUDY.read_text(encoding="utf-8")) != DEMO and Path(
                last
            ).expanduser().is_dir():
                namespace["study_dir"] = last
                followed = f" It is the one that you last named; `./{DEMO}` is the demo."
    try:
        study = Study.open(namespace["study_dir"])
    except InputError:  # the notebook says so if it needs one
        if makes_it:
            say(f"This notebook makes **the study {quote(_short(namespace['study_dir']))}**.")
        return
    when = f"on {study.made}" if study.made else "on a date that it does not record,"
    what = "**synthetic reports**" if study.synthetic else quote(study.name)
    if added := study.notes.get(ADDED):
        what += f", with {added:,} more that coders checked"
    newer = "" if headless() else _newer(study)
    say(f"**The study is {quote(_short(study.path))}**, made {when} from {what}.{followed}{newer}")


def _newer(study: Study) -> str:
    def age(other: Study) -> tuple[str, int]:
        return other.made or "", other.notes.get(ADDED, 0)

    others = []
    for record in study.path.parent.glob("*/study.json"):
        with suppress(InputError, OSError):
            others.append(Study.open(record.parent))
    newest = max((other for other in others if not other.synthetic), key=age, default=study)
    if age(newest) <= age(study):
        return ""
    return f" **A newer one lies beside it**: {quote(_short(newest.path))}. To use that, set `study_dir`."


def _short(path: str | os.PathLike[str]) -> str:
    """A path from the working folder, or only its last name: notebooks are shared, outputs and all."""
    whole = Path(path).expanduser().resolve()
    return whole.relative_to(Path.cwd()).as_posix() if whole.is_relative_to(Path.cwd()) else whole.name


def link(path: str | os.PathLike[str], words: str = "Saved as") -> None:
    """Display a file's name, as a link that downloads it if it lies in the working folder."""
    whole, name = Path(path).expanduser().resolve(), f"<code>{escape(_short(path))}</code>"
    notebook = _here.get("notebook", Path()).resolve()
    if whole.is_relative_to(Path.cwd()) and notebook.is_relative_to(Path.cwd()):
        address = quote_url(Path(os.path.relpath(whole, notebook)).as_posix())
        name = f'<a href="{address}" download="{escape(whole.name)}">{name}</a>'
    display(HTML(f'<p class="tex2jax_ignore mathjax_ignore">{escape(words)} {name}.</p>'))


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
    claims = pd.concat(map(Published().claims, topics))
    lines = ["**Not from your run:** these are the project's published runs, as in `00_findings`.\n"]
    for row, gap in zip(claims.to_dict("records"), written(claims, "difference", "+.3f"), strict=True):
        sides = f"On the test split of `{row['dataset']}`, `{row['first']}` minus `{row['second']}`"
        seeds = "from one seed" if row["seeds"] == 1 else f"over {row['seeds']:.0f} seeds"
        found = f"**{row['verdict']}**. {sides} is {gap}, {seeds}."
        if row["verdict"] == "cannot be told" and row["high"] < 0:  # only a claim of matching ends so
            found += f" It is lower, but perhaps by less than {MARGIN}, which would count as a match."
        lines.append(f"- {row['claim']}: {'not run yet.' if row['verdict'] == 'not run' else found}")
    say("\n".join(lines))


def _clause(row: dict[Any, Any]) -> str:
    if pd.isna(row["difference"]):
        return f"{quote(row['run'])} has no score"
    interval = "no interval" if pd.isna(row["low"]) else f"{row['low']:+.3f} to {row['high']:+.3f}"
    if row["verdict"] == "cannot be told" and row["low"] * row["high"] > 0:
        interval += "; clear of zero, but the adjusted p is too high"
    return f"{quote(row['run'])} {_VERDICTS[row['verdict']]} ({row['difference']:+.3f}, {interval})"


def written(table: pd.DataFrame, value: str = "value", form: str = ".3f") -> pd.Series:
    """Each row's `value` with its `low` and `high`, as "0.812 (0.790 to 0.834)"."""

    def one(middle: float, low: float, high: float) -> str:
        # No-break spaces keep an interval on one line in a narrow column.
        interval = "" if pd.isna(low) else f" ({low:{form}}\xa0to\xa0{high:{form}})"
        return "–" if pd.isna(middle) else f"{middle:{form}}{interval}"

    return pd.Series(
        [one(*row) for row in table[[value, "low", "high"]].to_numpy(float)], table.index, object
    )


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
