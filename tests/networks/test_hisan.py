import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from nbhelpers.layers import HisanLevel


def test_a_level_equals_the_paper_s_equations():
    torch.manual_seed(0)
    level, table = HisanLevel(5, 6, 2), torch.randn(9, 5)
    index = torch.tensor([[3, 1, 8, 3], [2, 7, 0, 0], [4, 0, 0, 0]])
    layers, hidden = (level.query, level.key, level.value), torch.where(index > 0, 0, -torch.inf)[:, None]
    Q, K, V = (F.elu(layer(table[index])).view(3, 4, 2, 3).transpose(1, 2) for layer in layers)
    A = (Q @ K.mT / 3**0.5 + hidden[:, None]).softmax(-1)
    a = ((A @ V * level.target[:, None]).sum(-1) / 3**0.5 + hidden).softmax(-1)[:, :, None]
    torch.testing.assert_close(level.self_attention(table, index), (A, V))
    torch.testing.assert_close(level(table, index), ((a @ A @ V).flatten(1), (a @ A).mean((1, 2))))


@pytest.mark.parametrize("training", [False, True])
def test_logits_equal_fresco_given_equal_weights(build_network, training):
    mthisan = pytest.importorskip("fresco.models.mthisan", reason="make test installs it")
    # A rate that drops nothing still takes training's way through the layers.
    network, reader, _, tasks = build_network("hisan", dropout=1e-12)
    body = network.train(training).body
    table = body.embedding.table.weight
    classes = {task.name: len(task.labels) for task in tasks}
    theirs = mthisan.MTHiSAN(table.detach().numpy().copy(), classes, 10, 5, 8, 2).eval()
    with torch.no_grad():
        for name, values in network.named_parameters():
            values.add_(torch.randn_like(values) * name.endswith("bias"))
        theirs.embedding.weight.copy_(table)
        for name, level in [("word", body.word_level), ("line", body.line_level)]:
            for letter, layer in zip("qkv", [level.query, level.key, level.value], strict=True):
                getattr(theirs, f"{name}_{letter}").load_state_dict(layer.state_dict())
            getattr(theirs, f"{name}_target").weight.copy_(level.target.view(-1, 1))
        for name, head in zip(classes, network.heads, strict=True):
            theirs.classify_layers[name].load_state_dict(head.state_dict())

    rng = np.random.default_rng(0)
    documents = [rng.integers(1, len(table), length) for length in (47, 1, 10, 11, 30)]
    padded = torch.tensor(np.array([np.pad(document, (0, 50 - len(document))) for document in documents]))
    torch.testing.assert_close(network(reader.collate(documents)), list(theirs(padded).values()))


@pytest.mark.parametrize("model", ["hisan", "hisan-ml"])
@settings(derandomize=True, max_examples=10, deadline=None)
@given(seed=st.integers(0, 1000))
def test_order_within_a_line_or_of_lines_changes_nothing(build_network, model, seed):
    network, reader, *_ = build_network(model)
    rng = np.random.default_rng(seed)
    lines = rng.integers(1, 90, (4, 10))
    versions = [lines, rng.permuted(lines, axis=1), rng.permutation(lines), lines.T]
    plain, words_moved, lines_moved, regrouped = network(reader.collate([v.ravel() for v in versions]))[0]
    torch.testing.assert_close(words_moved, plain)
    torch.testing.assert_close(lines_moved, plain)
    assert not torch.allclose(regrouped, plain, atol=1e-5)
