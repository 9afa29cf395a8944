"""Lets operators write over tensors that nothing will read again.

Tracing turns each in-place operator into one that allocates, and each assignment to a slice into a copy of the whole
tensor. Left so, they would be slower than in eager mode.
"""

import itertools
import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from . import strides
from .assignments import VIEWS, assign, assigned, find_assignments
from .aten import example, is_alike, is_mutation, name_of_node

OWN_RESULTS = "convjit_own_results"  # in the `meta` of a call whose results share no memory with anything
_UPDATES = ("copy", "fill", "index_", "masked_", "scatter")  # besides the pointwise operators


def _allocates(node: Node) -> bool:
    """Whether its results are sure to be new memory of their own."""
    name = name_of_node(node)
    may_share = not name or "unsafe" in name or "zerotensor" in name or is_mutation(node) or strides.is_view(node)
    return OWN_RESULTS in node.meta or node.target is assigned or not may_share


def _in_place_form(node: Node) -> Any:
    target: Any = node.target
    name, _, overload = name_of_node(node).partition(".")
    if not name or not (torch.Tag.pointwise in target.tags or name.startswith(_UPDATES)):
        return None
    form = getattr(getattr(torch.ops.aten, f"{name}_", None), overload or "default", None)
    is_twin = form and [a.name for a in form._schema.arguments] == [a.name for a in target._schema.arguments]
    return form if is_twin else None


def updates_of_inputs(graph: Graph) -> list[list[Node]]:
    """For each input that the graph changes step by step: the input, the steps, and the final write."""
    chains = []
    for write in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        chain, value = [write], write.args[1]
        while isinstance(value, Node) and value.op == "call_function":
            is_step = value.target in (assigned, strides.in_order) or name_of_node(value) in VIEWS
            chain.insert(0, value)
            value = value.args[0] if is_step or _in_place_form(value) else None
        if value is write.args[0] and value.op == "placeholder":
            chains.append([value, *chain])
    return chains


def writes_of(graph: Graph) -> set[Node]:
    """Those that may change an input. Another input may turn out to share its memory, so nothing moves past them."""
    return {node for chain in updates_of_inputs(graph) for node in chain[1:]} | set(filter(is_mutation, graph.nodes))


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
        for chain in updates_of_inputs(graph):
            self._open_input(chain)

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

    def _open_input(self, chain: list[Node]) -> None:
        """The steps may write the input itself, unless one of their results is read after the final write."""
        given, *steps, write = chain
        if all(self._last_read[self.roots[node]] <= self._places[write] for node in (given, *steps) if steps):
            self._only_for |= {self.roots[node]: following for node, following in itertools.pairwise(chain)}
            self._writable.add(given)

    def may_overwrite(self, node: Node) -> bool:
        """Its first argument."""
        target = node.args[0] if node.args else None
        return (
            isinstance(target, Node)
            and target in self._writable
            and self._only_for.get(self.roots[target], node) is node
            and self._last_read[self.roots[target]] == self._places[node]
            and is_alike(example(node), example(target))
            and example(node).layout == torch.strided
        )

    def overlaps(self, node: Node) -> bool:
        """Whether another argument shares memory with the first."""
        first, *others = (leaf for leaf in tree_leaves((node.args, node.kwargs)) if isinstance(leaf, Node))
        return any(self.roots[other] == self.roots[first] for other in others)


def work_in_place(graph: Graph) -> None:
    find_assignments(graph)
    memory = _Memory(graph)
    for node in graph.nodes:
        if node.target is assigned and memory.may_overwrite(node):
            node.target, node.args = assign, (*node.args, memory.overlaps(node))
        elif (form := _in_place_form(node)) and memory.may_overwrite(node) and not memory.overlaps(node):
            node.target = form
