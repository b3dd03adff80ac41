from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nbhelpers.model.classifier import Question
from nbhelpers.networks.attribution import token_weights
from nbhelpers.networks.model import NeuralModel
from nbhelpers.networks.network import pass_budget, passes, run_network
from nbhelpers.networks.train.batches import Examples
from nbhelpers.networks.train.loop import accumulate_gradient
from nbhelpers.study.catalogue import CATALOGUE

aten = torch.ops.aten
NEURAL = [(name, {}) for name, recipe in CATALOGUE.items() if recipe.family in ("bert", "cnn", "hisan")]
NEURAL += [(name, {"word_vectors": "encoder"}) for name in ("cnn", "hisan-ml")]
every_network = pytest.mark.parametrize(("model", "changes"), NEURAL)


def documents(*lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(5, 90, length) for length in lengths]


@every_network
def test_scores_do_not_depend_on_the_batch(build_network, model, changes):
    network, reader, *_ = build_network(model, **changes)
    batch = documents(3, 140, 0, 62, 1, 63, 600)
    together, alone = (np.hstack(run_network(network, reader, batch, budget)) for budget in (10**6, 1))
    np.testing.assert_allclose(together, alone, atol=1e-5, equal_nan=False)
    assert len(np.unique(together, axis=0)) == len(batch)


class OneDevice(TorchDispatchMode):
    """Refuses operands on two devices, as a GPU does. Meta tensors alone let several operations through.

    They have no values, so what the host reads of one is made up, and counted in `reads`.
    """

    reads = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation is aten._local_scalar_dense.default and args[0].is_meta:
            self.reads += 1
            return True if args[0].dtype == torch.bool else 0
        if operation is aten._to_copy.default and args[0].is_meta and str(kwargs.get("device")) == "cpu":
            self.reads += 1
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each) and each.ndim]
        if operation is not aten.copy_.default and len({each.device for each in tensors}) > 1:
            raise RuntimeError(f"{operation} got tensors on two devices")
        return operation(*args, **kwargs)


def test_the_check_of_devices_catches_what_meta_tensors_let_through():
    with OneDevice(), pytest.raises(RuntimeError, match="two devices"):
        torch.nn.functional.embedding(torch.tensor([1]), torch.ones(3, 2, device="meta"))


@every_network
def test_training_prediction_and_explanation_stay_on_their_device(build_network, model, changes):
    network, reader, settings, tasks = build_network(model, dropout=0.1, **changes)
    texts, scaler = documents(70, 3), torch.GradScaler("cpu", enabled=False)
    examples = Examples(texts, tasks, [["lung", None], [["Q1"], []]])
    network.to("meta").train()
    with OneDevice() as check:
        accumulate_gradient(network, reader, examples, [0, 1], scaler, 8192)
        assert check.reads == 0  # each would make the host wait for a GPU
        assert not [name for name, p in network.named_parameters() if p.requires_grad and p.grad is None]
        assert [each.shape for each in run_network(network, reader, texts, 8192)] == [(2, 5), (2, 5)]
        for method in NeuralModel(settings, reader, [network]).methods:
            assert token_weights(network, reader, texts[0], Question(tasks[0], None, method, None))[
                0
            ].shape == (5,)


@every_network
def test_half_precision_stays_close(build_network, model, changes):
    network, reader, *_ = build_network(model, **changes)
    batch = reader.collate(documents(70, 3))
    with torch.autocast("cpu", torch.bfloat16):
        half = torch.cat(network.train()(batch), 1).float()
    half.sum().backward()
    torch.testing.assert_close(half, torch.cat(network(batch), 1), atol=0.1, rtol=0.05)
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.requires_grad)


def test_passes_keep_to_the_budget_beside_a_huge_document(build_network):
    _, reader, *_ = build_network("bert-max-pool", window=510, max_windows=10)
    batch = documents(60_000, *range(100, 2100, 100))
    groups = passes(reader, batch, range(21), 6000)
    assert sorted(row for group in groups for row in group) == list(range(21))
    assert all(reader.collate([batch[row] for row in group]).piece_index.numel() <= 6000 for group in groups)
    assert len(groups) < 10


@pytest.mark.parametrize("model", ["bert-max-pool", "bert-first-last", "plm-icd"])
def test_on_a_gpu_the_budget_counts_the_padding_of_windows(build_network, model):
    _, reader, *_ = build_network(model, overlap=7)
    batch = documents(*np.random.default_rng(0).integers(0, 200, 80))
    for group in passes(reader, batch, range(80), 700, on_gpu=True):
        lengths = reader.collate([batch[row] for row in group]).lengths
        assert len(lengths) * max(lengths) <= 700


def test_the_pass_fits_the_card(build_network, monkeypatch):
    network = build_network("bert-max-pool")[0]
    network.body.width, network.body.depth = 768, 12

    def tokens(gib):
        card = SimpleNamespace(total_memory=gib * 2**30)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
        return pass_budget(network, torch.device("cuda")).tokens

    assert 512 < tokens(4) < tokens(8) < tokens(16) < tokens(80) == 32768
