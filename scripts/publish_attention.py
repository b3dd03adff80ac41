"""Measure attention on real reports with notebook 10, and keep the measures as results/attention.csv.

Usage, from the checkout: python scripts/publish_attention.py data/tcga runs/attention

Only reports that fit one window take part, so that BERT and HiSAN read the same words. BERT-base is slow on
a CPU, so they are few, and it sees each once.
"""

import shutil
import sys
from pathlib import Path

import pandas as pd

import nbhelpers as nb
from nbhelpers.cli import main

TASK, SIZES = "cancer_type", {"train": 320, "val": 30, "test": 30}

if __name__ == "__main__":
    data, folder = map(Path, sys.argv[1:])
    whole = nb.Study.create(folder / "whole", nb.load_corpus("tcga", data_dir=data), preset="cpu")
    short = whole.documents[whole.lengths() <= 510].sample(frac=1, random_state=0)
    kept = pd.concat(short[short["split"] == split].head(size) for split, size in SIZES.items())
    kept = kept.reset_index(drop=True)
    corpus = nb.Corpus("tcga", kept[["id", "patient", "text", TASK]], {TASK: "single"}, split=kept["split"])
    study = nb.Study.create(folder / "short", corpus, preset="cpu")
    study.train("hisan", epochs=10, learning_rate=2e-3)
    study.train("bert-first", epochs=10)
    study.train("bert-first", encoder="bert-base", epochs=1, batch_size=4, learning_rate=5e-5)
    print(study.scores(metrics="accuracy")[["run", "n", "value"]])
    if status := main(["run", "10", "-p", "study_dir", str(study.path)]):
        sys.exit(status)
    shutil.copyfile(study.path / "attention.csv", Path(nb.Published().folder, "attention.csv"))
