"""Lets tensors stay channels-last in a graph that was traced with other strides."""

import operator
from collections.abc import Iterable

import torch
from torch.fx import Graph, Node

from .aten import example, name_of_node

_RESHAPES = ("view", "_unsafe_view")
_VIEWS_OF_MEMORY = ("as_strided", "view.dtype", "view_as_", "_reshape_alias")
# Many of ATen's operators trust the strides that they were traced with. These do not.
_INDIFFERENT = (
    "_batch_norm", "_native_batch_norm", "native_batch_norm", "_to_copy", "addmm", "amax", "bmm", "cat", "clone",
    "constant_pad_nd", "convolution", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "mean", "mm",
    "native_dropout", "native_layer_norm", "_prelu_kernel", "sum", "sym_size", "upsample_",
)  # fmt: skip


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return bool(name_of_node(node)) and (getattr(node.target, "is_view", False) or name_of_node(node) in _RESHAPES)


def _takes_any_strides(node: Node) -> bool:
    name = name_of_node(node)
    if node.op == "output" or node.target is operator.getitem:
        return True
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return (
        bool(name)
        and not name.startswith(_VIEWS_OF_MEMORY)
        and (is_pointwise or _is_view(node) or name.startswith(_INDIFFERENT))
    )


def needing_traced_strides(graph: Graph, visible: Iterable[object], ours: set[Node]) -> set[Node]:
    """The nodes whose strides the caller sees or an operator trusts. For a view, its base stands in."""
    needing = {node for node in visible if isinstance(node, Node)}
    for node in reversed(graph.nodes):
        if node not in ours and not _takes_any_strides(node):
            needing.update(node.all_input_nodes)
        if node in needing and _is_view(node):
            needing.add(node.all_input_nodes[0])
    return {node for node in needing if not _is_view(node)}


def traced_order(node: Node) -> tuple[int, ...] | None:
    """Its dimensions from the slowest to the fastest, if it is a dense tensor of several."""
    tensor = example(node)
    if not isinstance(tensor, torch.Tensor) or tensor.ndim < 2 or tensor.layout != torch.strided:
        return None
    # Taking the hints adds no guard.
    strides = [torch.fx.experimental.symbolic_shapes.hint_int(stride, 1) for stride in tensor.stride()]
    shape = [torch.fx.experimental.symbolic_shapes.hint_int(extent, 2) for extent in tensor.shape]
    stand_in = torch.empty_strided(shape, strides, device="meta")
    order = stand_in.dim_order()
    return order if stand_in.permute(order).is_contiguous() else None


def in_order(tensor: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def relax_view(node: Node) -> None:
    """The graph changes no tensor, so a copy will do where the strides allow no view."""
    if name_of_node(node) in _RESHAPES:
        node.target = torch.ops.aten.reshape.default
