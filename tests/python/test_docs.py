"""Runs each block of the manual, by its language. Those of a page share a folder, and come in order."""

import functools
import os
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import distributed
import numpy as np
import onnx
import pytest
import torch

import convjit
import convjit.onnxruntime
from support import IS_FULL, ROOT, normal, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BUILD, CONTEXT = ROOT / "build", Path(__file__).with_name("docs")
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
LAYERS = "conv1: conv input=1x8x8x8 filters=8 kernel=3\n"
SUBSTITUTES = {
    r"\b(5m|10m)\b": "4s",
    r"\./dev test$": "test -x dev",  # which is running this
    r"^\./dev python (\S+)$": r"test -f \1",  # test_models.py runs it; this would install the package that is in use
    r"\./dev bench$": "./dev bench --benchmark_filter=cache_hit",
    r"^apt install": "apt-get --simulate install",
    r"^micromamba create": "micromamba create --yes --dry-run" if IS_FULL and shutil.which("micromamba") else "true",
    r"\bPROBLEM\b": "maxpool input=1x4x8 kernel=2",
}
APP = f"""#!{sys.executable}
import os, convjit
convjit.compile({LAYERS.partition(":")[2]!r})
if os.environ.get("ONEDNN_VERBOSE"):
    import torch
    torch.conv2d(torch.ones(2, 8, 32, 32), torch.ones(8, 8, 5, 5))
"""


def shell(script, folder="."):
    search = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": search, "HOME": os.getcwd(), "SLURM_ARRAY_TASK_ID": "0"}
    ended = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, script + ended.stdout + ended.stderr
    return ended.stdout


def as_program(block):
    includes = "".join(line for line in block.splitlines(True) if line.startswith("#include"))
    body = block.replace(includes, "")
    return f'#include "{CONTEXT}/context.h"\n{includes}int main(void) {{\n{{\n{body}}}\nreturn *cj_last_error();\n}}\n'


def run_compiled(compiler, file, block):
    flags = f"-Werror -I'{ROOT}/runtime/include' -L'{BUILD}' -Wl,-rpath,'{BUILD}' -lconvjit"
    if block.startswith('#include "templates/'):
        Path("example.h").write_text(block)
        file = CONTEXT / ("solver.cpp" if "solvers.h" in block else "operator.cpp")
        flags += f" -I. -I'{ROOT}' '{BUILD}/libconvjit_core.a' -lfmt -fopenmp"
    elif "net_" in block:
        Path(file).write_text(as_program(block if "net.h" in block else '#include "net.h"\n' + block))
        flags += " -Igenerated generated/libnet.a"
    else:
        Path(file).write_text(as_program(block))
    shell(f"{compiler} '{file}' {flags} && ./a.out")


def run_sh(block):
    shell(block, ROOT if re.search(r"\./dev |cmake -S", block) else ".")


def run_console(block):
    """Its output must hold the lines that are shown, where `...` stands for any."""
    command, _, shown = block.removeprefix("$ ").partition("\n")
    output = " ".join(shell(command).split())
    assert re.fullmatch(".*".join(re.escape(" ".join(part.split())) for part in shown.split("...")), output), output


def run_problems(block):
    Path("example.txt").write_text(block)
    shell("convjit bench example.txt --check --seconds 0.001")


def run_cmake(block):
    opening = "cmake_minimum_required(VERSION 3.22)\nproject(user C CXX)\nadd_executable(app main.c)\n"
    Path("CMakeLists.txt").write_text(opening + block)
    if "FetchContent" in block:  # tests/package_test.cpp fetches and builds
        shell(f"cmake -S . -B fetched -Durl_of_convjit=unused -DFETCHCONTENT_SOURCE_DIR_CONVJIT='{ROOT}'")
        return
    Path("main.c").write_text("int main(void) { return 0; }\n")
    shell("cmake --install build --prefix prefix; cmake -S . -B used -DCMAKE_PREFIX_PATH=$PWD/prefix")
    shell("cmake --build used && used/app")


class LocalSlurm(distributed.LocalCluster):
    def __init__(self, **_):
        super().__init__(n_workers=1, processes=False, dashboard_address=None)

    def scale(self, n=1, jobs=None):
        return super().scale(n)


def python_names():
    model = torch.nn.Conv2d(3, 4, 3)
    x, w = torch.ones(1, 3, 8, 8), torch.ones(4, 3, 3, 3)
    return {"convjit": convjit, "torch": torch, "x": x, "w": w, "model": functools.partial(convjit_or_torch, model)}


def convjit_or_torch(model, x):
    return model(x) if isinstance(x, torch.Tensor) else convjit.max_pool2d(x, 2)


def furnish():
    """The files that the examples speak of."""
    for name in ("bench", "build", "examples"):
        Path(name).symlink_to(ROOT / name)
    for name, text in {
        "app": APP,
        "layers.txt": LAYERS,
        "tuning.jsonl": "",
        "main.c": '#include "net.h"\nint main(void) { return !net_target(); }\n',
        "shapes_resnet_50": "ic3ih224oc64oh112kh7sh2ph3\n",
        "shapes_decoder": "ic8ih4oc4oh8kh2sh2\n",
    }.items():
        Path(name).write_text(text)
    Path("app").chmod(0o755)
    np.save("x.npy", normal(1, 3, 224, 224))
    np.save("w.npy", normal(64, 3, 7, 7))
    graph = "g (float[batch,3,8,8] x, float[4,3,3,3] w) => (float[batch,4,6,6] y) { y = Conv(x, w) }"
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 22]> ' + graph), "model.onnx")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_examples_run(page, monkeypatch):
    if page.stem == "onnxruntime" and not convjit.onnxruntime.LIBRARY.exists():
        pytest.skip("the provider has not been built")
    text = page.read_text()
    assert not re.search(r"\n\n {4}", BLOCK.sub("", text)), "a block has no fence"
    furnish()
    monkeypatch.setitem(sys.modules, "dask_jobqueue", types.SimpleNamespace(SLURMCluster=LocalSlurm))
    names = python_names()
    runners = {
        "c": functools.partial(run_compiled, "cc", "example.c"),
        "cpp": functools.partial(run_compiled, "c++ -std=c++20", "example.cpp"),
        "cmake": run_cmake,
        "console": run_console,
        "problems": run_problems,
        "python": lambda block: exec(block, names),
        "sh": run_sh,
    }
    for language, block in BLOCK.findall(text):
        for pattern, substitute in SUBSTITUTES.items():
            block = re.sub(pattern, substitute, block, flags=re.MULTILINE)
        if "─" not in block:  # a diagram
            runners[language](block)
    convjit.enable_statistics(False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


def test_the_chart_has_the_current_figures():
    assert python(ROOT / "bench/chart.py", "--print").stdout == (ROOT / "docs/speed.svg").read_text()
