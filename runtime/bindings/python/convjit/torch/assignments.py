"""Finds the assignments to slices that tracing has turned into copies of whole tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from .aten import example, is_alike, name_of_node

Path = Sequence[
    Sequence[Any]
]  # from a tensor to a part of it: for each view, the name of its scatter and its arguments

_aten = torch.ops.aten
VIEWS: dict[str, Any] = {
    "slice_scatter": _aten.slice.Tensor,
    "select_scatter": _aten.select.int,
    "diagonal_scatter": _aten.diagonal.default,
}


def assigned(base: torch.Tensor, source: torch.Tensor, path: Path) -> torch.Tensor:
    """A copy of `base`, with `source` in that part."""
    if not path:
        return source
    name, *where = path[0]
    result: torch.Tensor = getattr(_aten, name)(base, assigned(VIEWS[name](base, *where), source, path[1:]), *where)
    return result


def assign(base: torch.Tensor, source: torch.Tensor, path: Path, may_overlap: bool) -> torch.Tensor:
    part = base
    for name, *where in path:
        part = VIEWS[name](part, *where)
    part.copy_(source.clone() if may_overlap else source)
    return base


def _absorb_source(node: Node) -> None:
    """The source is often a copy that is made only for this, or the result of an assignment to the same view."""
    arguments: Any = node.args
    base, source, path = arguments
    name, *where = path[0]
    if not isinstance(source, Node) or len(source.users) > 1 or source is base or len(source.args) < 2:
        return
    view, inner, *rest = source.args
    is_copy = name_of_node(source) == "copy" and isinstance(inner, Node) and is_alike(example(source), example(inner))
    is_nested = source.target is assigned and isinstance(view, Node) and view.target is VIEWS[name]
    if is_copy:
        node.args = (base, inner, path)
    elif is_nested and isinstance(view, Node) and view.args == (base, *where) and not view.kwargs:
        node.args = (base, inner, [*path, *rest[0]])  # type: ignore[misc]
    else:
        return
    node.graph.erase_node(source)


def find_assignments(graph: Graph) -> None:
    """Each becomes one call of `assigned`."""
    for node in graph.nodes:
        name = name_of_node(node)
        if name in VIEWS and not node.kwargs:
            node.target, node.args = assigned, (*node.args[:2], [[name, *node.args[2:]]])
            _absorb_source(node)
