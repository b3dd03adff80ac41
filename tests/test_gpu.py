"""What only a GPU can show. `make gpu-check` runs these."""

import numpy as np
import pytest
import torch
from torch.accelerator import current_accelerator

import nbhelpers as nb
from nbhelpers.study.catalogue import BODIES, CATALOGUE

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
NETWORKS = [(name, {}) for name, recipe in CATALOGUE.items() if recipe.family in BODIES]
NETWORKS += [
    ("cnn", {"word_vectors": "encoder"}),
    ("caml", {"label_titles": True}),
    ("bert-first", {"pretrain_epochs": 2}),
    ("bert-max-pool", {"activation_checkpointing": True, "weight_decay": 0.01}),
]


@pytest.fixture(autouse=True)
def on_gpu(on_cpu, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", current_accelerator)


@pytest.mark.parametrize(("model", "changes"), NETWORKS)
def test_it_trains_on_the_gpu_and_answers_and_explains_as_on_the_cpu(tiny_study, reports, model, changes):
    run, texts = tiny_study.train(model, device="cuda", **changes), list(reports()["text"])
    assert np.isfinite(run.history["loss"]).all()
    cpu, half = (nb.load_model(run.path, device=device) for device in ("cpu", "cuda"))
    full = nb.load_model(run.path, device="cuda", precision="float32")
    wanted = cpu.predict_proba(texts)["site"]
    np.testing.assert_allclose(full.predict_proba(texts)["site"], wanted, atol=1e-3)
    np.testing.assert_allclose(half.predict_proba(texts)["site"], wanted, atol=0.05)
    for method in cpu.methods:
        maps = [each.explain(texts[0], task="site", label="lung", method=method) for each in (cpu, full)]
        np.testing.assert_allclose(*(each.table["weight"] for each in maps), atol=0.01)


@pytest.mark.parametrize("model", ["bert-target-attention", "cnn", "hisan"])
def test_it_learns_in_half_precision(make_study, plain_encoder, tmp_path, model):
    study = make_study(tmp_path, encoder=plain_encoder)
    run = study.train(
        model, device="cuda", epochs=20, patience=20, batch_size=4, dropout=0, learning_rate=5e-3
    )
    assert run.history["loss"].iloc[-1] < 0.7 * run.history["loss"].iloc[0]


def test_a_pass_too_large_for_the_card_is_halved(make_study, write_bert, reports, tmp_path, capsys):
    write_bert(tmp_path / "wide", hidden_size=256, intermediate_size=8192, initializer_range=0.02)
    table = reports()
    table["text"] += " tissue" * 5000
    study = make_study(tmp_path / "study", table, encoder=tmp_path / "wide")
    # 100,000 tokens keep over 6 GB in the feed-forward layers, and the process may have 2.
    torch.cuda.set_per_process_memory_fraction(2e9 / torch.cuda.get_device_properties().total_memory)
    try:
        study.train("bert-max-pool", device="cuda", window=510, max_windows=10, tokens_per_pass=2**17)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Out of memory with 131,072 tokens a pass" in capsys.readouterr().out


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_pretrain_and_train_as_one_does(tiny_study, make_study, tmp_path):
    request = {"device": "cuda", "precision": "float32", "dropout": 0, "pretrain_epochs": 2, "epochs": 2}
    one = make_study(tmp_path / "one").train("bert-max-pool", **request)
    two = tiny_study.train("bert-max-pool", processes=2, **request)
    assert two.history["loss"].tolist() == pytest.approx(one.history["loss"].tolist(), rel=1e-2)
