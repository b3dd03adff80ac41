"""Gao's Table III on this machine: seconds to predict 1,000 documents of 2,000 words, at the MIMIC sizes."""

import argparse
from functools import partial

import numpy as np
import ours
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
    arguments = parser.parse_args()
    words = nb.clean_text(" ".join(nb.load_corpus("synthetic").documents["text"])).split()
    starts = np.random.default_rng(0).integers(len(words) - 2000, size=arguments.documents)
    texts = [" ".join(words[start : start + 2000]) for start in starts]
    task, preset = Task("diagnosis", True, [str(code) for code in range(6919)]), read_preset("gao-mimic")
    device = device_name(choose_device(NeuralSettings(device=arguments.device)))
    print(f"Synthetic text, untrained heads, on {device}\n\n| Model | Seconds |\n|---|---|")
    for name in MODELS:
        family = name.split("-")[0]
        vocabulary = None if family == "bert" else sorted(set(words))
        settings = resolve(name, preset, {"encoder": arguments.encoder, "device": arguments.device})
        model = ours.untrained(name, task, vocabulary, **settings.model_dump())
        [seconds] = interleaved([partial(ours.predict, model, task, texts)], 3)
        print(f"| {name} | {seconds * 1000 / len(texts):,.1f} |", flush=True)
