import numpy as np
import pytest
import torch

from nbhelpers.networks.int8 import Int8Encoder


@pytest.fixture(params=["bert-max-pool", "bert-target-attention"])
def pair(request, build_network):
    """A body whose every weight and bias matters, its engine, and a function from lengths to a batch."""
    network, reader, *_ = build_network(request.param)
    body = network.body.requires_grad_(False)
    for values in body.encoder.parameters():
        values.add_(0.15 * torch.randn_like(values))

    def batch(*lengths):
        return reader.collate([np.random.default_rng(n).integers(5, 90, n) for n in lengths])

    return body, Int8Encoder(body.encoder, first_only=bool(body.pooler)), batch


def test_every_state_is_close_to_the_exact_one(pair):
    body, engine, batch = pair
    exact, rounded = (encode(batch(70, 1, 9, 9)) for encode in (body.encode, engine))
    assert rounded.shape == exact.shape
    assert ((rounded - exact).norm(dim=1) / exact.norm(dim=1)).max() < 0.03


def test_a_report_s_states_do_not_depend_on_its_neighbours(pair):
    _, engine, batch = pair
    alone = engine(batch(5))
    assert torch.equal(engine(batch(70, 9, 5))[-len(alone) :], alone)
