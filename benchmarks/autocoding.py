"""Does `autocoder` keep its promise? Each part writes a table into results/autocoding/.

Usage: python benchmarks/autocoding.py DATA_DIR STUDIES [PART ...]

The parts are test, kinds, unseen, left-out, hospitals and simulation; by default all.
`test`, `kinds` and `unseen` keep their runs in STUDIES/tcga and STUDIES/pathrep. Other studies are temporary.
"""

import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

import nbhelpers as nb
from nbhelpers.data.statements import Statements
from nbhelpers.model.doubts import Doubts
from nbhelpers.registry.audit import MET, SHORT, Outcome, verdicts

RESULTS = Path(__file__).parents[1] / "results" / "autocoding"
TARGET = 0.97
LEFT_OUT = ["THCA", "PRAD", "ESCA", "MESO", "UVM", "KICH", "TGCT", "CESC"]
Row = tuple[str, float, float, float, int]  # measure, value, its 95% interval, documents


def share(measure: str, outcomes: pd.Series) -> Row:
    if not len(outcomes):
        return measure, np.nan, np.nan, np.nan, 0
    interval = binomtest(int(outcomes.sum()), len(outcomes)).proportion_ci()
    return measure, outcomes.mean(), *interval, len(outcomes)


def reasons_for(
    model: nb.Model, texts: list[str], tasks: list[str], hospitals: Sequence | None
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """-> the answers, and why each needs review: under the whole rule, and under parts of it."""
    answers, doubts = model.predict(texts), model.doubts_by_task(*model.read(texts), tasks)
    review = partial(nb.review_reasons, model, answers, targets=dict.fromkeys(tasks, TARGET))
    # The novelty detector alone, to measure what the doubts about a report's statements add to it.
    novelty = Doubts(model.doubt_rules.novelty)
    plain = replace(model, doubt_rules=novelty)
    with patch.multiple(Statements, tumour_passages=lambda _: [], speaks_of_second_tumour=lambda _: False):
        unfamiliar = plain.doubts_by_task(*model.read(texts), tasks)
    return answers, {
        "passed": review(doubts, facilities=hospitals),
        "passed_as_new": review(doubts),
        "familiar": review(unfamiliar, facilities=hospitals),
        "sure": review(doubts.map(lambda _: ""), facilities=hospitals),
    }


def coded(study: nb.Study, run: nb.Run, tasks: list[str], labelled: bool = True) -> pd.DataFrame:
    """A row for each test answer with a label (or without), as it would be coded at its own hospital."""
    test = study.documents.query("split == 'test'")
    hospitals = None if study.facilities is None else study.facilities[test.index]
    answers, reasons = reasons_for(nb.load_model(run.path), list(test["text"]), tasks, hospitals)
    tables = []
    for task in tasks:
        columns = {name: each[task] == "" for name, each in reasons.items()}
        table = pd.DataFrame(columns | {"task": task, "right": answers[task] == test[task].to_numpy()})
        tables.append(table.set_axis(test.index)[test[task].notna() == labelled])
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
    run, tasks = study.train("autocoder"), ["site", "laterality", "histology"]
    for task, answers in coded(study, run, tasks).groupby("task", sort=False):
        yield share(f"{task}: share passed", answers["passed"])
        yield share(f"{task}: accuracy of those", answers["right"][answers["passed"]])
        yield share(f"{task}: share passed if no hospital is given", answers["passed_as_new"])
    eight = [task for task in study.tasks if task != "behavior"]
    mean = nb.mean_scores([run], "test", reference=run, tasks=eight).iloc[0]
    yield "mean accuracy of eight tasks", *mean[["value", "low", "high"]], int(mean["n"])
    truth = run.predictions().set_index("id")["t_stage_truth"].dropna()
    area = roc_auc_score(truth, run.probabilities("t_stage").loc[truth.index], multi_class="ovr")
    yield "t_stage: macro ROC-AUC", area, np.nan, np.nan, len(truth)

    study = nb.Study.create(studies / "pathrep", nb.load_corpus("pathrep", data_dir=data_dir), preset="cpu")
    found = study.train("autocoder").predictions()
    for task in "cancer_type", "stage":
        labelled = found.dropna(subset=f"{task}_truth")
        yield share(f"pathrep {task}: accuracy", labelled[task] == labelled[f"{task}_truth"])


def kinds(data_dir: str, studies: Path) -> Iterator[Row]:
    """Reports that a model must not code alone: written ones, and test reports joined in pairs."""
    _, study = tcga(data_dir, studies)
    run, tasks = study.train("autocoder"), ["site", "laterality", "histology"]
    model, test = nb.load_model(run.path), study.documents.query("split == 'test'")
    written = tomllib.loads(Path(__file__).with_name("doubtful_reports.toml").read_text(encoding="utf-8"))
    frames = written.pop("frames")
    sets = {
        f"{kind}, written": (
            each["task"],
            [frames[n % len(frames)].format(*parts) for n, parts in enumerate(each["reports"])],
        )
        for kind, each in written.items()
    }
    left, right = (test.query("site == 'C50' and laterality == @side")["text"] for side in ("left", "right"))
    sets["both breasts, joined"] = "laterality", [f"{a} {b}" for a, b in zip(left, right, strict=False)]
    shuffled = test.sample(frac=1, random_state=0)
    pairs = zip(shuffled[:150].itertuples(), shuffled[150:300].itertuples(), strict=True)
    sets["two organs, joined"] = "site", [f"{a.text} {b.text}" for a, b in pairs if a.site != b.site]
    known = study.facilities[study.documents["split"] == "train"].mode()[0]  # it has the laxer cut-offs
    for name, (task, texts) in sets.items():
        reasons = reasons_for(model, texts, tasks, [known] * len(texts))[1]
        yield share(f"{name}: {task} passed, by novelty alone", reasons["familiar"][task] == "")
        yield share(f"{name}: {task} passed", reasons["passed"][task] == "")
    blank = coded(study, run, tasks, labelled=False).query("task == 'laterality'")
    yield share("side left blank: passed, by novelty alone", blank["familiar"])
    yield share("side left blank: passed", blank["passed"])
    for task, answers in coded(study, run, tasks).groupby("task", sort=False):
        cost = answers["familiar"] & ~answers["passed"]
        yield share(f"ordinary reports, {task}: share that these doubts cost", cost)


def unseen(data_dir: str, studies: Path) -> Iterator[Row]:
    """Whole reports by a writer who had not read the rules, beside the share of TCGA's sites that pass."""
    _, study = tcga(data_dir, studies)
    run, tasks = study.train("autocoder"), ["site", "laterality", "histology"]
    model = nb.load_model(run.path)
    written = tomllib.loads(Path(__file__).with_name("unseen_reports.toml").read_text(encoding="utf-8"))
    known = study.facilities[study.documents["split"] == "train"].mode()[0]  # it has the laxer cut-offs
    for kind, each in written.items():
        texts, task = each["reports"], each["task"]
        reasons = reasons_for(model, texts, tasks, [known] * len(texts))[1]
        yield share(f"{kind}: {task} passed, by novelty alone", reasons["familiar"][task] == "")
        yield share(f"{kind}: {task} passed", reasons["passed"][task] == "")
    yield share(
        "TCGA's test reports: site passed", coded(study, run, tasks).query("task == 'site'")["passed"]
    )


def left_out(data_dir: str, studies: Path) -> Iterator[Row]:
    """Every report of eight cancers joins test. No hospital is given, which leaves the laxer cut-off."""
    corpus, study = tcga(data_dir, studies)
    strange = corpus.documents["cancer_type"].isin(LEFT_OUT)
    answers = once(
        replace(corpus, split=study.documents["split"].mask(strange, "test"), facilities=None), ["site"]
    )
    theirs, ordinary = answers[strange[answers.index]], answers[~strange[answers.index]]
    for column, words in [("sure", "without"), ("passed", "with")]:
        wrong = (theirs[column] & ~theirs["right"]).sum()
        yield (f"left-out cancers: wrong sites passed, {words} doubts", wrong, np.nan, np.nan, len(theirs))
    cost = ordinary["sure"] & ~ordinary["familiar"]
    yield share("other cancers: share that the flag for unfamiliar text costs", cost)


def hospitals(data_dir: str, studies: Path) -> Iterator[Row]:
    """Each third of the hospitals in turn is coded by a model that was fitted and certified without them."""
    corpus, study = tcga(data_dir, studies)
    splits, tables = study.documents["split"].replace("test", "train"), []
    for _, held in GroupKFold(3).split(splits, groups=corpus.facilities):
        split = splits.mask(splits.index.isin(held), "test")
        tables.append(once(replace(corpus, split=split), ["site", "laterality"]))
    for task, answers in pd.concat(tables).groupby("task", sort=False):
        yield share(f"new hospitals, {task}: share passed", answers["passed"])
        yield share(f"new hospitals, {task}: accuracy of those", answers["right"][answers["passed"]])


def simulation(*_: object) -> Iterator[Row]:
    """Every answer is right with a chance of 96.9%, so any cut-off for 97% is false."""
    rng = np.random.default_rng(0)
    for size in (150, 600, 3000):
        found = [nb.cutoff(rng.random(size), rng.random(size) < 0.969, target=TARGET) for _ in range(5000)]
        yield share(f"false certification from {size:,} answers", pd.Series(found).notna())
    for name, sizes in {"four": [4] * 300, "one or ten": [1] * 400 + [10] * 60}.items():
        patients, found = np.repeat(np.arange(len(sizes)), sizes), []
        for _ in range(5000):
            confidence, correct = rng.random(len(sizes))[patients], rng.random(len(sizes))[patients] < 0.969
            found.append(nb.cutoff(confidence, correct, target=TARGET, groups=patients))
        measure = f"false certification, {name} like reports a patient"
        yield share(measure, pd.Series(found).notna())
    for others, some, reports in [(540, 60, 3), (594, 6, 20), (2700, 300, 3)]:
        sizes = np.array([1] * others + [reports] * some)
        patients = np.repeat(np.arange(len(sizes)), sizes)
        cases = {"false certification": np.where(sizes > 1, 0.031 * len(patients) / (some * reports), 0)}
        cases["certification at a true 99.5%"] = np.full(len(sizes), 0.005)
        for name, chance in cases.items():
            found = []
            for _ in range(2000):
                confidence, wrong = rng.random(len(sizes)), rng.random(len(sizes)) < chance
                found.append(
                    nb.cutoff(confidence[patients], ~wrong[patients], target=TARGET, groups=patients)
                )
            yield share(f"{name}, {some} of {len(sizes):,} patients with {reports}", pd.Series(found).notna())
    yield from repeated_looks(rng)


def repeated_looks(rng: np.random.Generator) -> Iterator[Row]:
    """Years of 100 audited answers a month, with the months so far judged together from the second on."""

    @cache
    def verdict(right: int, total: int) -> str:
        counts = {True: right, False: total - right}
        outcomes = Counter({Outcome(True, True, False, TARGET, each): n for each, n in counts.items()})
        return str(verdicts({("site",): outcomes}, ["task"], Counter(), total > 100)["verdict"].iloc[0])

    for accuracy, word in [(0.97, SHORT), (0.97, MET), (0.94, SHORT), (0.9, SHORT)]:
        years = rng.binomial(100, accuracy, (5000, 12)).cumsum(axis=1)
        fired = [any(verdict(year[n], 100 * (n + 1)) == word for n in range(1, 12)) for year in years]
        yield share(f'audit at a true {accuracy:.0%}: years with "{word}"', pd.Series(fired))


if __name__ == "__main__":
    parts = {
        "test": test,
        "kinds": kinds,
        "unseen": unseen,
        "left-out": left_out,
        "hospitals": hospitals,
        "simulation": simulation,
    }
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(parts):
        sys.exit(__doc__)
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[3:] or parts:
        rows = parts[name](sys.argv[1], Path(sys.argv[2]))
        table = pd.DataFrame(rows, columns=["measure", "value", "low", "high", "n"]).round(4)
        table.to_csv(RESULTS / f"{name}.csv", index=False)
        print(table.to_string(index=False), flush=True)
