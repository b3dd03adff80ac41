import pytest
import torch
from torch.nn import functional as F

from nbhelpers.models.neural import cpu


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_everywhere_and_scales_the_rest(rate):
    torch.manual_seed(0)
    x = torch.ones(25_001, 4, requires_grad=True)
    y = cpu.dropout(x, rate)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    # A column is one quarter of each 64-bit draw, the sign bit's among them.
    assert (y == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.015)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_follows_the_seed_and_takes_any_shape(dtype):
    x = torch.ones(7, 9, dtype=dtype).T
    torch.manual_seed(1)
    first, second = cpu.dropout(x, 0.5), cpu.dropout(x, 0.5)
    torch.manual_seed(1)
    assert torch.equal(cpu.dropout(x, 0.5), first)
    assert not torch.equal(first, second)
    assert (first.shape, first.dtype) == (x.shape, dtype)


def test_dropout_is_off_outside_training():
    x = torch.ones(100)
    assert torch.equal(cpu.Dropout(0.5).eval()(x), x)
    assert not cpu.Dropout(0.5)(x).all()


@pytest.mark.parametrize("onednn", [False, torch.backends.mkldnn.is_available()])
@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5)])
def test_linear_equals_the_stock_one(monkeypatch, onednn, shape):
    monkeypatch.setattr(cpu, "_ONEDNN_IS_FASTER", onednn)
    torch.manual_seed(0)
    x, weight = torch.randn(*shape, 12)[..., ::2], torch.randn(6, 4).T.requires_grad_()  # neither contiguous
    for bias in (None, torch.randn(4)):
        with torch.no_grad():
            torch.testing.assert_close(cpu.linear(x, weight, bias), F.linear(x, weight, bias))
    gradients = [torch.autograd.grad(linear(x, weight).sum(), weight) for linear in (cpu.linear, F.linear)]
    torch.testing.assert_close(*gradients)
