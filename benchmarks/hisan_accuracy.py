"""Is our HiSAN as accurate as FrESCO's? Trains theirs on a study's split, beside the study's `hisan`.

Usage: python benchmarks/hisan_accuracy.py [STUDY]

Only the network differs. The word vectors, sizes, batches, optimiser, schedule and scoring are the study's.
"""

import math
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
from fresco.models.mthisan import MTHiSAN
from torch import Tensor
from torch.nn import functional as F

import nbhelpers as nb
from nbhelpers.networks.body import Body
from nbhelpers.networks.readers import WordBatch
from nbhelpers.settings import HisanSettings

LEFT_OUT = "behavior"  # as in docs/results.md


class FrescoBody(Body):
    """FrESCO's network up to the document's vector. Its classifier is a linear layer, like our head."""

    def __init__(self, settings: HisanSettings, vectors: Tensor, pooled: bool) -> None:
        super().__init__()
        self.width, heads = settings.attention_size, settings.attention_heads
        self.model = MTHiSAN(
            vectors.numpy(),
            {},
            max_words_per_line=settings.line_words,
            max_lines=math.ceil(settings.max_words / settings.line_words),
            att_dim_per_head=self.width // heads,
            att_heads=heads,
            att_dropout=settings.dropout,
            embeddings_scale=1 / settings.vector_scale,
        )

    def forward(self, batch: WordBatch) -> tuple[Tensor, Tensor]:
        ids = batch.words[batch.index]
        _, vectors = self.model(F.pad(ids, (0, self.model.max_len - ids.shape[1])), return_embeds=True)
        return vectors[:, None], torch.ones(len(ids), 1, dtype=torch.bool)


def main(study_dir: str = "runs/search") -> None:
    study = nb.Study.open(study_dir)
    ours = study.train("hisan")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "study"
        shutil.copytree(study.path, copy, ignore=shutil.ignore_patterns("runs", "work", "notebooks"))
        # Only its predictions are wanted, and our model folder has no layout for its weights.
        with (
            patch.dict("nbhelpers.networks.network.BODIES", hisan=FrescoBody),
            patch("nbhelpers.networks.model.NeuralModel.save"),
        ):
            theirs = nb.Study.open(copy).train("hisan")
        ours = nb.Run(shutil.copytree(ours.path, copy / "runs" / "ours"))
        theirs.name = "FrESCO"
        tasks = [task for task in ours.tasks if task != LEFT_OUT]
        for split in ("val", "test"):
            table = nb.mean_scores([ours, theirs], split, reference=theirs, tasks=tasks)
            print(f"\nMean over {len(tasks)} tasks on {split}\n{table.round(4).to_string()}")
        print(f"\nMinutes: ours {ours.seconds / 60:.1f}, FrESCO {theirs.seconds / 60:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
