"""Puts convjit's kernels in a graph of ATen's operators."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..errors import UnsupportedError
from ..operators import Operator
from . import backward, batch_norm, ledger, strides
from .aten import example, name_of_node, operator_of
from .layers import Layer, layer_from
from .segment import Segment, Step


def _numbered(nodes: dict[str, Node], numbers: dict[Node, int]) -> dict[str, int]:
    return {name: numbers.setdefault(node, len(numbers)) for name, node in nodes.items()}


class _Rewriter:
    """Copies a graph. Layers wait until another node needs them, so that as many as can share a segment."""

    def __init__(self, graph: Graph, is_inference: bool, visible: Sequence[object]) -> None:
        self._layers: dict[Node, Layer] = {}  # by each of their nodes
        self._gradients: dict[Node, Operator] = {}
        for node in graph.nodes:
            if node.op == "call_function" and node not in self._layers:
                self._classify(node, is_inference)
        self._restored = strides.needing_traced_strides(graph, visible, {*self._layers, *self._gradients})
        self._old, self._new = graph, Graph()
        self._copies: dict[Node, Node] = {}
        self._waiting: list[Layer] = []

    def _classify(self, node: Node, is_inference: bool) -> None:
        name, cause = name_of_node(node), ""
        try:
            found = operator_of(node)
        except UnsupportedError as error:
            found, cause = None, f" ({error})"
        if found and name.endswith("_backward"):
            self._gradients[node] = found
            ledger.running.taken[name] += 1
        elif found and (layer := layer_from(node, found, is_inference, self._layers)):
            self._layers |= dict.fromkeys(layer.nodes, layer)
            ledger.running.taken[str(layer)] += 1
        elif isinstance(node.target, torch._ops.OperatorBase):
            ledger.running.left[f"{name or node.target}{cause}"] += 1

    def rewritten(self, has_our_inputs: bool) -> Graph:
        for node in self._old.nodes:
            if layer := self._layers.get(node):
                self._meet(layer, node)
                continue
            if any(source not in self._copies for source in node.all_input_nodes):
                self._flush()
            copy = self._new.node_copy(node, self._copies.__getitem__)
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

    def _step(self, layer: Layer, numbers: dict[Node, int], constants: dict[Node, int]) -> Step:
        y = layer.outputs.get("y")
        order = strides.traced_order(y) if y and y in self._restored else None
        layout = "nchw" if order and order == tuple(sorted(order)) else "nhwc"
        tensors = _numbered(layer.inputs, numbers), _numbered(layer.outputs, numbers)
        return Step(
            layer.operator, layer.keys | {"layout": layout}, *tensors, _numbered(layer.constants, constants), layer.eps
        )

    def _flush(self) -> None:
        layers, self._waiting = self._waiting, []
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
        for number, node in enumerate(results):
            self._define(node, self._new.call_function(operator.getitem, (call, number)))


def rewrite(
    module: GraphModule, *, is_inference: bool = False, visible: int | None, is_backward: bool = False
) -> GraphModule:
    """The first `visible` outputs, or else all, keep the strides that they have in PyTorch."""
    (outputs,) = module.graph.output_node().args
    shown = torch.utils._pytree.tree_leaves(outputs)[:visible]
    return GraphModule(module, _Rewriter(module.graph, is_inference, shown).rewritten(is_backward))
