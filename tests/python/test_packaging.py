import subprocess
import sys
from pathlib import Path

import pytest

import convjit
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


@pytest.mark.skipif(not IS_FULL, reason="each builds the library again")
@pytest.mark.parametrize("way", ["folder", "wheel", "git"])
def test_pip_installs_it_in_a_clean_environment(way, tmp_path, monkeypatch):
    if way != "wheel":  # optimizing takes half the time, and once is enough
        monkeypatch.setenv("SKBUILD_CMAKE_BUILD_TYPE", "None")
    run(sys.executable, "-m", "venv", "clean")
    source = f"git+file://{ROOT}" if way == "git" else ROOT
    if way == "wheel":
        run("clean/bin/pip", "wheel", "--no-deps", ROOT)
        (source,) = tmp_path.glob("*.whl")
    run("clean/bin/pip", "install", source)
    check(tmp_path / "clean/bin/python")
