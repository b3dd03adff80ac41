"""Does `autocoder` keep its promise? Each part writes a table into results/autocoding/.

Usage: python benchmarks/autocoding.py DATA_DIR STUDIES [test] [left-out] [hospitals] [simulation]

`test` trains in STUDIES/tcga and STUDIES/pathrep, unless the runs are there. The other studies are temporary.
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

import nbhelpers as nb

RESULTS = Path(__file__).parents[1] / "results" / "autocoding"
TARGET = 0.97
LEFT_OUT = ["THCA", "PRAD", "ESCA", "MESO", "UVM", "KICH", "TGCT", "CESC"]
Row = tuple[str, float, float, float, int, str]  # measure, value, its 95% interval, documents, aim


def share(measure: str, outcomes: pd.Series, aim: str = "") -> Row:
    if not len(outcomes):
        return measure, np.nan, np.nan, np.nan, 0, aim
    interval = binomtest(int(outcomes.sum()), len(outcomes)).proportion_ci()
    return measure, outcomes.mean(), *interval, len(outcomes), aim


def coded(study: nb.Study, run: nb.Run, tasks: list[str]) -> pd.DataFrame:
    """A row for each labelled test answer, as it would be coded at the report's own hospital."""
    model, test = nb.load_model(run.path), study.documents.query("split == 'test'")
    doubted = np.array(model.doubts(*model.read(list(test["text"])))) != ""
    hospitals = [None] * len(test) if study.facilities is None else study.facilities[test.index]
    found, tables = run.predictions().set_index(test.index), []
    for task in tasks:
        confidence = found[f"{task}_confidence"]
        own = np.array([model.cutoff(task, TARGET, hospital) for hospital in hospitals], float)
        table = pd.DataFrame({"task": task, "right": found[task] == test[task], "sure": confidence >= own})
        table["passed"] = table["sure"] & ~doubted
        table["passed_as_new"] = (confidence >= (model.cutoff(task, TARGET) or np.inf)) & ~doubted
        tables.append(table[test[task].notna()])
    return pd.concat(tables)


def once(corpus: nb.Corpus, tasks: list[str]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        study = nb.Study.create(folder, corpus, preset="cpu")
        return coded(study, study.train("autocoder", tasks=tasks), tasks)


def tcga(data_dir: str, studies: Path) -> tuple[nb.Corpus, nb.Study]:
    corpus = nb.load_corpus("tcga", data_dir=data_dir)
    return corpus, nb.Study.create(studies / "tcga", corpus, preset="cpu")


def test(data_dir: str, studies: Path) -> Iterator[Row]:
    _, study = tcga(data_dir, studies)
    run, aims = study.train("autocoder"), {"site": "0.90", "laterality": "0.80", "histology": "0.35"}
    for task, answers in coded(study, run, list(aims)).groupby("task", sort=False):
        yield share(f"{task}: share passed", answers["passed"], aims[task])
        yield share(f"{task}: accuracy of those", answers["right"][answers["passed"]], "0.97")
        yield share(f"{task}: share passed if no hospital is given", answers["passed_as_new"])
    eight = [task for task in study.tasks if task != "behavior"]
    mean = nb.mean_scores([run], "test", reference=run, tasks=eight).iloc[0]
    yield "mean accuracy of eight tasks", *mean[["value", "low", "high"]], int(mean["n"]), "0.905"
    truth = run.predictions().set_index("id")["t_stage_truth"].dropna()
    area = roc_auc_score(truth, run.probabilities("t_stage").loc[truth.index], multi_class="ovr")
    yield "t_stage: macro ROC-AUC", area, np.nan, np.nan, len(truth), "0.96"

    study = nb.Study.create(studies / "pathrep", nb.load_corpus("pathrep", data_dir=data_dir), preset="cpu")
    found = study.train("autocoder").predictions()
    for task, aim in {"cancer_type": "0.98", "stage": "0.81"}.items():
        labelled = found.dropna(subset=f"{task}_truth")
        yield share(f"pathrep {task}: accuracy", labelled[task] == labelled[f"{task}_truth"], aim)


def left_out(data_dir: str, studies: Path) -> Iterator[Row]:
    """Every report of eight cancers joins test. No hospital is given, which leaves the laxer cut-off."""
    corpus, study = tcga(data_dir, studies)
    strange = corpus.documents["cancer_type"].isin(LEFT_OUT)
    answers = once(
        replace(corpus, split=study.documents["split"].mask(strange, "test"), facilities=None), ["site"]
    )
    theirs, ordinary = answers[strange[answers.index]], answers[~strange[answers.index]]
    for column, words, aim in [("sure", "without", ""), ("passed", "with", "35 at most")]:
        wrong = (theirs[column] & ~theirs["right"]).sum()
        yield (
            f"left-out cancers: wrong sites passed, {words} the flag",
            wrong,
            np.nan,
            np.nan,
            len(theirs),
            aim,
        )
    cost = ordinary["sure"] & ~ordinary["passed"]
    yield share("other cancers: share that the flag costs", cost, "0.05 at most")


def hospitals(data_dir: str, studies: Path) -> Iterator[Row]:
    """Each third of the hospitals in turn is coded by a model that was fitted and certified without them."""
    corpus, study = tcga(data_dir, studies)
    splits, tables = study.documents["split"].replace("test", "train"), []
    for _, held in GroupKFold(3).split(splits, groups=corpus.facilities):
        split = splits.mask(splits.index.isin(held), "test")
        tables.append(once(replace(corpus, split=split), ["site", "laterality"]))
    for task, answers in pd.concat(tables).groupby("task", sort=False):
        yield share(f"new hospitals, {task}: share passed", answers["passed"])
        yield share(f"new hospitals, {task}: accuracy of those", answers["right"][answers["passed"]], "0.97")


def simulation(*_: object) -> Iterator[Row]:
    """Every answer is right with a chance of 96.9%, so any cut-off for 97% is false."""
    dice = np.random.default_rng(0)
    for size in (150, 600, 3000):
        found = [nb.cutoff(dice.random(size), dice.random(size) < 0.969, target=TARGET) for _ in range(5000)]
        yield share(f"false certification from {size:,} answers", pd.Series(found).notna(), "0.05 at most")


if __name__ == "__main__":
    parts = {"test": test, "left-out": left_out, "hospitals": hospitals, "simulation": simulation}
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(parts):
        sys.exit(__doc__)
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[3:] or parts:
        rows = parts[name](sys.argv[1], Path(sys.argv[2]))
        table = pd.DataFrame(rows, columns=["measure", "value", "low", "high", "n", "aim"]).round(4)
        table.to_csv(RESULTS / f"{name}.csv", index=False)
        print(table.to_string(index=False), flush=True)
