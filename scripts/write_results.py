"""From results/, rewrite the pages' tables and figure, and each chapter's verdicts. Trains nothing."""

import re
from pathlib import Path
from unittest.mock import patch

import nbformat
import pandas as pd

import nbhelpers as nb
from nbhelpers import chapter
from nbhelpers.study.catalogue import recipe

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md", ROOT / "results" / "README.md"]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
FAMILIES = {
    "ensemble": "Ensemble",
    "trees": "Boosted trees",
    "linear": "Linear model",
    "bert": "BERT",
    "cnn": "CNN",
    "hisan": "HiSAN",
}
PAPERS_TASKS = ["cancer_type", "site", "subsite", "histology", "laterality", "grade"]
WHOLE = "Under target attention, the whole report beats its first 510 pieces on "
# The README's sentences. Each {} is a claim's difference, with the verdict that the words take for granted.
FINDINGS = {
    "**Reading the whole report helps, if the model can pick out words.** With attention over every piece, "
    "BERT gains {} over its first 510 pieces on the papers' tasks, and {} on T and N stage. Max pooling of "
    "each window's summary shows no gain: {}.": {
        f"{WHOLE}the papers' tasks": "held",
        f"{WHOLE}T and N stage": "held",
        "Max pooling over the whole report beats the first 510 pieces": "cannot be told",
    },
    "**How BERT's output is read matters as much.** On the same 510 pieces, attention gains {} over the "
    "usual `[CLS]` summary.": {"Target attention beats [CLS] on the same 510 pieces": "held"},
    "**That BERT is not shown to beat HiSAN or a CNN.** HiSAN differs from it by {}, and the CNN by {}.": {
        "HiSAN is as good as BERT in accuracy": "cannot be told",
        "A CNN is as good as BERT in accuracy": "cannot be told",
    },
    "**Trees on word counts beat that BERT,** by {} when both read the same text. The trees fit each task "
    "apart, while each network has one body for nine tasks.": {
        "Trees beat BERT when both read the numbers": "held"
    },
}
PICTURED = {
    "trees": "Trees on word counts",
    "keywords": "Keywords",
    "hisan": "HiSAN",
    "cnn": "CNN",
    "bert-target": "BERT, whole report, attention",
    "bert-target-one-window": "BERT, first 510 pieces, attention",
    "bert-max-pool": "BERT, whole report, max pooling",
    "bert-first": "BERT, first 510 pieces, [CLS]",
}


def markdown(table: pd.DataFrame) -> str:
    lines = [list(table), ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def number(form: str, *values: float) -> str:
    return "" if pd.isna(values[0]) else form.format(*values)


def whole(published: nb.Published, dataset: str) -> pd.DataFrame:
    """Runs on the whole train split only: the curve over its size is a figure of notebook 00."""
    table, planned = published.scores(dataset), published.plan["dataset"][dataset]["run"]
    return table[["train_documents" not in planned[name] for name in table.index]]


def best(published: nb.Published) -> pd.DataFrame:
    """Each family's run with the best val score, and its test score."""
    columns = {}
    for dataset, heading in {"tcga": "TCGA: mean accuracy", "codiesp": "CodiEsp: micro-F1"}.items():
        table = whole(published, dataset).reset_index()
        table = table.groupby(table["model"].map(lambda model: recipe(model).family)).first()
        columns[heading] = table.apply(lambda row: f"{row['value']:.3f} `{row['run']}`", axis=1)
    return pd.DataFrame(columns).loc[list(FAMILIES)].rename(FAMILIES).reset_index(names="Kind")


def scores(
    published: nb.Published, dataset: str, table: pd.DataFrame, tasks: list[str] | None = None
) -> pd.DataFrame:
    processor = published.runs(dataset)["machine"].mode()[0]
    macro = published.scores(dataset, tasks, metric="macro_f1", runs=list(table.index))["value"]
    return pd.DataFrame(
        {
            "Run": f"`{name}`",
            "Val": number("{:.3f}", row["val"]),
            "Test (95% interval)": number("{:.3f} ({:.3f} to {:.3f})", *row[["value", "low", "high"]]),
            "Macro-F1": number("{:.3f}", macro[name]),
            "Seeds (range)": f"{row['seeds']} ({row['spread']:.3f})" if row["seeds"] > 1 else "1",
            f"Minutes on {processor}": number("{:.0f}", row["minutes"]),
        }
        for name, row in table.iterrows()
    )


def findings(claims: pd.DataFrame) -> str:
    by_name, lines = claims.set_index("claim"), []
    for sentence, verdicts in FINDINGS.items():
        rows = by_name.loc[list(verdicts)]
        if rows["verdict"].to_dict() != verdicts or rows["seeds"].min() < 3:
            raise ValueError(f"The runs no longer support: {sentence}")
        gaps = chapter.written(100 * rows[["difference", "low", "high"]], "difference", "+.1f")
        lines.append(f"- {sentence.format(*gaps)}".replace("\xa0", " "))
    return "\n".join(lines)


def blocks(published: nb.Published) -> dict[str, str]:
    claims = published.claims()
    judged = claims[claims["verdict"] != "not run"]
    table = pd.DataFrame(
        {
            "Claim": judged["claim"],
            "Paper": judged["paper"],
            "Contrast": "`" + judged["first"] + "` − `" + judged["second"] + "`",
            "Difference (95% interval)": chapter.written(judged, "difference", "+.3f"),
            "Seeds": judged["seeds"].astype(int),
            "Verdict": judged["verdict"],
        }
    )
    alone = published.scores("tcga", ["histology", "t_stage"]).filter(like="alone-", axis=0)
    return {
        **{
            name: markdown(scores(published, name, whole(published, name)))
            for name in published.plan["dataset"]
            if len(published.runs(name))
        },
        "alone": markdown(scores(published, "tcga", alone, ["histology", "t_stage"])),
        "best": markdown(best(published)),
        "claims": markdown(table),
        "findings": findings(judged),
    }


def filled(page: str, blocks: dict[str, str]) -> str:
    """The page, with each block between its `<!-- name -->` and `<!-- end -->`."""
    pattern = r"<!-- (\w+) -->\n.*?<!-- end -->"
    return re.sub(
        pattern, lambda found: f"<!-- {found[1]} -->\n{blocks[found[1]]}\n<!-- end -->", page, flags=re.S
    )


def with_verdicts(path: Path) -> nbformat.NotebookNode:
    """The notebook with its cell on real reports run again. That cell needs nothing from the others."""
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        if cell.source.startswith("chapter.on_real_reports("):
            with patch.object(chapter, "say") as say:
                exec(cell.source, {"chapter": chapter})
            cell.outputs[0].data["text/markdown"] = say.call_args.args[0]
    return notebook


if __name__ == "__main__":
    published = nb.Published()
    tables = blocks(published)
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8"), tables), encoding="utf-8")
    for path in NOTEBOOKS:
        nbformat.write(with_verdicts(path), path)
    rows = pd.concat(
        published.scores("tcga", tasks, runs=list(PICTURED)).loc[list(PICTURED)].assign(task=heading)
        for heading, tasks in {
            "the papers' six tasks": PAPERS_TASKS,
            "T and N stage": ["t_stage", "n_stage"],
        }.items()
    )
    rows = rows.rename(PICTURED).reset_index().assign(metric="mean accuracy", split="test")
    figure = nb.plots.intervals(rows, title="TCGA pathology reports, with 95% intervals")
    figure.savefig(ROOT / "docs" / "images" / "results.png", dpi=130)
