"""Puts convjit's kernels in a graph of ATen's operators."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..errors import Error
from ..operators import Convolution, Operator
from . import backward, batch_norm, ledger, strides
from .aten import example, is_mutation, name_of_node, operator_of
from .filters import Source
from .in_place import OWN_RESULTS, work_in_place, writes_of
from .layers import Layer, absorb_padding, layer_from
from .partition import SUBGRAPH
from .segment import Segment, Step
from .weights import Weights


def _operators_of(graph: Graph) -> dict[Node, Operator | str]:
    """For each convolution and pooling, what convjit computes, or else why it cannot."""
    operators: dict[Node, Operator | str] = {}
    for node in graph.nodes:
        try:
            found = operator_of(node)
        except Error as error:
            operators[node] = str(error)
            continue
        if found:
            is_forward = name_of_node(node) == "convolution"
            operators[node] = absorb_padding(node, found) if is_forward and isinstance(found, Convolution) else found
    return operators


def _numbered(nodes: dict[str, Node], numbers: dict[Node, int]) -> dict[str, int]:
    return {name: numbers.setdefault(node, len(numbers)) for name, node in nodes.items()}


class _Rewriter:
    """Copies a graph. Layers wait until another node needs them, so that as many as can share a segment."""

    def __init__(self, graph: Graph, weights: Weights, visible: Sequence[object]) -> None:
        self._layers: dict[Node, Layer] = {}  # by each of their nodes
        self._gradients: dict[Node, Operator] = {}
        self._weights, operators = weights, _operators_of(graph)
        self._writes = writes_of(graph)
        for node in graph.nodes:
            if node.op == "call_function" and node not in self._layers:
                self._classify(node, operators.get(node))
        models = [node for node in graph.nodes if SUBGRAPH in node.meta]
        ours = {*self._layers, *self._gradients, *models}
        needing = strides.needing_traced_strides(graph, visible, ours)
        self._restored = needing - strides.keeping_their_strides(graph, ours)
        self._preferring = strides.preferring_traced_strides(graph, needing, ours)
        for item in (item for call in models for item in call.users):
            if item in self._preferring and (order := strides.traced_order(item)):
                item.all_input_nodes[0].meta[SUBGRAPH].orders[item.args[1]] = order
        self._old, self._new = graph, Graph()
        self._copies: dict[Node, Node] = {}
        self._originals: dict[object, Node] = {}  # of those that are given other strides, for a write to reach
        self._waiting: list[Layer] = []

    def _classify(self, node: Node, verdict: Operator | str | None) -> None:
        name = name_of_node(node)
        found, cause = (None, f" ({verdict})") if isinstance(verdict, str) else (verdict, "")
        if found and name.endswith("_backward"):
            self._gradients[node] = found
            ledger.running.taken[name] += 1
        elif found and (layer := layer_from(node, found, self._weights, self._layers, self._writes)):
            self._layers |= dict.fromkeys(layer.nodes, layer)
            ledger.running.taken[str(layer)] += 1
        elif isinstance(node.target, torch._ops.OperatorBase):
            ledger.running.left[f"{name or node.target}{cause}"] += 1

    def rewritten(self, has_our_inputs: bool) -> Graph:
        for node in self._old.nodes:
            if layer := self._layers.get(node):
                self._meet(layer, node)
                continue
            if node in self._writes or any(source not in self._copies for source in node.all_input_nodes):
                self._flush()
            copy = self._new.node_copy(node, self._copies.__getitem__)
            if is_mutation(node) and node.args and node.args[0] in self._originals:
                copy.update_arg(0, self._originals[node.args[0]])
            if node in self._gradients:
                backward.replace(copy, self._gradients[node])
            strides.relax_view(copy)
            batch_norm.mend(copy)
            self._define(node, copy, may_differ=has_our_inputs or node.op == "call_function")
        return self._new

    def _meet(self, layer: Layer, node: Node) -> None:
        # A residual may come after the convolution, but the parts of a tuple may come after their uses.
        if node is not layer.nodes[-1 if "residual" in layer.inputs else 0]:
            return
        if self._waiting and example(self._waiting[0].inputs["x"]).device != example(layer.inputs["x"]).device:
            self._flush()
        self._waiting.append(layer)

    def _define(self, node: Node, copy: Node, may_differ: bool = True) -> None:
        order = strides.traced_order(node) if may_differ and node in self._restored else None
        self._copies[node] = self._new.call_function(strides.in_order, (copy, order)) if order else copy
        self._copies[node].meta["val"] = example(node)
        if order:
            self._originals[node] = copy

    def _step(self, layer: Layer, numbers: dict[Node, int], constants: dict[Node, int]) -> Step:
        y = layer.outputs.get("y")
        order = strides.traced_order(y) if y and y in self._preferring else None
        layout = "nchw" if order and order == tuple(sorted(order)) else "nhwc"
        tensors = _numbered(layer.inputs, numbers), _numbered(layer.outputs, numbers)
        source = None
        if layer.constants and isinstance(layer.operator, Convolution):
            source = Source(_numbered(layer.constants, constants), layer.eps, layer.operator)
        return Step(layer.operator, layer.keys | {"layout": layout}, *tensors, source)

    def _flush(self) -> None:
        layers, self._waiting = self._waiting, []
        if not layers:
            return
        inner = {node for layer in layers for node in layer.nodes}
        inputs = list(dict.fromkeys(node for layer in layers for node in layer.inputs.values() if node not in inner))
        results = [node for layer in layers for node in layer.outputs.values() if not inner.issuperset(node.users)]
        numbers = {node: number for number, node in enumerate(inputs)}
        constants: dict[Node, int] = {}
        segment = Segment([self._step(layer, numbers, constants) for layer in layers], [numbers[n] for n in results])

        def layers_in_convjit(*operands: Any) -> Any:
            return segment(*operands)

        operands = tuple([self._copies[node] for node in nodes] for nodes in (inputs, constants))
        call = self._new.call_function(layers_in_convjit, operands)
        call.meta[OWN_RESULTS] = True
        for number, node in enumerate(results):
            self._define(node, self._new.call_function(operator.getitem, (call, number)))


def rewrite(
    module: GraphModule, *, weights: Weights = Weights.LIVE, visible: int | None, is_backward: bool = False
) -> GraphModule:
    """The first `visible` outputs, or else all, keep the strides that they have in PyTorch."""
    (outputs,) = module.graph.output_node().args
    shown = torch.utils._pytree.tree_leaves(outputs)[:visible]
    graph = _Rewriter(module.graph, weights, shown).rewritten(is_backward)
    work_in_place(graph)
    return GraphModule(module, graph)
