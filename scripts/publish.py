"""Train the runs of results/plan.toml that results/ lacks, and add each to it as it finishes.

Usage, from the checkout: python scripts/publish.py [DATASET[/RUN] ...] --machine "the processor"

It works on one thread, so that times compare. Several at once share the work, and a killed one goes on.
"""

import argparse
import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT", "RAYON_NUM_THREADS"):
    os.environ[variable] = "1"  # read when the libraries load

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

import nbhelpers as nb
from nbhelpers.storage import staged, write_record

RESULTS = Path(__file__).resolve().parents[1] / "results"


def smaller(study: nb.Study, size: int) -> nb.Study:
    """The same val and test, with `size` of the training reports. A smaller sample lies within a larger."""
    documents = study.documents
    kept = documents.drop(documents.query("split == 'train'").sample(frac=1, random_state=0).index[size:])
    corpus = nb.Corpus(study.name, kept.drop(columns="split"), study.tasks, split=kept["split"])
    return nb.Study.create(study.path / "sizes" / str(size), corpus, preset=study.preset)


def outside_answers(study: nb.Study, folder: Path, model: str, repeat: int) -> nb.Run:
    """A language model's answers on PathRep-Bench, whose types go by name and stages in lower case."""
    test = pd.read_csv(folder / "test.csv")
    labels = dict(zip(test["type_name"].str.lower(), test["type_code"], strict=True))
    labels |= {stage.lower(): stage for stage in test["stage_overall"].dropna()}
    said = pd.read_csv(folder / "llm_answers.csv.gz").query("model == @model and run == @repeat")
    table = said.assign(answer=said["answer"].map(labels)).pivot(
        index="patient", columns="task", values="answer"
    )
    return study.add_predictions(model, table.reset_index(names="id"))


def publish(study: nb.Study, run: nb.Run, target: Path, kept: list[str], **facts: Any) -> None:
    """Write `target`.json and .parquet. Rows stand as in documents.parquet, so that ids are stored once."""
    documents = study.documents.assign(pieces=study.lengths()).query("split != 'train'").drop(columns="text")
    documents, index = documents.sort_values("id", ignore_index=True), target.with_name("documents.parquet")
    if not index.exists():
        with staged(index) as draft:
            documents.to_parquet(draft, compression="zstd")
    if not pd.read_parquet(index)[["id", "split"]].equals(documents[["id", "split"]]):
        raise nb.InputError(f"This study's val and test are not those of {index}. Publish to a new folder.")

    said = pd.concat(run.predictions(split) for split in run.splits).set_index("id")
    table = said[[column for task in run.tasks for column in (task, f"{task}_confidence")]]
    for task in set(kept) & set(run.tasks):
        table = table.join(run.probabilities(task).add_prefix(f"{task}:"))
    table = table.dropna(axis=1, how="all").round(3).reindex(documents["id"])
    with staged(Path(f"{target}.parquet")) as draft:
        table.to_parquet(draft, index=False, compression="zstd", compression_level=19, store_schema=False)
    record = {
        "model": run.model,
        "tasks": run.tasks,
        "settings": run.settings,
        "val_scores": run.val_scores if "val" in run.splits else {},
        "val_by_epoch": run.history["val_score"].round(4).tolist(),
        "train_documents": int((study.documents["split"] == "train").sum()) if run.loadable else None,
    }
    with staged(Path(f"{target}.json")) as draft:  # last, since it is what makes the run published
        write_record(draft, facts | record)


def carry_out(
    study: nb.Study, data: Path, about: dict[str, Any], name: str, seed: int
) -> tuple[nb.Study, nb.Run, float | None]:
    """-> the study that holds the run, the run, and its CPU seconds."""
    request = about.get("settings", {}) | about["run"][name]
    options = {key: value for key, value in request.items() if key not in ("seeds", "train_documents")}
    if "members" in request:
        options["members"] = [carry_out(study, data, about, each, seed)[1] for each in request["members"]]
        return study, study.train(seed=seed, **options), None  # `Published` adds up its members' times
    if "answers" in request:
        return study, outside_answers(study, data / "pathrep-bench", request["answers"], seed), None
    if "train_documents" in request:
        study = smaller(study, request["train_documents"])
    started, clock = time.process_time(), time.monotonic()
    run = study.train(seed=seed, **options)
    # A run that was found finished, or went on from a checkpoint, has only its own wall clock.
    whole = run.seconds <= time.monotonic() - clock
    return study, run, round(time.process_time() - started if whole else run.seconds)


def main(wanted: list[str], data: Path, studies: Path, machine: str, results: Path = RESULTS) -> None:
    plan = nb.Published(results).plan["dataset"]
    known = [
        name for dataset in plan for name in (dataset, *(f"{dataset}/{run}" for run in plan[dataset]["run"]))
    ]
    if strays := [name for name in wanted if name not in known]:
        raise nb.InputError(f"{strays[0]} is not in plan.toml. Give a dataset, or a run such as tcga/cnn.")
    for dataset, about in plan.items():
        folder, study = data / about.get("folder", dataset), None
        for name, entry in about["run"].items():
            request = {key: value for key, value in entry.items() if key != "seeds"}
            for seed in entry.get("seeds", [0]):
                target = results / dataset / f"{name}.{seed}"
                if Path(f"{target}.json").exists() or (
                    wanted and not {dataset, f"{dataset}/{name}"} & {*wanted}
                ):
                    continue
                study = study or nb.Study.create(
                    studies / dataset, nb.load_corpus(dataset, data_dir=folder), preset="cpu"
                )
                with suppress(Timeout), FileLock(study.path / "work" / f"{target.name}.lock", blocking=False):
                    home, run, seconds = carry_out(study, folder, about, name, seed)
                    facts = {"name": name, "seed": seed, "request": request, "seconds": seconds}
                    publish(
                        home,
                        run,
                        target,
                        about.get("probabilities", []),
                        **facts,
                        machine=seconds and machine,
                    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wanted", nargs="*", metavar="DATASET[/RUN]")
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds tcga/ and codiesp/")
    parser.add_argument("--studies", type=Path, default=Path("runs"), help="where the study folders go")
    parser.add_argument("--machine", required=True, help="the processor, as it is to be published")
    try:
        main(**vars(parser.parse_args()))
    except nb.InputError as error:
        parser.exit(2, f"{error}\n")
