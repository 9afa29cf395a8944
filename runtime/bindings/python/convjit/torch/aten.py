"""Reads the nodes of a graph of ATen's operators."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..errors import UnsupportedError
from ..layouts import CPU, Spec
from ..operators import Convolution, Operator, Pooling, average, frozen
from ..plan import parsed
from ..problem import TYPES
from .tensors import name_of

_PLAIN_ACTIVATIONS = ("relu", "sigmoid", "tanh", "silu", "hardswish")
_UNKNOWN_EXTENT = 64  # in place of one that depends on the data


def name_of_node(node: Node) -> str:
    """As in `relu` or `add.Tensor`; empty unless it is an operator of ATen."""
    name = str(node.target) if isinstance(node.target, torch._ops.OpOverload) else ""
    return name.removeprefix("aten.").removesuffix(".default") if name.startswith("aten.") else ""


def is_given(node: Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def arguments_of(node: Node) -> dict[str, Any]:
    """By name, with the defaults."""
    target: Any = node.target
    formals = target._schema.arguments
    defaults = {formal.name: formal.default_value for formal in formals}
    return (
        defaults | {formal.name: value for formal, value in zip(formals, node.args, strict=False)} | dict(node.kwargs)
    )


def example(node: Node) -> Any:
    return node.meta.get("val")


def is_alike(first: object, second: object) -> bool:
    """Whether both are tensors that can differ only in their strides and contents."""
    return (
        isinstance(first, torch.Tensor)
        and isinstance(second, torch.Tensor)
        and (first.dtype, first.device, first.layout) == (second.dtype, second.device, second.layout)
        and statically_known_true(sym_eq(first.shape, second.shape))
    )


def is_mutation(node: Node) -> bool:
    """A graph ends with these where it changes its inputs."""
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def hinted_spec(tensor: torch.Tensor) -> Spec:
    """With the sizes at which it was traced. Taking those adds no guard."""

    def hint(size: Any, otherwise: int) -> int:
        value = size if isinstance(size, int) else size.node.hint
        return otherwise if value is None else int(value)

    shape, strides = (hint(extent, _UNKNOWN_EXTENT) for extent in tensor.shape), (hint(s, 1) for s in tensor.stride())
    return Spec(tuple(shape), tuple(strides), name_of(tensor.dtype), CPU)


def used_items(node: Node) -> dict[Any, Node] | None:
    """The nodes that take the parts of a tuple, if nothing else uses it."""
    items = {user.args[1]: user for user in node.users if user.target is operator.getitem}
    return items if len(items) == len(node.users) else None


def _check_tensor(tensor: torch.Tensor) -> None:
    if tensor.device.type not in ("cpu", "cuda") or tensor.layout != torch.strided:
        raise UnsupportedError(f"{tensor.layout} on {tensor.device.type}")
    if name_of(tensor.dtype) not in TYPES:
        raise UnsupportedError(f"{name_of(tensor.dtype)} on {tensor.device.type}")
    if any(isinstance(extent, int) and extent == 0 for extent in tensor.shape[1:]):
        raise UnsupportedError("an empty dimension")


def _pooling(name: str, given: Mapping[str, Any], x: torch.Tensor) -> Pooling | None:
    axes = 3 if "3d" in name else 2
    name = name.replace("3d", "2d").removesuffix("_backward").lstrip("_")
    if name == "max_pool2d_with_indices":
        window = {key: given[key] for key in ("stride", "padding", "dilation", "ceil_mode")}
        return Pooling(axes, "maxpool", given["kernel_size"], indices="flat", **window)
    if name == "avg_pool2d":
        keys = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override")
        return average(axes, *(given[key] for key in keys))
    if name in ("adaptive_avg_pool2d", "adaptive_max_pool2d"):
        size = given.get("output_size") or [None] * axes  # a backward pass takes it from its gradient
        is_max = "max" in name
        return Pooling(axes, "maxpool" if is_max else "avgpool", size, True, indices="flat" if is_max else None)
    if name == "mean.dim" and given["keepdim"] and given["dtype"] is None and 3 <= x.ndim <= 5:
        is_global = sorted(dimension % x.ndim for dimension in given["dim"] or ()) == list(range(2, x.ndim))
        return Pooling(x.ndim - 2, "avgpool", 1, True) if is_global else None
    return None


def operator_of(node: Node) -> Operator | None:
    """Of a forward or a backward pass. Raises if it is a convolution or a pooling that convjit cannot run."""
    name = name_of_node(node)
    if not any(word in name for word in ("convolution", "pool", "mean")):
        return None
    given = arguments_of(node)
    x = example(given.get("input") or given.get("self") or node)
    found: Operator | None
    if name in ("convolution", "convolution_backward"):
        keys = ("transposed", "stride", "padding", "dilation", "groups", "output_padding")
        found = Convolution(example(given["weight"]).ndim - 2, *(given[key] for key in keys))
    else:
        found = _pooling(name, given, x)
    if found is None:
        return None
    if x.ndim != found.axes + 2:
        raise UnsupportedError("no batch dimension")
    if any(not isinstance(example(source), torch.Tensor) for source in node.all_input_nodes):
        raise UnsupportedError("a parameter that varies")
    for source in node.all_input_nodes:
        if example(source).dtype != torch.int64 or example(source) is x:
            _check_tensor(example(source))
    # Whatever else PyTorch takes and convjit does not, such as a pooling with no outputs.
    operands = [x, example(given["weight"])] if isinstance(found, Convolution) else [x]
    parsed(found.problem("fast", *map(hinted_spec, operands)))
    return frozen(found)


def activation_of(node: Node) -> dict[str, object] | None:
    """The keys that have a convolution apply it."""
    name = name_of_node(node)
    if name in _PLAIN_ACTIVATIONS:
        return {"act": name}
    if not name or len(node.all_input_nodes) != 1:
        return None
    given = arguments_of(node)
    if name == "gelu" and given["approximate"] == "none":
        return {"act": "gelu"}
    if name == "leaky_relu" and abs(given["negative_slope"]) <= torch.finfo(torch.float32).max:
        return {"act": "leaky_relu", "slope": float(given["negative_slope"])}
    if name in ("hardtanh", "clamp") and list(given.values())[1:] == [0, 6]:
        return {"act": "relu6"}
    return None
