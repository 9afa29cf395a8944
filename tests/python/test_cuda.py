"""On the simulated driver, which takes the host's memory as a device's, and runs a stream when it is waited for."""

import ctypes
import os
import re
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import convjit
from convjit.torch import tensors
from support import Foreign, assert_close, channels_last, in_torch, normal, python

CUDA = 2
X, W = normal(2, 8, 6, 5), normal(4, 8, 3, 3)


class Disguised(Foreign):
    """The same memory, said to be on another kind of device."""

    def __init__(self, array, device):
        super().__init__(array)
        self.device = device

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__()
        find = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = find(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = self.device
        return capsule


@pytest.fixture
def driver():
    return ctypes.CDLL(os.environ["CONVJIT_CUDA_DRIVER"])


def test_tensors_of_any_library_stay_on_the_device():
    y = convjit.conv2d(Disguised(channels_last(X), CUDA), Disguised(W, CUDA))
    assert y.__dlpack_device__() == (CUDA, 0)
    on_host = channels_last(np.empty((2, 4, 4, 3), "f"))
    convjit.compile("reorder input=2x4x4x3", backend="cuda")(y, y=Disguised(on_host, CUDA))
    assert_close(on_host, in_torch("conv2d", X, W))


def test_a_copy_on_the_device_lasts_as_an_input_and_is_refused_as_an_output():
    class Copies:
        def __dlpack__(self):
            return X.copy().__dlpack__()

    kernel, y = convjit.compile("reorder input=2x8x6x5", backend="cuda"), np.zeros_like(X)
    kernel(Disguised(Copies(), CUDA), y=Disguised(y, CUDA))
    assert (y == X).all()
    with pytest.raises(convjit.InvalidError, match="as a copy"):
        kernel(Disguised(X, CUDA), y=Disguised(Copies(), CUDA))


@pytest.mark.parametrize(
    "words", [("-m", "convjit", "info"), ("-c", "import convjit; convjit.compile('pad input=1x1x1', backend='cuda')")]
)
def test_nvrtc_is_found_where_pip_puts_it(words):
    nvrtc = Path(python("-m", "convjit", "info").stdout.split(", ")[-1].strip())
    wheel = Path("nvidia", "cu13" if nvrtc.suffix == ".13" else "cuda_nvrtc")
    shutil.copytree(Path(convjit.__file__).parent, "site/convjit")
    ("site" / wheel).mkdir(parents=True)
    ("site" / wheel / "lib").symlink_to(nvrtc.parent)
    ended = python(*words, env=os.environ | {"PYTHONPATH": "site", "CONVJIT_CACHE_DIR": "cache", "LD_DEBUG": "files"})
    assert ended.returncode == 0
    assert re.search(f"calling init: .*/site/convjit/.*{wheel}/lib/{nvrtc.name}", ended.stderr)


def test_devices_cannot_be_mixed():
    with pytest.raises(convjit.InvalidError, match="on a GPU, and some are not"):
        convjit.conv2d(Disguised(X, CUDA), W)
    with pytest.raises(convjit.InvalidError, match="x is on the CPU, but the kernel runs on GPU 0"):
        convjit.compile("reorder input=2x8x6x5", backend="cuda")(X)


def test_pytorchs_tensors_use_its_current_stream(driver, monkeypatch):
    stream, context = ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == driver.cuStreamCreate(ctypes.byref(stream), 0) == 0
    # A PyTorch without CUDA has no such tensors, so its own pass for them.
    spec = tensors.Torch.spec
    monkeypatch.setattr(tensors.Torch, "spec", lambda self, description: spec(self, description)._replace(device=0))
    monkeypatch.setattr(tensors.Torch, "allocator", lambda _, made: lambda: torch.zeros(made.shape))
    monkeypatch.setattr(torch.cuda, "current_stream", {0: types.SimpleNamespace(cuda_stream=stream.value)}.get)
    x, w = torch.tensor(X), torch.tensor(W)
    results = [convjit.conv2d(x, w) for _ in range(2)]
    assert not any(y.any() for y in results)
    assert driver.cuStreamSynchronize(stream) == driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    for y in results:
        assert_close(y, in_torch("conv2d", X, W))
