import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import nbhelpers as nb
from nbhelpers.networks import precision
from nbhelpers.storage import folder_digests
from nbhelpers.study.ensemble import Ensemble
from nbhelpers.study.model_folder import save_model

TEXTS = ["left lung " * 80, "right colon, with necrosis", ""]
LOWER = ["int8", "bfloat16"]


@pytest.fixture(scope="module")
def study(make_study, tmp_path_factory):
    return make_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def bert(study):
    return study.train("bert-max-pool").path


@pytest.fixture(autouse=True)
def capable_processor(monkeypatch):
    """Without the instructions torch emulates bfloat16, slowly."""
    monkeypatch.setattr(precision, "HAS_BFLOAT16", True)


def sites(model, texts=TEXTS):
    return model.predict_proba(texts)["site"].to_numpy()


@pytest.mark.parametrize("lower", LOWER)
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("bert-max-pool", {}),
        ("bert-multilabel-attention", {"joint": False}),
        ("cnn", {"word_vectors": "encoder"}),
    ],
)
def test_answers_are_close_but_rounded_and_the_model_says_so(study, name, changes, lower):
    path = study.train(name, **changes).path
    exact, model = nb.load_model(path), nb.load_model(path, precision=lower, device="cpu")
    assert 0 < np.abs(sites(model) - sites(exact)).max() < 0.02
    assert (exact.precision, model.precision) == (None, lower)
    assert [lower in notice for notice in model.notices if notice not in exact.notices] == [True]
    assert model.predict([]).shape == (0, 6)


@pytest.mark.parametrize("lower", LOWER)
def test_explanations_and_saved_weights_stay_exact(bert, lower, tmp_path):
    exact, model = (nb.load_model(bert, precision=each, device="cpu") for each in (None, lower))
    for method in exact.methods:
        ours, plain = (each.explain(TEXTS[1], task="site", method=method) for each in (model, exact))
        assert ours.table.equals(plain.table)
    save_model(model, tmp_path / "saved")
    assert folder_digests(tmp_path / "saved") == folder_digests(bert / "model")


def test_an_ensemble_lowers_the_members_that_can_be(study, bert, tmp_path, capsys):
    members = [nb.load_model(path) for path in (study.train("keywords").path, bert)]
    blend = nb.load_model(study.train("ensemble", members=["keywords", "bert-max-pool"]).path)
    blend.classifier = Ensemble(members, dict.fromkeys(blend.tasks, (0.5, 0.5)))  # val may give one no weight
    save_model(blend, path := tmp_path / "blend")
    capsys.readouterr()
    model = nb.load_model(path, precision="int8", device="cpu")
    found = {member.name: member.precision for member in model.classifier.members}
    assert found == {"keywords": None, "bert-max-pool": "int8"}
    assert (model.precision, capsys.readouterr().out) == ("int8", "")
    assert 0 < np.abs(sites(model) - sites(blend)).max() < 0.02


@pytest.mark.parametrize(
    ("name", "lower", "reason"),
    [
        ("keywords", "int8", "only a BERT-like encoder"),
        ("hisan", "bfloat16", "only a BERT-like encoder"),
        ("bert-max-pool", "int8", "lacks the instructions for int8"),
        ("bert-max-pool", "bfloat16", "lacks the instructions for bfloat16"),
    ],
)
def test_where_it_cannot_be_had_the_model_says_why_and_stays_exact(
    study, monkeypatch, capsys, name, lower, reason
):
    path = study.train(name).path
    monkeypatch.setattr(precision, f"HAS_{lower.upper()}", False)
    model, exact = (nb.load_model(path, precision=each, device="cpu") for each in (lower, None))
    assert reason in capsys.readouterr().out
    assert (model.precision, model.notices) == (None, exact.notices)
    np.testing.assert_array_equal(sites(model), sites(exact))


def test_a_gpu_and_other_layers_are_obstacles(build_network):
    encoder, cpu = build_network("bert-first")[0].encoder, torch.device("cpu")
    assert "device='cpu'" in precision.obstacle("int8", encoder, torch.device("cuda"))
    encoder.config.hidden_act = "relu"
    assert "BERT's own layers" in precision.obstacle("int8", encoder, cpu)
    assert precision.obstacle("bfloat16", encoder, cpu) == ""


def test_a_wrong_name_and_a_missing_engine_are_named(bert, monkeypatch, capsys):
    with pytest.raises(nb.InputError, match="int8"):
        nb.load_model(bert, precision="int4")
    monkeypatch.delitem(sys.modules, "nbhelpers.networks.int8", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert nb.load_model(bert, precision="int8", device="cpu").precision is None
    assert "pip install onnx onnxruntime" in capsys.readouterr().out


def test_telemetry_is_off_before_the_engine_is_imported():
    code = """import os, sys
def stop(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        os._exit(40 + int(os.environ["ORT_DISABLE_TELEMETRY"]))
sys.addaudithook(stop)
import nbhelpers.networks.int8"""
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"ORT_DISABLE_TELEMETRY": "0"})
    assert done.returncode == 41
