"""Gao's Table III on this machine: seconds to predict 1,000 documents, at the sizes of its MIMIC models.

The documents are real TCGA reports with --data-dir, and otherwise 2,000 synthetic words each.
"""

import argparse
from functools import partial

import numpy as np
import ours
import pandas as pd
from measure import interleaved

import nbhelpers as nb
from nbhelpers.model.task import Task
from nbhelpers.networks.device import choose_device
from nbhelpers.networks.train.machine import device_name
from nbhelpers.settings import NeuralSettings, read_preset
from nbhelpers.study.catalogue import resolve

MODELS = [
    "cnn",
    "cnn-ml",
    "hisan",
    "hisan-ml",
    "bert-max-pool",
    "bert-target-attention",
    "bert-multilabel-attention",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1000, help="fewer are scaled up to 1,000")
    parser.add_argument("--encoder", default="bert-base")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--data-dir", help="the folder of TCGA's files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--csv", help="a file to write the table to")
    arguments = parser.parse_args()
    if arguments.data_dir:
        reports = nb.load_corpus("tcga", data_dir=arguments.data_dir, subset="published").documents["text"]
        texts = [nb.clean_text(text) for text in reports.sample(arguments.documents, random_state=0)]
    else:
        words = nb.clean_text(" ".join(nb.load_corpus("synthetic").documents["text"])).split()
        starts = np.random.default_rng(0).integers(len(words) - 2000, size=arguments.documents)
        texts = [" ".join(words[start : start + 2000]) for start in starts]
    words = " ".join(texts).split()
    task, preset = Task("diagnosis", True, [str(code) for code in range(6919)]), read_preset("gao-mimic")
    about = {
        "encoder": arguments.encoder,
        "text": "TCGA reports" if arguments.data_dir else "synthetic text",
        "documents": len(texts),
        "words": round(len(words) / len(texts)),
        "machine": device_name(choose_device(NeuralSettings(device=arguments.device))),
    }
    print(f"Untrained heads; {about}\n\n| Model | Seconds |\n|---|---|")
    rows = []
    for name in MODELS:
        settings = resolve(name, preset, {"encoder": arguments.encoder, "device": arguments.device})
        vocabulary = None if settings.uses_encoder else sorted(set(words))
        model = ours.untrained(name, task, vocabulary, **settings.model_dump())
        [seconds] = interleaved([partial(ours.predict, model, task, texts)], arguments.rounds)
        rows.append({"model": name, "seconds": round(seconds * 1000 / len(texts), 1), **about})
        print(f"| {name} | {rows[-1]['seconds']:,} |", flush=True)
    if arguments.csv:
        pd.DataFrame(rows).to_csv(arguments.csv, index=False)
