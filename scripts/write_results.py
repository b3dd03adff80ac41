"""Rewrite the tables and figures of docs/results.md and README.md from study folders. Trains nothing.

Usage, from the checkout: python scripts/write_results.py [TCGA_STUDY CODIESP_STUDY TRIALS_STUDY SEARCH_STUDY]

Each takes hours to make, so the tables of a folder that is not there stay as they are.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import claims
import matplotlib.pyplot as plt
import pandas as pd
import tables

import nbhelpers as nb
from nbhelpers import plots

LEFT_OUT = "behavior"  # nearly every TCGA tumour is malignant, so it would only lift every mean
RESULTS = Path("docs/results.md")
README_TASKS = ["site", "histology", "t_stage"]


def markdown(table: pd.DataFrame) -> str:
    lines = [list(table), ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def fill(page: Path, blocks: dict[str, pd.DataFrame]) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`, for each name."""
    text = page.read_text(encoding="utf-8")
    for name, table in blocks.items():
        before, opening, rest = text.partition(f"<!-- {name} -->\n")
        text = before + opening + markdown(table) + "\n" + rest[rest.index("<!-- end -->") :]
    page.write_text(text, encoding="utf-8")


def figure(panels: dict[str, tuple[nb.Study, list[str]]], path: Path) -> None:
    plots.style()
    most = max(len(tables.ranked(*each)) for each in panels.values())
    picture, axes = plt.subplots(1, len(panels), figsize=(10, 1.1 + 0.21 * most))
    for ax, (title, (study, tasks)) in zip(axes, panels.items(), strict=True):
        runs = tables.ranked(study, tasks)
        scores = nb.mean_scores(runs, reference=runs[0], tasks=tasks)
        for place, run in enumerate(runs):
            ax.plot(scores.loc[run.name, ["low", "high"]], [place, place], color=plots.colour(run.model))
            ax.plot(
                scores.loc[run.name, "value"], place, plots.marker(run.model), color=plots.colour(run.model)
            )
        names = [tables.label(study, run) + tables.mark(run) for run in runs]
        ax.set_yticks(range(len(runs)), names)
        ax.set(title=title, ylim=(len(runs) - 0.4, -0.6), xlabel="on test, with 95% intervals")
    picture.supxlabel("BERT-tiny unless named. In order of val score. † Val was still rising.", fontsize=9)
    picture.savefig(path, dpi=130)
    plt.close(picture)


def scored(tcga: nb.Study) -> list[str]:
    return [task for task in tcga.tasks if task != LEFT_OUT]


def write_comparison(tcga: nb.Study, codiesp: nb.Study) -> None:
    tasks, codes = scored(tcga), ["category"]
    means, fields = tables.overview(tcga, tasks), tables.by_task(tcga, tasks)
    short = fields[["Run", *README_TASKS]][1:].reset_index(drop=True)
    short["Run"] = means["Run"].reindex(short.index).fillna(short["Run"])
    short[f"Mean of {len(tasks)} fields (95% interval)"] = means["Test (95% interval)"]
    fill(Path("README.md"), {"tcga": short.fillna("")})
    blocks = {
        "tcga": means,
        "fields": fields,
        "auc": tables.auc(tcga, tasks, "t_stage"),
        "codiesp": tables.overview(codiesp, codes),
        "claims": claims.table(claims.of_models(tcga, tasks, codiesp, codes)),
    }
    fill(RESULTS, blocks)
    panels = {
        f"TCGA subset: mean accuracy of {len(tasks)} fields": (tcga, tasks),
        "CodiEsp: micro-F1 of ICD-10 categories": (codiesp, codes),
    }
    figure(panels, Path("docs/images/results.png"))


def write_trials(trials: nb.Study) -> None:
    tasks = scored(trials)
    blocks = {
        "variants": tables.variants(trials, tasks),
        "ablations": claims.table(claims.of_ablations(trials, tasks)),
    }
    fill(RESULTS, blocks)


def write_search(search: nb.Study) -> None:
    tasks = scored(search)
    blocks = {
        "search": tables.variants(search, tasks),
        "searched": tables.overview(search, tasks),
        "retested": claims.table([claims.simple_models(search, tasks), claims.max_pooling(search, tasks)]),
        "seeds": tables.seeds(search, tasks),
    }
    fill(RESULTS, blocks)


def main(
    tcga: str = "runs/tcga",
    codiesp: str = "runs/codiesp",
    trials: str = "runs/trials",
    search: str = "runs/search",
) -> None:
    parts: list[tuple[Callable[..., None], list[str]]] = [
        (write_comparison, [tcga, codiesp]),
        (write_trials, [trials]),
        (write_search, [search]),
    ]
    if not any(all(map(os.path.isdir, folders)) for _, folders in parts):
        raise nb.InputError(f"There is no study to write from. {RESULTS} has the commands that make them.")
    for write, folders in parts:
        there = all(map(os.path.isdir, folders))
        if there:
            write(*map(nb.Study.open, folders))
        print(
            f"The tables of {' and '.join(folders)}: {'written' if there else 'left, as a folder is missing'}"
        )


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except nb.InputError as error:
        sys.exit(str(error))
