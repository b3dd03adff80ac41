"""Time and peak memory of each stage on a generated corpus of SEER's or MIMIC-III's shape."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import ours
import pandas as pd
from measure import megabytes

import nbhelpers as nb
from nbhelpers.analysis.bootstrap import Trained, intervals
from nbhelpers.model.pieces import Pieces
from nbhelpers.model.study_data import predictions
from nbhelpers.settings import Settings

# documents, mean words, labels, labels a document (Gao's Table I)
SHAPES = {"seer": (200_000, 622, 578, 1), "mimic": (52_000, 2000, 6919, 12)}


def generated(shape: str, share: float) -> nb.Corpus:
    """Random sentences of the synthetic reports, to the right length, with long-tailed random labels."""
    count, words, labels, each = SHAPES[shape]
    random, count = np.random.default_rng(0), round(count * share)
    sentences = np.array(" ".join(nb.load_corpus("synthetic").documents["text"]).split(". "), object)
    sizes = random.gamma(4, words / 4 / np.mean([len(s.split()) for s in sentences]), count).astype(int) + 1
    texts = pd.Series([". ".join(random.choice(sentences, size)) for size in sizes])
    weights = 1 / np.arange(1, labels + 1)
    drawn = random.choice(labels, (count, each), p=weights / weights.sum()).astype(str).tolist()
    column = [sorted(set(row)) if each > 1 else row[0] for row in drawn]
    ids = [str(number) for number in range(count)]
    documents = pd.DataFrame({"id": ids, "patient": ids, "text": texts, "code": column})
    return nb.Corpus(shape, documents, {"code": "multi" if each > 1 else "single"}, synthetic=True)


@contextmanager
def stage(cells: list[str]) -> Iterator[None]:
    started = time.process_time()
    yield
    cells.append(f"{time.process_time() - started:.1f}")


def main(shape: str, share: float, folder: str) -> None:
    corpus = generated(shape, share)
    cells = [shape, f"{len(corpus.documents):,}"]
    with stage(cells):
        study = nb.Study.create(folder, corpus, preset="cpu")
        del corpus  # the notebooks that train never hold it
        data = study.data
        cleaned = data.cleaned(Settings())
    with stage(cells):
        ids = data.cache.rows(["ids"], lambda: Pieces.of("bert-tiny").ids(cleaned))
    task = data.task("code")
    model = ours.untrained("bert-max-pool", task, encoder="bert-tiny")
    with stage(cells):
        probabilities = task.probabilities(model.logits_of_ids([ids[r] for r in data.rows("test")])["code"])
    with stage(cells):
        # An untrained head is near 0.5 everywhere: cut where it names as many codes as a real model would.
        cut = float(np.quantile(probabilities[:200], 1 - SHAPES[shape][3] / len(task.labels)))
        scored = predictions(replace(task, threshold=cut), probabilities, data.truth("code", "test"))
        intervals(Trained([[scored]]), metrics=["micro_precision", "micro_recall", "micro_f1", "macro_f1"])
    print("| Shape | Documents | Prepare, CPU s | Tokenise | Predict test | Bootstrap | Peak GB |")
    print("|", " | ".join([*cells, f"{megabytes() / 1024:.1f}"]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--share", type=float, default=1.0, help="of the real number of documents")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.shape, arguments.share, scratch)
