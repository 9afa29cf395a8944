"""Lets operators write over tensors that nothing will read again.

Tracing turns each in-place operator into one that allocates, and each assignment to a slice into a copy of the whole
tensor. Left so, they would be slower than in eager mode.
"""

import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Graph, Node

from . import strides
from .aten import example, is_alike, is_mutation, name_of_node

OWN_RESULTS = "convjit_own_results"  # in the `meta` of a call whose results share no memory with anything
_aten = torch.ops.aten
_SCATTERS: dict[str, Any] = {
    "slice_scatter": _aten.slice.Tensor,
    "select_scatter": _aten.select.int,
    "diagonal_scatter": _aten.diagonal,
}


def _assign(name: str, base: torch.Tensor, source: torch.Tensor, may_overlap: bool, *where: Any) -> torch.Tensor:
    _SCATTERS[name](base, *where).copy_(source.clone() if may_overlap else source)
    return base


def _allocates(node: Node) -> bool:
    """Whether its results are sure to be new memory of their own."""
    name = name_of_node(node)
    may_share = not name or "unsafe" in name or "zerotensor" in name or is_mutation(node) or strides.is_view(node)
    return OWN_RESULTS in node.meta or not may_share


def _in_place_form(node: Node) -> Any:
    target: Any = node.target
    if torch.Tag.pointwise not in getattr(target, "tags", ()) or not name_of_node(node):
        return None
    name, _, overload = name_of_node(node).partition(".")
    form = getattr(getattr(_aten, f"{name}_", None), overload or "default", None)
    is_twin = form and [a.name for a in form._schema.arguments] == [a.name for a in target._schema.arguments]
    return form if is_twin else None


def _skip_copy(scatter: Node) -> None:
    """An assignment is traced as a copy of the source, and then a scatter of that."""
    copy: Any = scatter.args[1]
    if name_of_node(copy) == "copy" and len(copy.users) == 1 and is_alike(example(copy), example(copy.args[1])):
        scatter.update_arg(1, copy.args[1])
        scatter.graph.erase_node(copy)


class _Memory:
    """Which nodes share memory, and when each memory is last read."""

    def __init__(self, graph: Graph) -> None:
        self.roots: dict[Node, Hashable] = {}
        self._writable: set[Node] = set()  # each covers all of its memory, once
        self._only_for: dict[object, Node] = {}  # the one node that may write over what lies in an input
        self._last_read: dict[Hashable, float] = {}
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        for node in graph.nodes:
            self._add(node)
        for node in graph.nodes:
            if name_of_node(node) == "copy_":
                self._open_input(node)

    def _add(self, node: Node) -> None:
        first = next(iter(node.all_input_nodes), node)
        keeps_all = node.target is strides.in_order
        shares = keeps_all or strides.is_view(node)
        is_item = node.target is operator.getitem and not shares
        self.roots[node] = self.roots[first] if shares else (first, node.args[1]) if is_item else node
        if (keeps_all and first in self._writable) or _allocates(first if is_item else node):
            self._writable.add(node)
        # What an unknown call has seen, it may have kept or returned.
        is_known = shares or is_item or _allocates(node) or name_of_node(node) == "copy_"
        for source in node.all_input_nodes[name_of_node(node) == "copy_" :]:
            root = self.roots[source]
            self._last_read[root] = max(self._last_read.get(root, 0), self._places[node] if is_known else torch.inf)

    def _open_input(self, update: Node) -> None:
        """An input may be written early if a chain of assignments leads from it to its new value, and stays inside."""
        given, value = update.args[:2]
        while isinstance(value, Node) and name_of_node(value) in _SCATTERS:
            if self._last_read[self.roots[value]] > self._places[update]:
                return
            self._only_for[value.args[0]] = value
            value = value.args[0]
        if isinstance(given, Node) and value is given:
            self._writable.add(given)

    def may_overwrite(self, node: Node) -> bool:
        """Its first argument."""
        target = node.args[0] if node.args else None
        return (
            isinstance(target, Node)
            and target in self._writable
            and self._only_for.get(target, node) is node
            and self._last_read[self.roots[target]] == self._places[node]
            and is_alike(example(node), example(target))
            and example(node).layout == torch.strided
        )

    def overlaps(self, node: Node) -> bool:
        """Whether another argument shares memory with the first."""
        first, *others = node.all_input_nodes
        return any(self.roots[other] == self.roots[first] for other in others)


def work_in_place(graph: Graph) -> None:
    for node in graph.nodes:
        if name_of_node(node) in _SCATTERS:
            _skip_copy(node)
    memory = _Memory(graph)
    for node in graph.nodes:
        name = name_of_node(node)
        if name in _SCATTERS and not node.kwargs and memory.may_overwrite(node):
            node.target, node.args = _assign, (name, *node.args[:2], memory.overlaps(node), *node.args[2:])
        elif (form := _in_place_form(node)) and memory.may_overwrite(node) and not memory.overlaps(node):
            node.target = form
