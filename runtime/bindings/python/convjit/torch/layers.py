"""Finds the groups of nodes that one kernel can compute."""

import dataclasses
from collections.abc import Collection, Container

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..operators import Convolution, Operator
from .aten import activation_of, arguments_of, example, is_alike, is_given, name_of_node, used_items
from .weights import Weights

_BATCH_NORMS = (
    "_native_batch_norm_legit_no_training",
    "_batch_norm_no_update",
    "native_batch_norm",
    "cudnn_batch_norm",
)
_NORM_TENSORS = {"scale": "weight", "shift": "bias", "mean": "running_mean", "variance": "running_var"}


@dataclasses.dataclass
class Layer:
    operator: Operator
    nodes: list[Node]  # that it replaces
    inputs: dict[str, Node]  # by the names of the kernel's arguments
    outputs: dict[str, Node]
    constants: dict[str, Node] = dataclasses.field(default_factory=dict)  # of which the packed filter is made
    eps: float = 0  # of the batch norm
    keys: dict[str, object] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        return " + ".join(filter(None, map(name_of_node, self.nodes)))

    def absorb(self, *nodes: Node) -> None:
        self.nodes += nodes
        self.outputs["y"] = nodes[-1]


def absorb_padding(node: Node, conv: Convolution) -> Convolution:
    """Lets a forward pass read past an `F.pad` of zeros. That saves a copy, and shows convjit a causal axis."""
    pad = node.args[0]
    if conv.is_transposed or not isinstance(pad, Node) or name_of_node(pad) != "constant_pad_nd":
        return conv
    given = arguments_of(pad)
    added = [*given["pad"], *[0] * 2 * conv.axes]
    if len(pad.all_input_nodes) > 1 or given["value"] != 0 or min(added) < 0 or any(added[2 * conv.axes :]):
        return conv
    if not all(statically_known_true(extent > 0) for extent in example(given["self"]).shape[1:]):
        return conv
    own = [*arguments_of(node)["padding"]] * conv.axes  # one number may stand for all axes
    sides = [(own[axis] + added[2 * i], own[axis] + added[2 * i + 1]) for axis, i in enumerate(range(conv.axes)[::-1])]
    node.update_arg(0, given["self"])
    if not pad.users:
        pad.graph.erase_node(pad)
    return conv._replace(sides=tuple(sides))


def _fold_batch_norm(layer: Layer, user: Node) -> None:
    if not layer.constants or name_of_node(user) not in _BATCH_NORMS:
        return
    given, items = arguments_of(user), used_items(user)
    tensors = {name: given[key] for name, key in _NORM_TENSORS.items() if given[key] is not None}
    eps = given.get("eps", given.get("epsilon"))
    if given.get("training") or "mean" not in tensors or not all(map(is_given, tensors.values())):
        return
    if items and list(items) == [0] and isinstance(eps, float | int):
        layer.constants |= tensors
        layer.eps = eps
        layer.absorb(user, items[0])


def _fuse_residual(layer: Layer, user: Node) -> None:
    if name_of_node(user) != "add.Tensor" or arguments_of(user)["alpha"] != 1:
        return
    y = layer.outputs["y"]
    other = user.args[1] if user.args[0] is y else user.args[0]
    if isinstance(other, Node) and other is not y and is_alike(example(y), example(other)):
        layer.inputs["residual"] = other
        layer.keys["residual"] = 1
        layer.absorb(user)


def _fuse_activation(layer: Layer, user: Node) -> None:
    if keys := activation_of(user):
        layer.keys |= keys
        layer.absorb(user)


def _convolution(
    node: Node, conv: Convolution, weights: Weights, taken: Container[Node], writes: Collection[Node]
) -> Layer:
    given = arguments_of(node)
    tensors = {name: given[key] for name, key in (("w", "weight"), ("bias", "bias")) if given[key] is not None}
    layer = Layer(conv, [node], {"x": given["input"]}, {"y": node})
    is_kept = weights is Weights.FROZEN and all(map(is_given, tensors.values()))
    (layer.constants if is_kept else layer.inputs).update(tensors)
    for fuse in (_fold_batch_norm, _fuse_residual, _fuse_activation):
        users = list(layer.outputs["y"].users)
        if len(users) == 1 and users[0] not in taken and not any(node < write < users[0] for write in writes):
            fuse(layer, users[0])
    return layer


def layer_from(
    node: Node, operator: Operator, weights: Weights, taken: Container[Node], writes: Collection[Node]
) -> Layer | None:
    """The layer that begins with this forward pass, has none of the nodes that are taken, and spans no write."""
    if isinstance(operator, Convolution):
        return _convolution(node, operator, weights, taken, writes)
    inputs = {"x": arguments_of(node)["self"]}
    if not operator.indices:
        return Layer(operator, [node], inputs, {"y": node})
    items = used_items(node)
    if not items:
        return None
    outputs = {("y", "indices")[number]: item for number, item in items.items()}
    return Layer(operator._replace(indices="flat" if 1 in items else None), [node, *items.values()], inputs, outputs)
