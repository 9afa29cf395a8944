import os
import tempfile

import pytest

import convjit
from support import ROOT

for variable in ("CONVJIT_DB", "CONVJIT_RECORD", "CONVJIT_VERBOSE", "CONVJIT_COMMAND"):
    os.environ.pop(variable, None)
os.environ["CONVJIT_CUDA_DRIVER"] = str(ROOT / "build/libconvjit_simulated_cuda.so")  # which ./dev test builds
cache = tempfile.TemporaryDirectory()
os.environ["CONVJIT_CACHE_DIR"] = cache.name


@pytest.fixture(autouse=True)
def _isolation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    convjit.configure()
    convjit.clear_records()
