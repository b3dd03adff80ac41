import numpy as np
import pytest
import torch

from nbhelpers.models.catalogue import CATALOGUE
from nbhelpers.models.neural.network import passes, run_network
from nbhelpers.models.neural.readers import to_device

NEURAL = [(name, {}) for name, recipe in CATALOGUE.items() if recipe.family in ("bert", "cnn", "hisan")]
NEURAL += [(name, {"word_vectors": "encoder"}) for name in ("cnn", "hisan-ml")]
every_network = pytest.mark.parametrize(("model", "changes"), NEURAL)


def documents(*lengths):
    dice = np.random.default_rng(0)
    return [dice.integers(5, 90, length) for length in lengths]


@every_network
def test_scores_do_not_depend_on_the_batch(build_network, model, changes):
    network, reader, *_ = build_network(model, **changes)
    batch = documents(3, 140, 0, 62, 1, 63, 600)
    together, alone = (np.hstack(run_network(network, reader, batch, budget)) for budget in (10**6, 1))
    np.testing.assert_allclose(together, alone, atol=1e-5, equal_nan=False)
    assert len(np.unique(together, axis=0)) == len(batch)


@every_network
def test_a_step_stays_on_its_device_and_never_reads_a_value_back(build_network, model, changes):
    """Meta tensors have no values, so whatever would make the host wait for a GPU raises here."""
    network, reader, *_ = build_network(model, dropout=0.1, **changes)
    device = torch.device("meta")
    logits = network.to(device).train()(to_device(reader.collate(documents(70, 3)), device))
    sum(each.sum() for each in logits).backward()
    # A weight without a gradient would also stall training on several processes.
    assert not [name for name, p in network.named_parameters() if p.requires_grad and p.grad is None]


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
