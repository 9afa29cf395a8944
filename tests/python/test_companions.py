import numpy as np
import pytest
import torch
from torch.nn import functional

import convjit
from support import assert_close, normal

X = torch.randn(2, 6, 5, 7, generator=torch.Generator().manual_seed(0))
SLOPES = torch.linspace(-1, 1, 12)[::2].reshape(1, 6, 1, 1)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    ("keys", "more", "expected"),
    [
        ("pad pad=1:0x2", [], functional.pad(X, (2, 2, 1, 0))),
        ("lrn size=3 alpha=2", [], functional.local_response_norm(X, 3, alpha=2)),
        ("l2norm axes=1", [], functional.normalize(X)),
        ("prelu", [SLOPES], functional.prelu(X, SLOPES.flatten())),
    ],
)
def test_companions_match_pytorch(keys, more, expected, layout):
    torch.testing.assert_close(convjit.compile(f"{keys} input=2x6x5x7 layout={layout}")(X, *more), expected)


def test_slopes_are_row_major_in_any_layout():
    x, slopes = X.clone().requires_grad_(), X[:1].clone().requires_grad_()
    torch.where(x < 0, slopes * x, x).backward(X)
    dx, dslopes = convjit.compile("prelu input=2x6x5x7 slopes=1x6x5x7 layout=nhwc pass=backward")(X, X, X[:1])
    torch.testing.assert_close((dx, dslopes), (x.grad, slopes.grad))


def test_dropout_takes_numbers():
    kernel = convjit.compile("dropout input=2x6x5x7")
    y = kernel(X, seed=2**64 - 1, keep=0.5)
    assert 150 < y.count_nonzero() < 270
    np.testing.assert_array_equal(kernel(X.numpy(), np.array([2**64 - 1], np.uint64), np.float32(0.5)), y)
    with pytest.raises(convjit.InvalidError, match="seed=-1"):
        kernel(X, -1, 0.5)
    with pytest.raises(convjit.InvalidError, match="probability"):
        kernel(X, 1, 2)


@pytest.mark.parametrize("is_expanded", [False, True])
def test_an_operand_may_be_repeated(is_expanded):
    x, w, gate = normal(2, 8, 5), normal(4, 8, 1), normal(1, 8, 1)
    given = np.broadcast_to(gate, x.shape) if is_expanded else gate
    assert_close(convjit.compile("map input=2x8x5 f=mul(x0,x1)")(x, given), x * gate)
    layer = convjit.compile("conv input=2x8x5 filters=4 kernel=1 prologue=mul(x0,x1)")
    assert_close(layer(x, w, given), w[..., 0] @ (x * gate))
    with pytest.raises(convjit.InvalidError, match=r"x1 has the shape \(3, 8, 5\)"):
        layer(x, w, np.broadcast_to(gate, (3, 8, 5)))


def test_a_map_takes_many_inputs_with_any_strides():
    inputs = [normal(8, 5).T if i % 2 else normal(5, 16)[:, ::2] for i in range(40)]
    calls = ["add(x0,x1)", *(f"add(t{i},x{i + 2})" for i in range(38))]
    assert_close(convjit.compile(f"map input=5x8 f={';'.join(calls)}")(*inputs), sum(inputs))
