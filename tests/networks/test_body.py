import pytest
import torch

from nbhelpers.networks.body import Dropout, dropout


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_everywhere_and_scales_the_rest(rate):
    torch.manual_seed(0)
    x = torch.ones(25_001, 4, requires_grad=True)
    y = dropout(x, rate)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    # A column is one quarter of each 64-bit draw, the sign bit's among them.
    assert (y == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.015)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_follows_the_seed_and_takes_any_shape(dtype):
    x = torch.ones(7, 9, dtype=dtype).T
    torch.manual_seed(1)
    first, second = dropout(x, 0.5), dropout(x, 0.5)
    torch.manual_seed(1)
    assert torch.equal(dropout(x, 0.5), first)
    assert not torch.equal(first, second)
    assert (first.shape, first.dtype) == (x.shape, dtype)


def test_dropout_is_off_outside_training():
    x = torch.ones(100)
    assert torch.equal(Dropout(0.5).eval()(x), x)
    assert not Dropout(0.5)(x).all()
