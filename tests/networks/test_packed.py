import numpy as np
import pytest
import torch

from nbhelpers.networks import packed
from nbhelpers.networks.encoder import load_encoder


@pytest.mark.parametrize("dropout", [0, 1e-12])  # the second drops nothing, but avoids the fused kernel
@pytest.mark.parametrize("first_only", [False, True])
def test_states_and_gradients_equal_the_stock_pass(tiny_encoder, first_only, dropout):
    bert = load_encoder(tiny_encoder, attention_dropout=dropout).train()
    bert.pooler = None
    lengths = [9, 9, 5, 3]
    ids = torch.randint(1, 90, (sum(lengths),), generator=torch.Generator().manual_seed(0))
    stock = [bert(window[None]).last_hidden_state[0] for window in ids.split(lengths)]
    wanted = torch.cat([states[:1] if first_only else states for states in stock])
    found = packed.packed_forward(bert, ids, lengths, first_only=first_only)
    torch.testing.assert_close(found, wanted)
    direction, weights = torch.randn_like(wanted), list(bert.parameters())
    gradients = [torch.autograd.grad(each, weights, direction) for each in (found, wanted)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("model", ["bert-max-pool", "bert-target-attention"])
def test_the_padded_pass_that_a_gpu_takes_gives_the_same_logits(build_network, model, attention):
    network, reader, *_ = build_network(model)
    rng = np.random.default_rng(0)
    batch = reader.collate([rng.integers(5, 90, length) for length in (130, 1, 62)])
    assert not network.body.stock
    wanted = network(batch)
    network.body.stock = True
    network.encoder.set_attn_implementation(attention)
    torch.testing.assert_close(network(batch), wanted)
