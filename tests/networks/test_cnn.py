import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("model", ["cnn", "cnn-ml"])
def test_states_and_gradients_equal_conv1d_with_a_masked_maximum(build_network, model):
    network, reader, *_ = build_network(model)
    body, rng = network.body.double(), np.random.default_rng(0)
    for ngram in body.ngrams:
        torch.nn.init.normal_(ngram.bias, std=0.3)
    documents = [rng.integers(1, 20, length) for length in (40, 1, 3, 17)]
    ids = torch.tensor(np.array([np.pad(document, (0, 40 - len(document))) for document in documents]))
    vectors = body.embedding.table(ids).mT
    maps = [F.conv1d(vectors, n.weight.permute(1, 2, 0), n.bias, padding="same") for n in body.ngrams]
    wanted = torch.cat(maps, 1).relu().mT

    states, mask = body(reader.collate(documents))
    if model == "cnn":
        found, wanted = states[:, 0], wanted.masked_fill(ids[..., None] == 0, -math.inf).max(1).values
    else:
        assert torch.equal(mask, ids > 0)
        found, wanted = states[mask], wanted[mask]
    assert [ngram.n for ngram in body.ngrams] == [3, 4, 5]
    torch.testing.assert_close(found, wanted)
    direction, weights = torch.randn_like(wanted), list(body.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(each, weights, direction) for each in (found, wanted)))
