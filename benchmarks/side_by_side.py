"""Us against each peer: one process, the same cleaned TCGA reports in, probabilities out."""

import argparse
import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ours
import torch
from measure import Work, interleaved, product_rate, seconds, with_peak
from peers import Belt, Fresco
from scipy import sparse
from sklearn.metrics import precision_recall_fscore_support

import nbhelpers as nb
from nbhelpers.model.task import Task
from nbhelpers.model.words import common_words
from nbhelpers.networks.precision import HAS_BFLOAT16
from nbhelpers.study.model_folder import LOWER

# name: model, its settings, the peer, reports, the peer's batch sizes to predict with and to train with
CASES: dict[str, tuple[str, dict[str, Any], Any, int, list[int], list[int]]] = {
    "bert-base": ("bert-max-pool", {"encoder": "bert-base"}, Belt, 12, [1, 4], []),
    "minilm": ("bert-max-pool", {"encoder": "minilm"}, Belt, 24, [1, 4], []),
    "bert-tiny": ("bert-max-pool", {"encoder": "bert-tiny"}, Belt, 64, [1, 4, 16], [2, 4, 16]),
    "cnn": ("cnn", {}, Fresco, 128, [1, 4, 16], [4, 16]),
    "hisan": ("hisan", {}, Fresco, 128, [1, 4, 16], [4, 16]),
}
HEADER = """| Work | Reports | Batch | Peer, s | Ours, s | Ratio | Peer, MB | Ours, MB |
|---|--:|--:|--:|--:|--:|--:|--:|"""


def race(work: str, count: int, size: int, peer: Work, mine: dict[str, Work], rounds: int) -> None:
    """A row for each of our precisions."""
    works = [peer, *mine.values()]
    held, *memory = (round(with_peak(each)[1]) for each in works)  # also the warm-up
    theirs, *times = interleaved(works, rounds)
    for precision, our, own in zip(mine, times, memory, strict=True):
        name = work if precision == "float32" else f"{work} in {precision}"
        cells = [name, count, size, f"{theirs:.2f}", f"{our:.2f}", f"{theirs / our:.2f}x", held, own]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def predictors(model: Any, task: Task, texts: list[str]) -> dict[str, Work]:
    """One for each precision that this model can have on this processor."""
    found = {"float32": model}
    for precision in LOWER if model.settings.reads_pieces else ():
        if not (twin := replace(model)).lower(precision):
            found[precision] = twin
    return {precision: partial(ours.predict, each, task, texts) for precision, each in found.items()}


def models(names: list[str], data_dir: str, rounds: int, share: float) -> None:
    documents = nb.load_corpus("tcga", data_dir=data_dir).documents.sample(frac=1, random_state=0)
    cleaned = [nb.clean_text(text) for text in documents["text"]]
    task, vocabulary = Task("site", False, sorted(set(documents["site"]))), common_words(cleaned, "gao", 5, 4)
    print(f"{torch.get_num_threads()} threads, {product_rate():.0f} GFLOP/s in a float32 product\n\n{HEADER}")
    for name in names:
        model_name, changes, Peer, count, predict_sizes, train_sizes = CASES[name]
        model = ours.untrained(
            model_name, task, vocabulary if Peer is Fresco else None, device="cpu", **changes
        )
        count = math.ceil(count * share)
        peer, texts, truth = Peer(model), cleaned[:count], list(documents["site"][:count])
        predict, mine = partial(peer.predict, texts), predictors(model, task, texts)
        if name != "cnn":  # FrESCO's CNN neither pads its ends nor masks, so its outputs differ by design
            np.testing.assert_allclose(np.log(mine["float32"]()), np.log(predict(1)), atol=1e-4)
        size = quickest(predict, predict_sizes)
        race(f"{name}, predict", count, size, partial(predict, size), mine, rounds)
        if train_sizes:
            epoch = partial(peer.train_epoch, texts, [task.labels.index(label) for label in truth])
            size = quickest(epoch, train_sizes)
            train = partial(ours.train_epoch, model, task, texts, truth, batch_size=size)
            mine = {"float32": partial(train, precision="float32")}
            if HAS_BFLOAT16:
                mine["bfloat16"] = partial(train, precision="auto")
            race(f"{name}, epoch", count, size, partial(epoch, size), mine, rounds)


def quickest(work: Any, sizes: list[int]) -> int:
    return min(sizes, key=lambda size: seconds(partial(work, size)))


def bootstrap(rounds: int) -> None:
    """Random codes at MIMIC-III's test size. scikit-learn is timed on a few resamples and scaled to 1,000."""
    random = np.random.default_rng(0)
    truth = random.random((5241, 6919), np.float32) < 11.7 / 6919
    predicted = (truth & (random.random(truth.shape, np.float32) < 0.6)) | (
        random.random(truth.shape) < 4 / 6919
    )
    mine = nb.bootstrap_scores(truth, predicted).set_index("metric")["value"]
    theirs = precision_recall_fscore_support(
        sparse.csr_array(truth), sparse.csr_array(predicted), average="micro"
    )
    np.testing.assert_allclose(mine[["micro_precision", "micro_recall", "micro_f1"]], theirs[:3])
    print("\n| Bootstrap, input | scikit-learn, s | Ours, s | Ratio |\n|---|---|---|---|")
    for form, pair in [
        ("dense", (truth, predicted)),
        ("sparse", tuple(map(sparse.csr_array, (truth, predicted)))),
    ]:

        def resample(pair: Any = pair) -> None:
            rows = random.integers(5241, size=5241)
            precision_recall_fscore_support(pair[0][rows], pair[1][rows], average="micro")

        one, our = interleaved([resample, partial(nb.bootstrap_scores, *pair)], rounds)
        print(f"| {form} | {1000 * one:,.1f} | {our:.3f} | {1000 * one / our:,.0f}x |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default="data/tcga")
    parser.add_argument("--only", nargs="+", choices=[*CASES, "bootstrap"], default=[*CASES, "bootstrap"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--share", type=float, default=1, help="of the reports, for a slow machine")
    arguments = parser.parse_args()
    if chosen := [name for name in arguments.only if name in CASES]:
        models(chosen, arguments.data_dir, arguments.rounds, arguments.share)
    if "bootstrap" in arguments.only:
        bootstrap(arguments.rounds)
