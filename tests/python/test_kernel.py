import ctypes
import pickle

import numpy as np
import pytest
import torch

import convjit
from support import Foreign, assert_close, channels_last, in_torch, normal

X, W, BIAS = normal(2, 12, 9, 8), normal(6, 12, 3, 3), normal(6)
CONV = "conv input=2x12x9x8 filters=6 kernel=3 pad=1"
Y = in_torch("conv2d", X, W, padding=1).numpy()


def test_it_describes_itself_and_can_be_pickled():
    kernel = pickle.loads(pickle.dumps(convjit.compile(f"{CONV} bias=1 stride=1", "isa=avx2", threads=1)))
    assert (kernel.problem, kernel.origin) == (f"{CONV} bias=1", "model")
    assert kernel.schedule.endswith("tasks=1")
    assert [argument.name for argument in kernel.arguments] == ["x", "w", "bias", "y"]
    assert kernel.arguments[-1] == ("y", "output", "float32", (2, 6, 9, 8))


@pytest.mark.parametrize("convert", [np.asarray, channels_last, torch.tensor, Foreign])
def test_inputs_may_have_any_strides_and_library(convert):
    kernel = convjit.compile(f"{CONV} bias=1 residual=1 act=relu layout=nhwc")
    y = np.from_dlpack(kernel(convert(X), W, residual=Y.astype("f"), bias=BIAS))
    assert_close(y, np.maximum(2 * Y + BIAS[:, None, None], 0))
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous


def test_an_output_may_be_a_view_and_accumulate():
    whole = np.ones((2, 10, 9, 8), "f")
    part = whole[:, 2:8]
    assert convjit.compile(f"{CONV} accumulate=2")(X, W, y=part) is part
    assert_close(part, Y + 2)
    assert (np.delete(whole, range(2, 8), axis=1) == 1).all()


class Copying(Foreign):
    def __dlpack__(self, **keywords):
        return self.array.copy().__dlpack__(**keywords)


class CopyingOpenly(Foreign):
    """Each export is the same memory, which is flagged as a copy."""

    def __dlpack__(self, **keywords):
        capsule = self.array.__dlpack__(max_version=(1, 0))
        find = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = find(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        ctypes.c_uint64.from_address(tensor + 24).value |= 2
        return capsule


@pytest.mark.parametrize("kind", [Copying, CopyingOpenly])
@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_an_output_that_is_exported_as_a_copy_is_refused(kind, convert):
    kernel, x, y = convjit.compile("reorder input=1x2x3"), normal(1, 2, 3), np.zeros((1, 2, 3), "f")
    with pytest.raises(convjit.InvalidError, match="as a copy"):
        kernel(convert(x), y=kind(y))
    kernel(kind(x), y=Foreign(y))
    assert (y == x).all()


def test_writing_a_tensor_tells_autograd():
    y = torch.zeros(Y.shape)
    convjit.compile(CONV)(X, W, y=y)
    convjit.compile(CONV)(torch.tensor(X), W, y=y)
    assert y._version > 0


def test_a_packed_filter_needs_its_source_no_more():
    kernel, w = convjit.compile(f"{CONV} w.constant=1"), W.copy()
    assert_close(kernel(X, w), Y)
    packed = kernel.prepare(w)
    w[:] = 0
    assert_close(kernel(X, packed), Y)
    assert_close(kernel(torch.tensor(X), w=packed), Y)
    with pytest.raises(convjit.InvalidError, match="was not packed for"):
        convjit.compile("conv input=2x12x9x8 filters=6 kernel=1 w.constant=1")(X, packed)


def test_a_blocked_layout_has_a_dimension_for_its_block():
    blocked = convjit.compile("reorder input=2x12x9x8 y.layout=nchw8c")(X)
    assert blocked.shape == (2, 2, 9, 8, 8)
    assert (blocked[:, 1, :, :, 3] == X[:, 11]).all()
    assert_close(convjit.compile(CONV)(blocked, W), Y)


@pytest.mark.parametrize("indices", ["flat", "compact"])
def test_indices_pass_between_the_passes(indices):
    problem = f"maxpool input=2x12x9x8 kernel=1x2 layout=nhwc indices={indices}"
    y, saved = convjit.compile(problem)(X)
    dx = convjit.compile(f"{problem} pass=backward")(y, saved)
    assert (dx == np.where(y.repeat(2, -1) == X, X, 0)).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda k: k(X), TypeError, "needs w"),
        (lambda k: k(X, W, Y), TypeError, "outputs by name"),
        (lambda k: k(X, W, x=X), TypeError, "x is given twice"),
        (lambda k: k(X, W, bias=BIAS), TypeError, "bias is not an argument"),
        (lambda k: k(X[:1], W), convjit.InvalidError, "x has the shape"),
        (lambda k: k(X, W, y=np.broadcast_to(np.float32(0), Y.shape)), convjit.InvalidError, "read-only"),
        (lambda k: k(X, W, y=np.empty(Y.shape, "f")[::-1]), convjit.InvalidError, "negative"),
        (lambda k: k(X, W, y=torch.zeros(1).expand(Y.shape)), convjit.InvalidError, "overlap"),
        (lambda k: k(torch.tensor(X, requires_grad=True), W), convjit.InvalidError, "requires a gradient"),
        (lambda k: k.prepare(W), convjit.InvalidError, "w.constant=1"),
        (lambda _: convjit.compile(f"{CONV} accumulate=1")(X, W), TypeError, "needs y"),
        (lambda _: convjit.compile(f"{CONV} paad=1"), convjit.InvalidError, "paad"),
        (lambda _: convjit.compile(f"{CONV}\0"), convjit.InvalidError, "null character"),
        (lambda _: convjit.compile(CONV, threads="1 isa=avx2"), convjit.InvalidError, "more than one key"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(convjit.compile(CONV))


def test_a_packed_filter_can_be_pickled():
    x = np.ones((1, 1, 4), np.float32)
    kernel = convjit.compile("conv input=1x1x4 filters=1 kernel=4 w.constant=1")
    copies = [pickle.loads(pickle.dumps(kernel.prepare(x))) for _ in range(8)]
    assert [kernel(x, packed) for packed in copies] == [4] * 8
