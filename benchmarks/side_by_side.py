"""Us against each peer: one process, the same cleaned TCGA reports in, probabilities out."""

import argparse
from functools import partial
from typing import Any

import numpy as np
import ours
import torch
from measure import gigaflop, interleaved, product_rate, seconds, with_peak
from peers import Belt, Fresco
from scipy import sparse
from sklearn.metrics import precision_recall_fscore_support

import nbhelpers as nb
from nbhelpers.models.task import Task
from nbhelpers.models.words import common_words
from nbhelpers.training.machine import HAS_BFLOAT16

# name: model, its settings, the peer, reports, the peer's batch sizes to predict with and to train with
CASES: dict[str, tuple[str, dict[str, Any], Any, int, list[int], list[int]]] = {
    "bert-base": ("bert-max-pool", {"encoder": "bert-base"}, Belt, 12, [1, 4], []),
    "bert-tiny": ("bert-max-pool", {"encoder": "bert-tiny"}, Belt, 64, [1, 4, 16], [2, 4, 16]),
    "cnn": ("cnn", {}, Fresco, 128, [1, 4, 16], [4, 16]),
    "hisan": ("hisan", {}, Fresco, 128, [1, 4, 16], [4, 16]),
}
HEADER = """| Work | Reports | Batch | Peer, s | Ours, s | Ratio | Peer, MB | Ours, MB | Share of rate |
|---|---|---|---|---|---|---|---|---|"""


def race(work: str, count: int, size: int, peer: Any, mine: Any, rounds: int, rate: float | None) -> None:
    memory = [with_peak(each)[1] for each in (peer, mine)]  # also the warm-up
    theirs, our = interleaved([peer, mine], rounds)
    share = f"{gigaflop(mine) / our / rate:.0%}" if rate else ""
    cells = [
        work,
        count,
        size,
        f"{theirs:.2f}",
        f"{our:.2f}",
        f"{theirs / our:.2f}x",
        *map(round, memory),
        share,
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def models(names: list[str], data_dir: str, rounds: int) -> None:
    documents = nb.load_corpus("tcga", data_dir=data_dir).documents.sample(frac=1, random_state=0)
    cleaned = [nb.clean_text(text) for text in documents["text"]]
    task, vocabulary = Task("site", False, sorted(set(documents["site"]))), common_words(cleaned, "gao", 5)
    rate = product_rate()
    print(f"{torch.get_num_threads()} threads, {rate:.0f} GFLOP/s in a float32 matrix product\n\n{HEADER}")
    for name in names:
        model_name, changes, Peer, count, predict_sizes, train_sizes = CASES[name]
        model = ours.untrained(
            model_name, task, vocabulary if Peer is Fresco else None, device="cpu", **changes
        )
        peer, texts, truth = Peer(model), cleaned[:count], list(documents["site"][:count])
        mine = partial(ours.predict, model, task, texts)
        if name != "cnn":  # FrESCO's CNN neither pads its ends nor masks, so its outputs differ by design
            np.testing.assert_allclose(np.log(mine()), np.log(peer.predict(texts, 1)), atol=1e-4)
        size = min(
            predict_sizes, key=lambda n, peer=peer, texts=texts: seconds(partial(peer.predict, texts, n))
        )
        race(f"{name}, predict", count, size, partial(peer.predict, texts, size), mine, rounds, rate)
        if train_sizes:
            epoch = partial(peer.train_epoch, texts, [task.labels.index(label) for label in truth])
            size = min(train_sizes, key=lambda n, epoch=epoch: seconds(partial(epoch, n)))
            for precision in ("float32", "auto") if HAS_BFLOAT16 else ("float32",):
                mine = partial(
                    ours.train_epoch, model, task, texts, truth, batch_size=size, precision=precision
                )
                work = f"{name}, epoch, precision {precision}"
                race(
                    work,
                    count,
                    size,
                    partial(epoch, size),
                    mine,
                    rounds,
                    rate if precision == "float32" else None,
                )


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
    arguments = parser.parse_args()
    if chosen := [name for name in arguments.only if name in CASES]:
        models(chosen, arguments.data_dir, arguments.rounds)
    if "bootstrap" in arguments.only:
        bootstrap(arguments.rounds)
