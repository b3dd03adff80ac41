"""The choice of device, on made-up machines."""

import subprocess
from types import SimpleNamespace

import pytest
import torch

import nbhelpers as nb
from nbhelpers.networks import device
from nbhelpers.networks.train import machine
from nbhelpers.settings import NeuralSettings

INSTALL = r"pip install torch==[\d.]+\+cu126 --index-url"


@pytest.fixture
def unseen_gpu(monkeypatch, on_cpu):
    """The driver lists a card, and torch finds none. What `nvidia-smi` prints can be changed."""
    listing = SimpleNamespace(stdout="GPU 0: Tesla T4 (UUID: GPU-0)\n")
    commands = SimpleNamespace(run=lambda *_, **__: listing, TimeoutExpired=subprocess.TimeoutExpired)
    monkeypatch.setattr(device, "subprocess", commands)
    monkeypatch.setattr(device, "gpu_fault", device.gpu_fault.__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return listing


def test_a_gpu_that_torch_cannot_use_stops_training_but_not_prediction(tiny_study, unseen_gpu):
    with pytest.raises(nb.InputError, match=f"cannot use.*{INSTALL}"):
        tiny_study.train("cnn")
    run = tiny_study.train("cnn", device="cpu")
    assert len(nb.load_model(run.path).predict("lung")) == 1
    with pytest.raises(nb.InputError, match=INSTALL):
        nb.load_model(run.path, device="cuda").predict("lung")


@pytest.mark.parametrize("hidden", ["", "-1"])
def test_a_hidden_gpu_is_no_fault(unseen_gpu, monkeypatch, hidden):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
    assert device.choose_device(NeuralSettings(), training=True).type == "cpu"


def test_without_a_gpu_only_asking_for_one_is_refused(unseen_gpu):
    unseen_gpu.stdout = "No devices found.\n"
    assert device.choose_device(NeuralSettings(), training=True).type == "cpu"
    with pytest.raises(nb.InputError, match="sees no NVIDIA GPU"):
        device.choose_device(NeuralSettings(device="cuda"))


def test_a_card_without_kernels_is_named(unseen_gpu, monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    for name, value in {"is_available": True, "device_count": 1, "get_device_name": "Tesla V100"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(nb.InputError, match=f"no kernels for this Tesla V100.*{INSTALL}"):
        device.choose_device(NeuralSettings(), training=True)


def test_a_gpu_is_logged_once_and_does_without_cudnn_attention(monkeypatch, capsys):
    monkeypatch.setattr(device, "gpu_fault", lambda: "")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a made-up card")
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert {machine.init_device(NeuralSettings(device=name)).type for name in ("auto", "cuda")} == {"cuda"}
    assert capsys.readouterr().out == "Networks train on a made-up card.\n"
    assert not torch.backends.cuda.cudnn_sdp_enabled()
