"""How format-1.zip to format-3.zip were made, each by its own release: 4d8110b, b2f9532 and aceba9a.

git worktree add ../release aceba9a && PYTHONPATH=../release python tests/released/write_study.py
"""

import json
import os
import shutil
import string
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import BertConfig, BertModel

import nbhelpers as nb
from nbhelpers.storage import FORMAT

TASKS = ["site", "findings"]
SMALL = {"vector_size": 4, "filters": 4, "attention_size": 4, "label_width": 4, "max_terms": 400}
REQUESTS = [
    {"model": "tfidf"},
    {"model": "keywords"},
    {"model": "fragments"},
    {"model": "trees"},
    {"model": "cnn", "drop_rare_words": True},
    {"model": "hisan-ml", "joint": False},
    {"model": "bert-max-pool"},
    {"model": "bert-target-attention"},
    {"model": "ensemble", "members": ["keywords", "trees"]},
]


def write_encoder(folder):
    letters = string.ascii_lowercase + string.digits + string.punctuation
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(pieces), max_position_embeddings=64, initializer_range=0.3, **sizes)
    BertModel(config).save_pretrained(folder)
    Path(folder, "vocab.txt").write_text("\n".join(pieces) + "\n", encoding="utf-8")


def copied_reports():
    """Synthetic reports, each under three accession numbers. Coders leave a colon's side blank."""
    rng, rows = np.random.default_rng(0), []
    filler = [
        "the",
        "specimen",
        "is",
        "received",
        "in",
        "formalin",
        "with",
        "clear",
        "margins",
        "and",
        "no",
        "malignant",
        "cells",
        "in",
        "vessels",
    ]
    for number in range(240):
        site, side = ["breast", "lung", "colon"][number % 3], str(rng.choice(["left", "right"]))
        text = f"{side} {site} : invasive carcinoma . {' '.join(rng.choice(filler, 12))} ."
        rows += [(f"{number}-{copy}", text, site, None if site == "colon" else side) for copy in "abc"]
    return pd.DataFrame(rows, columns=["id", "text", "site", "side"])


def write_what_format_2_added(study):
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import MultinomialNB
    from sklearn.pipeline import make_pipeline

    study.train(make_pipeline(CountVectorizer(), MultinomialNB()), name="bayes", tasks="site")
    study.add_predictions("vendor", study.documents[["id", "site"]])
    table = copied_reports()
    table.to_csv("copies.csv", index=False)
    for folder, rows in {"copies": table, "singles": table[::3]}.items():
        corpus = nb.load_corpus(rows, text="text", id="id", labels=["site", "side"])
        other = nb.Study.create(folder, corpus, preset="smoke", encoder="encoder")
        other.train("autocoder").export(f"exported-{folder}")
        shutil.rmtree(other.path / "cache")
    shutil.rmtree(study.path / "cache")


def main(archive):
    write_encoder("encoder")
    study = nb.Study.create(
        "study", nb.load_corpus("synthetic", documents=60), preset="smoke", encoder="encoder"
    )
    texts = list(study.documents.query("split == 'test'")["text"][:3])
    names, expected = {}, {"texts": texts, "runs": {}}
    for request in REQUESTS if FORMAT == 1 else [*REQUESTS, {"model": "autocoder"}]:
        request = request | SMALL | {"tasks": TASKS}
        if "members" in request:
            request["members"] = [names[member] for member in request["members"]]
        run = study.train(**request)
        names[run.model], model = run.name, nb.load_model(run.path)
        expected["runs"][run.name] = {
            "request": request,
            "id": model.id,
            "scores": study.scores(run, metrics="headline")["value"].tolist(),
            "answers": model.predict(texts).to_dict("list"),
            "cutoff": model.cutoff("site", target=0.5),
            "weights": model.explain(texts[0][:300], task="site").table["weight"].round(6).tolist(),
        }
    study.train("keywords", tasks=TASKS, **SMALL).export("exported")
    if FORMAT >= 2:
        write_what_format_2_added(study)
    Path("expected.json").write_text(json.dumps(expected), encoding="utf-8")
    shutil.make_archive(archive, "zip")


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"format-{FORMAT}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(str(target))
