"""Time and peak memory of training a term model on a synthetic corpus of SEER's or MIMIC-III's shape."""

import argparse
import time
from pathlib import Path

from generated import SHAPES, generated
from measure import megabytes

import nbhelpers as nb

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("model", choices=["keywords", "trees", "autocoder"])
    parser.add_argument("folder", type=Path, help="for the study, which is generated only if it is not there")
    parser.add_argument("--share", type=float, default=1.0, help="of the real number of documents")
    parser.add_argument("--costs", type=float, nargs="+", help="for keywords, instead of its own three")
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        nb.Study.create(arguments.folder, generated(arguments.shape, arguments.share), preset="cpu")
    study, started = nb.Study.open(arguments.folder), time.process_time()  # these models start no process
    run = study.train(arguments.model, costs=arguments.costs)
    seconds, labels = time.process_time() - started, len(study.data.task("code").labels)
    print(f"{len(study.documents):,} documents, {labels:,} labels in train: val score {run.val_score:.3f}")
    print(f"{run.seconds:,.0f} s, {seconds:,.0f} CPU s, {megabytes() / 1024:.1f} GB at the peak")
