import json

import numpy as np
import pytest
import torch
import transformers

import nbhelpers as nb
from nbhelpers.networks.encoder import load_encoder, load_masked_model
from nbhelpers.networks.train import loop, pretraining

pytestmark = pytest.mark.slow

SHORT = {"pretrain_epochs": 2, "tasks": "side"}


def folder_of(study):
    [folder] = study.path.glob("encoders/*")
    return folder


def weights(study):
    return (folder_of(study) / "model.safetensors").read_bytes()


def test_it_learns_the_reports_and_gives_an_encoder_like_any_other(make_study, plain_encoder, tmp_path):
    tiny_study = make_study(tmp_path, encoder=plain_encoder)
    run = tiny_study.train("bert-first", pretrain_epochs=30, pretrain_learning_rate=0.01)
    losses = json.loads((folder_of(tiny_study) / "pretraining.json").read_text(encoding="utf-8"))["losses"]
    assert np.mean(losses[-3:]) < 0.6 * losses[0]
    before, after = load_encoder(plain_encoder), load_encoder(str(folder_of(tiny_study)))
    assert torch.equal(before.pooler.dense.weight, after.pooler.dense.weight)
    assert not torch.equal(
        before.encoder.layer[0].output.dense.weight, after.encoder.layer[0].output.dense.weight
    )
    by_folder = tiny_study.train("bert-first", encoder=folder_of(tiny_study))
    assert by_folder.probabilities("site").equals(run.probabilities("site"))
    assert not tiny_study.train("bert-first").probabilities("site").equals(run.probabilities("site"))


def test_it_is_made_once_and_again_only_if_damaged(tiny_study, capsys):
    tiny_study.train("bert-first", **SHORT)
    tiny_study.train("bert-max-pool", seed=3, pretrain_epochs=2)
    assert capsys.readouterr().out.count("Pretrained on 20 training documents") == 1
    whole = weights(tiny_study)
    (folder_of(tiny_study) / "model.safetensors").write_bytes(whole[:-4] + b"1234")
    tiny_study.train("bert-last", **SHORT)
    assert weights(tiny_study) == whole


def test_val_and_test_have_no_part_in_it(tiny_study, make_study, reports, tmp_path):
    table = reports()
    table.loc[table["fold"] != "train", "text"] += " liver ulcer"
    other = make_study(tmp_path / "other", table)
    for study in (tiny_study, other):
        study.train("bert-first", **SHORT)
    assert weights(tiny_study) == weights(other)


def test_interrupted_it_goes_on_to_the_same_weights(tiny_study, make_study, tmp_path, monkeypatch, capsys):
    def loss(*given):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return original(*given)

    unbroken, request = make_study(tmp_path / "unbroken"), SHORT | {"pretrain_epochs": 9}
    unbroken.train("bert-first", **request)
    steps = len(json.loads((folder_of(unbroken) / "pretraining.json").read_text(encoding="utf-8"))["losses"])
    original, calls = pretraining._loss, iter(range(99))
    monkeypatch.setattr(pretraining, "_loss", loss)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        tiny_study.train("bert-first", **request)
    tiny_study.train("bert-first", **request)
    assert next(calls) == steps + 1
    assert weights(tiny_study) == weights(unbroken)
    shown = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Pretraining:")]
    assert shown == [f"Pretraining: step {step} of {steps}" for step in range(1, steps + 1)]


def test_the_loss_is_the_librarys_with_the_published_head(tmp_path, write_bert):
    theirs = write_bert(tmp_path, kind=transformers.BertForMaskedLM)
    ids = torch.randint(5, 90, (3, 9))
    batch = {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "labels": ids.where(ids % 3 == 0, -100),
    }
    ours = load_masked_model(str(tmp_path), 0, 0)
    torch.testing.assert_close(pretraining._loss(ours, batch) / (ids % 3 == 0).sum(), theirs(**batch).loss)
    assert ours.get_output_embeddings().weight is ours.get_input_embeddings().weight


def test_two_processes_share_each_step_and_lose_what_one_does(tiny_study, make_study, tmp_path, capsys):
    request = SHORT | {"pretrain_epochs": 9, "dropout": 0, "precision": "float32", "device": "cpu"}
    alone = make_study(tmp_path / "alone")
    alone.train("bert-first", **request)
    tiny_study.train("bert-first", processes=2, tokens_per_pass=500, **request)
    one, two = (
        json.loads((folder_of(s) / "pretraining.json").read_text(encoding="utf-8"))
        for s in (alone, tiny_study)
    )
    assert len(one["losses"]) > 2 and two["losses"] == pytest.approx(one["losses"], abs=2e-4)
    assert capsys.readouterr().out.count("Pretrained on") == 2


def test_divergence_names_the_setting_and_leaves_no_folder(tiny_study):
    with pytest.raises(nb.InputError, match="pretrain_learning_rate"):
        tiny_study.train("bert-first", pretrain_epochs=9, pretrain_learning_rate=1e30)
    assert not list(tiny_study.path.glob("encoders/*"))


def test_float16_steps_on_a_process_that_has_no_window(tiny_study, monkeypatch):
    def nothing(model, *_):
        """What `sum_gradients` leaves on such a process."""
        for each in model.parameters():
            each.grad = torch.ones_like(each)
        return 0.0

    monkeypatch.setattr(pretraining, "half_precision", lambda *_: torch.float16)
    monkeypatch.setattr(pretraining, "_accumulate_gradient", nothing)
    tiny_study.train("bert-first", **SHORT)
    assert json.loads((folder_of(tiny_study) / "pretraining.json").read_bytes())["losses"] == [0]
