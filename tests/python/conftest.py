import os
import tempfile

import pytest
import torch

import convjit
import convjit.torch
from support import ROOT

for variable in ("CONVJIT_DB", "CONVJIT_RECORD", "CONVJIT_VERBOSE", "CONVJIT_COMMAND", "OMP_NUM_THREADS"):
    os.environ.pop(variable, None)
if not os.environ.get("CONVJIT_TEST_GPU"):
    os.environ["CONVJIT_CUDA_DRIVER"] = str(ROOT / "build/libconvjit_simulated_cuda.so")  # which ./dev test builds
cache = tempfile.TemporaryDirectory()
os.environ["CONVJIT_CACHE_DIR"] = cache.name


@pytest.fixture
def fresh_graphs():
    torch.manual_seed(0)
    torch.compiler.reset()
    convjit.torch.report(reset=True)


@pytest.fixture(autouse=True)
def _isolation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    convjit.configure()
    convjit.clear_records()
