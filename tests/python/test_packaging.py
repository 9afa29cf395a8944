import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import convjit
from onnx_graphs import inverted_residual
from support import IS_FULL, ROOT, python

USE = """
import importlib.metadata, sys, numpy, convjit
assert convjit.conv1d(numpy.ones((1, 2, 5)), numpy.ones((1, 2, 3))).tolist() == [[[6, 6, 6]]]
assert convjit.tune("reorder input=1x8x64", 1).outcomes[0].record
assert not {"torch", "onnx", "distributed"} & set(sys.modules)
assert importlib.metadata.version("convjit") == convjit.__version__
assert all(need.startswith("numpy") or "extra ==" in need for need in importlib.metadata.requires("convjit"))
loaded = {line.split()[-1] for line in open("/proc/self/maps") if "libconvjit.so" in line or "libfmt" in line}
assert loaded and all(path.startswith(convjit.__path__[0]) for path in loaded), loaded
"""

THREE_ROUTES = """
import numpy as np, convjit.onnxruntime
x = np.random.default_rng(0).standard_normal((1, 16, 40, 40), np.float32)
expected = onnxruntime.InferenceSession("net.onnx").run(None, {"x": x})[0]
assert np.allclose(convjit.Model("net.onnx", threads=2)(x), expected, atol=1e-3)

convjit.onnxruntime.add_provider(options := onnxruntime.SessionOptions())
assert np.allclose(onnxruntime.InferenceSession("net.onnx", options).run(None, {"x": x})[0], expected, atol=1e-3)
assert convjit.onnxruntime.calls() == 1

convjit.enable_statistics()
layers, x = torch.nn.Sequential(torch.nn.Conv2d(16, 64, 3), torch.nn.ReLU()).eval(), torch.from_numpy(x)
with torch.no_grad():
    assert torch.allclose(torch.compile(layers, backend="convjit")(x), layers(x), atol=1e-4)
assert convjit.statistics().kernels
assert len({line.split()[-1] for line in open("/proc/self/maps") if "/libgomp" in line or "/libomp" in line}) == 1
"""
builds_again = pytest.mark.skipif(not IS_FULL, reason="it builds the library again")


def run(*words):
    ended = subprocess.run(words, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def check(interpreter):
    run(interpreter, "-c", USE)
    assert run(Path(interpreter).with_name("convjit"), "--version").strip() == convjit.__version__


def test_the_installed_package_stands_alone():
    check(sys.executable)
    assert Path(convjit.__file__).with_name("py.typed").exists()


def test_it_shares_pytorchs_openmp_even_if_it_comes_first():
    maps = python("-c", "import convjit, torch; print(open('/proc/self/maps').read())").stdout
    assert len({line.split()[-1] for line in maps.splitlines() if "/libgomp" in line or "/libomp" in line}) == 1


@builds_again
@pytest.mark.parametrize("way", ["folder", "git"])
def test_pip_builds_it_in_a_clean_environment(way, tmp_path, monkeypatch):
    monkeypatch.setenv("SKBUILD_CMAKE_BUILD_TYPE", "None")  # optimizing takes half the time
    monkeypatch.delenv("ONNXRUNTIME_HOME", raising=False)
    if way == "git":
        monkeypatch.setenv("SKBUILD_CMAKE_DEFINE", "CONVJIT_DOWNLOAD=all")
    run(sys.executable, "-m", "venv", "clean")
    run("clean/bin/pip", "install", f"git+file://{ROOT}" if way == "git" else ROOT)
    check(tmp_path / "clean/bin/python")
    assert list(tmp_path.glob("clean/lib/*/site-packages/convjit/lib/libconvjit_onnxruntime.so"))


@builds_again
@pytest.mark.skipif(not shutil.which("micromamba"), reason="the packages' compiler comes from conda-forge")
def test_the_packages_need_no_compiler(tmp_path, monkeypatch):
    run(ROOT / "dev", "package", "made")
    (wheel,), (deb,), (tarball,) = (list(tmp_path.glob(f"made/{kind}")) for kind in ("*.whl", "*.deb", "*Linux*.gz"))
    assert "-cp312-abi3-manylinux_2_28_" in wheel.name
    assert "/libconvjit_onnxruntime.so" in run("dpkg-deb", "--contents", deb)
    run("tar", "xf", tarball, "--strip-components=1")
    assert "passed" in run("bin/convjit", "run", "reorder", "input=1x2x3", "--check")
    assert "PATH" not in run("readelf", "--dynamic", "bin/convjit", "lib/libconvjit.so")

    run(sys.executable, "-m", "venv", "clean")
    monkeypatch.setenv("PATH", str(tmp_path / "clean/bin"))
    run("pip", "install", "--no-compile", "--only-binary=:all:", f"{wheel}[torch,onnxruntime]")
    check(tmp_path / "clean/bin/python")
    Path("net.onnx").write_bytes(inverted_residual(40))
    for order in itertools.permutations(("convjit", "onnxruntime", "torch")):
        run("python", "-c", f"import {', '.join(order)}\n{THREE_ROUTES}")
    # A host in another language gets all that it needs from the package.
    (provider,) = tmp_path.glob("clean/lib/*/site-packages/convjit/lib/libconvjit_onnxruntime.so")
    maps = run("python", "-c", f"import ctypes; ctypes.CDLL('{provider}'); print(open('/proc/self/maps').read())")
    assert str(provider.with_name("libgomp.so.1")) in maps
    assert "libstdc++" not in maps
