"""How format-1.zip was made. It must run on the release that wrote that format:

git worktree add ../release 4d8110b && PYTHONPATH=../release python tests/released/write_format_1.py
"""

import json
import os
import shutil
import string
import tempfile
from pathlib import Path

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
    Path(folder, "vocab.txt").write_text("\n".join(pieces) + "\n")


def main(archive):
    assert FORMAT == 1
    write_encoder("encoder")
    study = nb.Study.create(
        "study", nb.load_corpus("synthetic", documents=60), preset="smoke", encoder="encoder"
    )
    texts = list(study.documents.query("split == 'test'")["text"][:3])
    names, expected = {}, {"texts": texts, "runs": {}}
    for request in REQUESTS:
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
    Path("expected.json").write_text(json.dumps(expected))
    shutil.make_archive(archive, "zip")


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name("format-1")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(str(target))
