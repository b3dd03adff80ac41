import json
import os
import shutil
import string
from contextlib import suppress
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

matplotlib.use("agg")  # on a desktop it would open windows, with a toolkit that may be missing

SITES = ["breast", "colon", "liver", "lung", "skin"]
CODES = {"Q1": "necrosis", "Q2": "invasion", "Q3": "ulcer", "Q4": "margin", "Q5": "node"}
FILLER = ["the", "specimen", "is", "received", "in", "formalin", "and", "shows", "tissue", "with", "all"]
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
# Whole words for the reports below, and single letters so that any other word still has pieces.
LETTERS = [*string.ascii_lowercase, *string.digits]
PIECES = [*SITES, *CODES.values(), *FILLER, "left", "right", *LETTERS, *(f"##{c}" for c in LETTERS), *".,[]"]
# As in BERT's own vocabulary. Without them, half a vocab.txt would pass for a rounded-up embedding table.
UNUSED = [f"[unused{number}]" for number in range(300)]


@pytest.fixture(scope="session")
def real_data():
    """The folder of open datasets, laid out as data/README.md describes."""
    folder = os.environ.get("NBHELPERS_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set NBHELPERS_TEST_DATA to the folder of open datasets")
    return Path(folder)


@pytest.fixture(scope="session")
def needs_links(tmp_path_factory):
    """Windows lets only some accounts make symbolic links, and Wine only pretends to."""
    link = tmp_path_factory.mktemp("links") / "link"
    with suppress(OSError):
        link.symlink_to(__file__)
    if not link.is_symlink():
        pytest.skip("this account cannot make symbolic links")


@pytest.fixture(scope="session")
def on_cpu():
    """Tests demand float32 equality, which a GPU does not give. The notebooks' tests still use one."""
    with pytest.MonkeyPatch.context() as patch:
        if not pytest.importorskip("torch").cuda.is_available():  # a GPU that torch cannot use stops training
            patch.setenv("CUDA_VISIBLE_DEVICES", "-1")
        patch.setattr("torch.accelerator.current_accelerator", lambda check_available=False: None)
        yield


@pytest.fixture(scope="session")
def write_bert(on_cpu):
    """A function that writes a tiny random BERT into a folder, and returns the model."""
    import torch
    from transformers import BertConfig, BertModel

    def write(folder, *, vocabulary=(*SPECIAL, *PIECES, *UNUSED), kind=BertModel, seed=0, **changes):
        torch.manual_seed(seed)
        sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
        model = kind(BertConfig(vocab_size=len(vocabulary), **{"initializer_range": 0.2} | sizes | changes))
        with torch.no_grad():  # zero biases would hide any that the code forgot
            for name, values in model.named_parameters():
                values.add_(0.1 * torch.randn_like(values) * name.endswith("bias"))
        model.save_pretrained(folder)
        (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")
        return model.eval()

    return write


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory, write_bert):
    """The path of a tiny random BERT. Tests share it: change only an `encoder_copy`."""
    folder = tmp_path_factory.mktemp("encoders") / "tiny"
    write_bert(folder)
    return str(folder)


@pytest.fixture(scope="session")
def plain_encoder(tmp_path_factory, write_bert):
    """A random BERT that learns quickly. The large weights of `tiny_encoder` mix words up."""
    folder = tmp_path_factory.mktemp("encoders") / "plain"
    write_bert(folder, initializer_range=0.05, hidden_size=96, num_hidden_layers=1)
    return str(folder)


@pytest.fixture
def encoder_copy(tiny_encoder, tmp_path):
    return Path(shutil.copytree(tiny_encoder, tmp_path / "encoder" / "tiny"))


@pytest.fixture(scope="session")
def edit_json():
    """A function that rewrites a JSON file after `change` has altered its contents in place."""

    def edit(path, change):
        contents = json.loads(path.read_text(encoding="utf-8"))
        change(contents)
        path.write_text(json.dumps(contents), encoding="utf-8")

    return edit


@pytest.fixture(scope="session")
def reports():
    """A function that gives 30 short reports: 20 to train on, 5 for val and 5 for test.

    `side` has two classes, `site` five (`skin` only once), and `codes` is a set. Each label is a word of
    its report.
    """

    def table():
        rng, rows = np.random.default_rng(0), []
        for number in range(30):
            side, site = ["left", "right"][number // 3 % 2], SITES[number % 4] if number else "skin"
            codes = [code for code in CODES if rng.random() < 0.4] or ["Q1"]
            filler = rng.choice(FILLER, rng.integers(3, 90))
            text = " ".join([side, site, *map(CODES.get, codes), *filler])
            split = "train" if number < 20 else "val" if number < 25 else "test"
            rows.append((f"report-{number}", text, side, site, codes, split))
        return pd.DataFrame(rows, columns=["id", "text", "side", "site", "codes", "fold"])

    return table


@pytest.fixture(scope="session")
def make_study(tiny_encoder, reports):
    """A function that makes a `smoke` study of a table like `reports()`, with the tiny encoder."""
    import nbhelpers as nb

    def make(folder, table=None, **options):
        columns = {"text": "text", "id": "id", "labels": ["side", "site"], "multilabels": ["codes"]}
        corpus = nb.load_corpus(reports() if table is None else table, split="fold", **columns)
        return nb.Study.create(folder, corpus, **{"preset": "smoke", "encoder": tiny_encoder, **options})

    return make


@pytest.fixture
def tiny_study(make_study, tmp_path):
    return make_study(tmp_path / "study")


@pytest.fixture(scope="session")
def build_network(tiny_encoder):
    """A function that gives an untrained model's network, reader, settings and tasks, with no dropout."""
    import torch

    from nbhelpers import settings as config
    from nbhelpers.model.pieces import Pieces
    from nbhelpers.model.task import Task
    from nbhelpers.networks.encoder import load_encoder
    from nbhelpers.networks.network import Network, make_reader
    from nbhelpers.study import catalogue

    tasks = [Task("site", False, SITES), Task("codes", True, list(CODES))]

    def build(model, **changes):
        plain = {"encoder": tiny_encoder, "dropout": 0.0, "precision": "float32"}
        settings = catalogue.resolve(model, config.read_preset("smoke"), plain | changes)
        torch.manual_seed(0)
        if settings.uses_encoder:
            source, start = Pieces.of(settings.encoder), load_encoder(settings.encoder)
        else:
            source, start = PIECES, torch.randn(len(PIECES) + 2, 12)
            start[0] = 0
        network = Network(model, settings, tasks, start).eval()
        return network, make_reader(model, settings, source), settings, tasks

    return build
