"""The tables of docs/results.md, from a study's finished runs."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

import nbhelpers as nb
from nbhelpers.study.run import finished_runs


def short_name(run: nb.Run) -> str:
    """The run's name, without what the page says elsewhere."""
    model, _, changes = run.name.removesuffix(")").partition(" (")
    kept = [each for each in changes.split(", ") if each and not re.match("(members|tasks)=", each)]
    return f"{model} ({', '.join(kept)})" if kept else model


def label(study: nb.Study, run: nb.Run) -> str:
    """The model, and its encoder unless that is the study's."""
    return run.model if run.encoder in ("", study.encoder) else f"{run.model} ({run.encoder})"


def val_score(run: nb.Run, tasks: list[str]) -> float:
    return float(np.mean([run.val_scores[task] for task in tasks]))


def ranked(study: nb.Study, tasks: list[str]) -> list[nb.Run]:
    """Each model's best run on val with each encoder, the best first. A lucky seed does not count."""
    runs = [run for run in study.runs if set(tasks) <= set(run.tasks) and not run.seed]
    best: dict[str, nb.Run] = {}
    for run in sorted(runs, key=lambda run: -val_score(run, tasks)):
        best.setdefault(label(study, run), run)
    return list(best.values())


def mark(run: nb.Run) -> str:
    """A dagger if val was at its best in the last epoch."""
    curves = run.history.groupby("part")["val_score"]
    return " †" * any(curve.argmax() == len(curve) - 1 for _, curve in curves)


def interval(row: pd.Series) -> str:
    return "{value:.3f} ({low:.3f} to {high:.3f})".format(**row)


def difference(row: pd.Series) -> str:
    return "{difference:+.3f} ({difference_low:+.3f} to {difference_high:+.3f})".format(**row)


def cost(run: nb.Run) -> dict[str, object]:
    return {"Epochs": len(run.history) or "", "Minutes": f"{run.seconds / 60:.1f}"}


def overview(study: nb.Study, tasks: list[str]) -> pd.DataFrame:
    runs = ranked(study, tasks)
    test = nb.mean_scores(runs, reference=runs[0], tasks=tasks)
    return pd.DataFrame(
        {
            "Run": f"`{label(study, run)}`{mark(run)}",
            "Val": f"{val_score(run, tasks):.3f}",
            "Test (95% interval)": interval(test.loc[run.name]),
            "Minus the first": "" if run == runs[0] else difference(test.loc[run.name]),
            **cost(run),
        }
        for run in runs
    )


def by_task(study: nb.Study, tasks: list[str]) -> pd.DataFrame:
    runs = ranked(study, tasks)
    names = {run.name: f"`{label(study, run)}`" for run in runs} | {"majority": "`majority`"}
    scores = study.scores([*runs, "majority"], metrics="headline")
    grid = scores.pivot(index="run", columns="task", values="value").loc[list(names), list(study.tasks)]
    sizes = scores.groupby("task")["n"].max().map(str)
    grid = pd.concat([sizes.to_frame("test reports").T[grid.columns], grid.map("{:.3f}".format)])
    return grid.rename(names).reset_index(names="Run")


def auc(study: nb.Study, tasks: list[str], task: str) -> pd.DataFrame:
    runs = ranked(study, tasks)[:4]
    scores = study.scores(runs, tasks=task, metrics="roc_auc")
    names = {run.name: f"`{label(study, run)}`" for run in runs}
    return pd.DataFrame({"Run": scores["run"].map(names), "ROC-AUC": scores.apply(interval, axis=1)})


def against(first: nb.Run, others: list[nb.Run], tasks: list[str]) -> Iterator[dict[str, object]]:
    """A row for `first`, and under it a row for each other run, named by what it changes."""
    for run in [first, *others]:
        shared = [task for task in tasks if task in run.tasks]
        test = nb.mean_scores([run], reference=first, tasks=shared).iloc[0]
        name = f"`{run.name}`" if run == first else f"… `{run.name.partition(' (')[2].removesuffix(')')}`"
        yield {
            "Run": name + mark(run),
            "Val": f"{val_score(run, shared):.3f}",
            "Test": f"{test['value']:.3f}",
            "Change on test (95% interval)": "" if run == first else difference(test),
            "Epochs": cost(run)["Epochs"],
        }


def variants(study: nb.Study, tasks: list[str]) -> pd.DataFrame:
    """Every run with seed 0, scratch ones too, under the run that it varies.

    That is its model's plain run. For another encoder, it is the study's encoder trained as long.
    """

    def varies(run: nb.Run, first: nb.Run) -> bool:
        if run.encoder in ("", study.encoder):
            return first.name == run.model
        epochs = run.settings["epochs"]
        alike = first.name in (run.model, f"{run.model} (epochs={epochs})")
        return alike and first.settings["epochs"] == epochs

    runs = sorted((run for run in finished_runs(study.path) if not run.seed), key=lambda run: run.name)
    groups = [(first, [run for run in runs if run != first and varies(run, first)]) for first in runs]
    groups = [(first, others) for first, others in groups if others]
    firsts = [first for first, _ in groups]
    return pd.DataFrame(
        row
        for first, others in groups
        for row in against(first, [r for r in others if r not in firsts], tasks)
    )


def seeds(study: nb.Study, tasks: list[str]) -> pd.DataFrame:
    """The test scores of each ranked run that was also trained with other seeds."""
    finished, rows = sorted(finished_runs(study.path), key=lambda run: run.seed), []
    for first in ranked(study, tasks):
        same = (first.model, first.tasks, first.settings)
        repeats = [run for run in finished if (run.model, run.tasks, run.settings) == same]
        if len(repeats) > 1:
            test = nb.mean_scores(repeats, reference=first, tasks=tasks)["value"]
            each = {f"Seed {run.seed}": f"{test[run.name]:.3f}" for run in repeats}
            rows.append({"Run": f"`{label(study, first)}`", **each, "Mean": f"{test.mean():.3f}"})
    return pd.DataFrame(rows).fillna("")
