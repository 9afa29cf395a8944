import concurrent.futures
import inspect
import itertools
import sys
import threading
import types

import numpy as np
import pytest
import torch

import convjit
from random_calls import expected_outcome, outcome, random_call
from support import Foreign, assert_close, cases, channels_last, in_torch, normal, python

X, W = normal(2, 4, 9, 8), normal(6, 4, 3, 3)


@pytest.mark.parametrize("seed", cases(210, 2100))
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_results_and_gradients_are_pytorchs(seed):
    dtype, bound = (torch.float64, 1e-12) if seed % 2 else (torch.float32, 2e-5)
    call = random_call(seed, dtype)
    function = getattr(convjit, call.name)
    expected = expected_outcome(call)
    for got, wanted in zip(outcome(function, call), expected, strict=True):
        assert_close(got, wanted, bound if got.is_floating_point() else 0)
    for arrays in (call.tensors, [tensor.numpy() for tensor in call.tensors]):
        got = function(*arrays, **call.keywords)
        y = got[0] if call.keywords.get("return_indices") else got
        assert (type(y), y.dtype) == (type(arrays[0]), arrays[0].dtype)
        assert_close(y, expected[0], bound)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("conv2d", "input weight bias stride padding dilation groups"),
        ("conv_transpose2d", "input weight bias stride padding output_padding groups dilation"),
        ("max_pool2d", "input kernel_size stride padding dilation ceil_mode return_indices"),
        ("avg_pool2d", "input kernel_size stride padding ceil_mode count_include_pad divisor_override"),
        ("lp_pool2d", "input norm_type kernel_size stride ceil_mode"),
        ("adaptive_max_pool2d", "input output_size return_indices"),
    ],
)
def test_parameters_come_in_pytorchs_order(name, parameters):
    assert list(inspect.signature(getattr(convjit, name)).parameters) == parameters.split()


def test_the_result_has_the_layout_of_the_input_and_is_aligned():
    assert convjit.conv2d(X, W).flags.c_contiguous
    y = convjit.conv2d(channels_last(X), W)
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous
    assert y.ctypes.data % 64 == 0


def test_strides_become_layouts_and_views_and_nothing_is_copied(tmp_path, monkeypatch):
    script = """
import numpy as np, convjit
x, w = np.ones((2, 9, 8, 4), "f").transpose(0, 3, 1, 2), np.ones((3, 3, 4, 6), "f").transpose(3, 2, 0, 1)
convjit.conv2d(x, w)
convjit.max_pool2d(np.ones((1, 2, 8, 8), "f")[..., ::2], 2)
"""
    monkeypatch.setenv("CONVJIT_RECORD", "recorded")
    assert python("-c", script).stderr == ""
    recorded = (tmp_path / "recorded").read_text()
    assert "layout=nhwc w.layout=hwio" in recorded
    assert "x.strides=0x64x8x2" in recorded


@pytest.mark.parametrize(
    "x",
    [
        X[:, ::-1, :, ::-1],
        X.astype(">f4"),
        np.broadcast_to(X[:1, :, :1], X.shape),
        np.rec.fromarrays([X, X.astype(np.int8)])["f0"],
        X[:0],
    ],
    ids=["reversed", "big-endian", "read-only", "odd strides", "empty"],
)
def test_awkward_arrays(x):
    assert_close(convjit.conv2d(x, W), in_torch("conv2d", x, W))


def test_libraries_can_be_mixed_and_the_input_decides():
    expected = in_torch("conv2d", X, W)
    for x, w, kind in [
        (X, torch.tensor(W), np.ndarray),
        (torch.tensor(X), W, torch.Tensor),
        (Foreign(X), Foreign(W), np.ndarray),
    ]:
        assert isinstance(convjit.conv2d(x, w), kind)
        assert_close(convjit.conv2d(x, w), expected)


def test_a_library_with_a_namespace_gets_its_own_arrays_back():
    class Standard(Foreign):
        def __array_namespace__(self):
            return types.SimpleNamespace(from_dlpack=Standard)

    assert_close(convjit.conv2d(Standard(X), W).array, in_torch("conv2d", X, W))


def test_a_negated_view_keeps_its_sign():
    x = torch.complex(torch.tensor(X), torch.tensor(X))
    assert_close(convjit.conv2d(x.imag, torch.tensor(W)), in_torch("conv2d", X, W))
    assert_close(convjit.conv2d(x.conj().imag, torch.tensor(W)), in_torch("conv2d", -X, W))


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_repeated_call_is_not_taken_for_one_like_it(convert):
    square = normal(2, 4, 8, 8)
    inputs = [square, square.swapaxes(2, 3), square[:1], square.astype(float), square * 2]
    for x, stride in 2 * list(itertools.product(inputs, [1, 2, (1, 2), [2, 1], np.int64(3)])):
        w = W.astype(x.dtype)
        assert_close(convjit.conv2d(convert(x), convert(w), None, stride), in_torch("conv2d", x, w, None, stride))
    with pytest.raises(convjit.UnsupportedError, match="int32"):
        convjit.conv2d(convert(square.view(np.int32)), convert(W))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: convjit.conv2d(X, W, groups=3), ValueError, "groups=3 does not divide the 4 channels"),
        (
            lambda: convjit.conv2d(X, W[:, :3]),
            convjit.InvalidError,
            r"w has the shape \(6, 3, 3, 3\), but must have \(6, 4,",
        ),
        (lambda: convjit.conv2d(X, W, normal(5)), convjit.InvalidError, "bias has the shape"),
        (lambda: convjit.conv2d(X, W.astype(float)), convjit.InvalidError, "w is float64, but must be float32"),
        (lambda: convjit.conv2d(X[0, 0], W), convjit.InvalidError, "must have 3 or 4 dimensions"),
        (lambda: convjit.conv2d(X, W[0]), convjit.InvalidError, "must have 4 dimensions"),
        (lambda: convjit.conv2d(X, W, stride=0), convjit.InvalidError, "stride=0"),
        (lambda: convjit.conv2d(X, W, stride="1 act=relu"), TypeError, "stride must be an integer"),
        (lambda: convjit.conv2d(X, None), TypeError, "got NoneType"),
        (lambda: convjit.conv2d(X.tolist(), W), TypeError, "got list"),
        (lambda: convjit.max_pool2d(X.astype(int), 2), convjit.UnsupportedError, "int64"),
        (
            lambda: convjit.compile("maxpool input=1x1x2 kernel=2 x.format=csr type=f16"),
            convjit.UnsupportedError,
            "f32",
        ),
        (lambda: convjit.max_pool2d(torch.tensor(X).to_sparse(), 2), convjit.UnsupportedError, "sparse"),
        (lambda: convjit.max_pool2d(torch.empty(1, 1, 4, 4, device="meta"), 2), convjit.UnsupportedError, "meta"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_only_the_gradients_that_are_wanted_are_made():
    bias = torch.zeros(6, requires_grad=True)
    convjit.conv2d(torch.tensor(X), torch.tensor(W), bias).sum().backward()
    assert bias.grad.tolist() == [2 * 7 * 6] * 6


def test_settings_reach_kernels_that_were_cached():
    x, w = normal(1, 32, 24, 24), normal(32, 32, 3, 3)
    x, w = np.round(8 * x) / 8, np.round(8 * w) / 8  # of which only plain sums are exact
    exact = in_torch("conv2d", x, w).numpy()
    assert (convjit.conv2d(x, w) != exact).any()
    convjit.configure(math="strict")
    assert (convjit.conv2d(x, w) == exact).all()
    convjit.configure(isa="z80")
    with pytest.raises(convjit.InvalidError, match="z80"):
        convjit.conv2d(x, w)


def test_other_threads_run_during_a_call():
    convjit.configure(backend="interpreter", threads=1)
    x, w = normal(1, 16, 24, 24), normal(16, 16, 3, 3)
    convjit.conv2d(x, w)
    order, may_start = [], threading.Event()
    other = threading.Thread(target=lambda: (may_start.wait(), order.append("other")))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that only a release lets it in
    try:
        may_start.set()
        for _ in range(5):
            convjit.conv2d(x, w)
        order.append("call")
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert order == ["other", "call"]


def test_many_threads_can_call_at_once():
    inputs = [normal(1, 4, 9, 8 + i % 5) * i for i in range(1, 60)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(lambda x: convjit.conv2d(x, W), inputs), strict=True):
            assert_close(y, in_torch("conv2d", x, W))


def test_derivatives_that_it_lacks_are_errors():
    x, w = torch.ones(1, 1, 4, requires_grad=True), torch.ones(1, 1, 2, requires_grad=True)
    for y in (convjit.conv1d(x, w), convjit.lp_pool1d(x, 2, 2)):
        with pytest.raises(convjit.UnsupportedError, match="second derivatives"):
            torch.autograd.grad(y.sum(), x, create_graph=True)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(convjit.UnsupportedError, match="forward-mode"):
        convjit.avg_pool1d(torch.autograd.forward_ad.make_dual(x.detach(), x.detach()), 2)
