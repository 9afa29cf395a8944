import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import convjit

ROOT = Path(__file__).parents[2]
IS_FULL = bool(os.environ.get("CONVJIT_TEST_FULL"))


def cases(sample, whole):
    return range(whole if IS_FULL else sample)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def assert_close(got, expected, bound=2e-5):
    got, expected = (
        a.detach().cpu().numpy() if isinstance(a, torch.Tensor) else np.asarray(a) for a in (got, expected)
    )
    assert got.shape == expected.shape
    assert np.linalg.norm((got.astype(float) - expected).ravel()) <= bound * np.linalg.norm(expected.ravel())


def compiled(model, **settings):
    return torch.compile(model, backend="convjit", **settings)


@contextlib.contextmanager
def compiled_problems():
    """At its end the list has those of the models that ran, and of the kernels that were not in the cache."""
    problems = []
    convjit.reset_statistics()
    convjit.enable_statistics()
    try:
        yield problems
    finally:
        convjit.enable_statistics(False)
    problems += [kernel.problem for kernel in convjit.statistics().kernels if kernel.cache_misses or kernel.calls]


def in_torch(name, *arguments, **keywords):
    """PyTorch's own function, in float64."""
    tensors = (torch.tensor(a.astype(float).copy()) if isinstance(a, np.ndarray) else a for a in arguments)
    return getattr(torch.nn.functional, name)(*tensors, **keywords)


def python(*words, **settings):
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, check=False, **settings)


class Foreign:
    """A tensor of a library that has DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()
