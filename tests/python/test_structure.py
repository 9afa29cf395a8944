import ast
import graphlib

from support import ROOT

PACKAGE = ROOT / "runtime/bindings/python/convjit"


def imports_of(path):
    """The package's own modules, also those that a function imports when it is called."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level > 0:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for stem in (base, *(base / alias.name for alias in node.names)):
                if stem != PACKAGE and stem.with_suffix(".py").exists():
                    yield stem.with_suffix(".py")


def test_no_modules_import_each_other():
    graph = {path: set(imports_of(path)) for path in PACKAGE.rglob("*.py")}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # which raises on a cycle
    assert order.index(PACKAGE / "frameworks.py") < order.index(PACKAGE / "torch/tensors.py")
    assert order.index(PACKAGE / "torch/tensors.py") < order.index(PACKAGE / "dispatch.py")
