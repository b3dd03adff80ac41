"""What a lower precision does to trained models' answers and cut-offs, on a study's val reports."""

import argparse
import time

import pandas as pd

import nbhelpers as nb


def answers(model: nb.Model, documents: pd.DataFrame, target: float) -> pd.DataFrame:
    """A row for each labelled answer of the single-label tasks."""
    started, table = time.process_time(), model.predict(documents["text"])
    print(f"{model.name}, {model.precision or 'exact'}: {time.process_time() - started:.0f} CPU seconds")
    tasks = {
        task: pd.DataFrame(
            {
                "answer": table[task],
                "right": table[task] == documents[task],
                "passed": table[f"{task}_confidence"] >= (2 if cutoff is None else cutoff),
            }
        )[documents[task].notna()]
        for task, kind in model.tasks.items()
        if kind == "single"
        for cutoff in [model.cutoff(task, target)]
    }
    return pd.concat(tasks, names=["task"])


def summary(rows: pd.DataFrame) -> pd.Series:
    of_passed = rows["right"][rows["passed"]].mean()
    return pd.Series(
        {"accuracy": rows["right"].mean(), "passed": rows["passed"].mean(), "of those": of_passed}
    )


def compare(path: str, documents: pd.DataFrame, precision: str, target: float) -> None:
    both = {
        each: answers(nb.load_model(path, precision=each), documents, target)
        for each in ("float32", precision)
    }
    tables = {each: rows.groupby("task").apply(summary) for each, rows in both.items()}
    for each, table in tables.items():
        table.loc["all answers"] = summary(both[each])
    changed = both["float32"]["answer"] != both[precision]["answer"]
    print(pd.concat(tables, axis=1).round(4).to_string())
    print(f"{changed.sum():,} of {len(changed):,} answers changed\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("models", nargs="+", help="run folders, or exported models")
    parser.add_argument("--precision", choices=["int8", "bfloat16"], default="int8")
    parser.add_argument("--target", type=float, default=0.9)
    arguments = parser.parse_args()
    val = nb.Study.open(arguments.study).documents.query("split == 'val'")
    for each in arguments.models:
        compare(each, val, arguments.precision, arguments.target)
