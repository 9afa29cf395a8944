"""Lets tensors stay channels-last in a graph that was traced with other strides."""

import operator
from collections.abc import Iterable

import torch
from torch.fx import Graph, Node

from ..problem import TYPES, joined
from .aten import example, hinted_spec, name_of_node
from .tensors import name_of, run

_LAYOUTS = {(*range(rank),): "nchw" for rank in (3, 4, 5)} | {(0, *range(2, rank), 1): "nhwc" for rank in (3, 4, 5)}
_FEW_ELEMENTS = 1 << 15  # for which PyTorch's slower transpose is done before ours has been looked up
_RESHAPES = ("view", "_unsafe_view")
_VIEWS_OF_MEMORY = ("as_strided", "view.dtype", "view_as_", "_reshape_alias")
# Many of ATen's operators trust the strides that they were traced with. These do not.
_INDIFFERENT = (
    "_batch_norm", "_native_batch_norm", "native_batch_norm", "_to_copy", "addmm", "amax", "bmm", "cat", "clone",
    "constant_pad_nd", "convolution", "copy", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "mean", "mm",
    "native_dropout", "native_layer_norm", "_prelu_kernel", "select_scatter", "slice_scatter", "diagonal_scatter",
    "sum", "sym_size", "upsample_", "_upsample_",
)  # fmt: skip


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return bool(name_of_node(node)) and (getattr(node.target, "is_view", False) or name_of_node(node) in _RESHAPES)


def _takes_any_strides(node: Node) -> bool:
    name = name_of_node(node)
    if node.op == "output" or node.target is operator.getitem:
        return True
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return (
        bool(name)
        and not name.startswith(_VIEWS_OF_MEMORY)
        and (is_pointwise or is_view(node) or name.startswith(_INDIFFERENT))
    )


def needing_traced_strides(graph: Graph, visible: Iterable[object], ours: set[Node]) -> set[Node]:
    """The nodes whose strides the caller sees or an operator trusts. For a view, its base stands in."""
    needing = {node for node in visible if isinstance(node, Node)}
    for node in reversed(graph.nodes):
        if node not in ours and not _takes_any_strides(node):
            needing.update(node.all_input_nodes)
        if node in needing and is_view(node):
            needing.add(node.all_input_nodes[0])
    return {node for node in needing if not is_view(node)}


def keeping_their_strides(graph: Graph, ours: set[Node]) -> set[Node]:
    """The nodes that get the inputs that they get in eager mode, and so give its strides, whatever was traced."""
    if any(name_of_node(node).startswith(_VIEWS_OF_MEMORY) for node in graph.nodes):
        return set()
    producers = {node: node.all_input_nodes[0] if node.target is operator.getitem else node for node in graph.nodes}
    return {n for n, made in producers.items() if name_of_node(made) and n not in ours and not _takes_any_strides(made)}


def preferring_traced_strides(graph: Graph, needing: set[Node], ours: set[Node]) -> set[Node]:
    """Those, and the nodes that lead to them and to no layer. To start these channels-last would cost a transpose."""
    before_needing, before_ours = set(needing), set[Node]()
    for node in reversed(graph.nodes):
        if node in before_needing or (is_view(node) and any(user.op == "output" for user in node.users)):
            before_needing.update(node.all_input_nodes)
        if node in ours or (node in before_ours and node not in needing):
            before_ours.update(node.all_input_nodes)
    return needing | (before_needing - before_ours)


def traced_order(node: Node) -> tuple[int, ...] | None:
    """Its dimensions from the slowest to the fastest, if it is a dense tensor of several."""
    tensor = example(node)
    if not isinstance(tensor, torch.Tensor) or tensor.ndim < 2 or tensor.layout != torch.strided:
        return None
    spec = hinted_spec(tensor)
    stand_in = torch.empty_strided(spec.shape, spec.strides, device="meta")
    order = stand_in.dim_order()
    return order if stand_in.permute(order).is_contiguous() else None


def in_order(tensor: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    if tensor.permute(order).is_contiguous():
        return tensor
    layout = _LAYOUTS.get(order)
    if layout and tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64) and tensor.numel() > _FEW_ELEMENTS:
        problem = f"reorder input={joined(tensor.shape)} type={TYPES[name_of(tensor.dtype)]}"
        return run(problem, {"layout": layout}, x=tensor)[0]
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def relax_view(node: Node) -> None:
    """The graph writes through no view, so a copy will do where the strides allow no view."""
    if name_of_node(node) in _RESHAPES:
        node.target = torch.ops.aten.reshape.default
