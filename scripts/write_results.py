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


def scores(published: nb.Published, dataset: str, table: pd.DataFrame) -> pd.DataFrame:
    processor = published.runs(dataset)["machine"].mode()[0]
    return pd.DataFrame(
        {
            "Run": f"`{name}`",
            "Val": number("{:.3f}", row["val"]),
            "Test (95% interval)": number("{:.3f} ({:.3f} to {:.3f})", *row[["value", "low", "high"]]),
            "Seeds (range)": f"{row['seeds']} ({row['spread']:.3f})" if row["seeds"] > 1 else "1",
            f"Minutes on {processor}": number("{:.0f}", row["minutes"]),
        }
        for name, row in table.iterrows()
    )


def blocks(published: nb.Published) -> dict[str, str]:
    claims = published.claims()
    judged = claims[claims["verdict"] != "not run"]
    table = pd.DataFrame(
        {
            "Claim": row["claim"],
            "Contrast": f"`{row['first']}` − `{row['second']}`",
            "Difference (95% interval)": number(
                "{:+.3f} ({:+.3f} to {:+.3f})", *row[["difference", "low", "high"]]
            ),
            "Seeds": int(row["seeds"]),
            "Verdict": row["verdict"],
        }
        for _, row in judged.iterrows()
    )
    headlines = [claim["claim"] for claim in published.plan["claim"] if claim.get("headline")]
    alone = published.scores("tcga", ["histology", "t_stage"]).filter(like="alone-", axis=0)
    return {
        **{
            name: markdown(scores(published, name, whole(published, name)))
            for name in published.plan["dataset"]
            if len(published.runs(name))
        },
        "alone": markdown(scores(published, "tcga", alone)),
        "best": markdown(best(published)),
        "claims": markdown(table),
        "verdicts": markdown(table[table["Claim"].isin(headlines)].drop(columns="Contrast")),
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
    about, rows = published.plan["dataset"]["tcga"], whole(published, "tcga").reset_index()
    figure = nb.plots.intervals(
        rows.assign(task="", metric="mean accuracy", split="test"), title=about["title"]
    )
    figure.savefig(ROOT / "docs" / "images" / "results.png", dpi=130)
