"""Writes ATen's operators as ONNX's, wherever the two mean the same."""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import is_concrete_int, statically_known_true

from ..errors import Error
from .aten import arguments_of, example, name_of_node, operator_of, used_items
from .recipe import Operand, Recipe, is_plain, require

# Each takes the node, then its arguments in order. It returns the result, or the first few of a tuple.
Translation = Callable[..., str | list[str]]
_TRANSLATIONS: dict[str, Translation] = {}


def _translates(*names: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        _TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return register


def _number(value: object) -> float:
    """It is to be an attribute, so it may not vary."""
    require(isinstance(value, int | float) and math.isfinite(value))
    return float(value)  # type: ignore[arg-type]


def _for_each(axes: int, sizes: Sequence[int]) -> list[int]:
    """One number may stand for all axes."""
    require(all(isinstance(size, int) for size in sizes))
    return ([*sizes] * axes)[:axes]


# Layers


@_translates("convolution")
def _convolution(write: Recipe, node: Node, x: Node, w: Node, bias: Node | None, *parameters: Any) -> str:
    operator_of(node)  # which raises if no kernel can run it
    *sizes, is_transposed, extra, groups = parameters
    strides, pads, dilations, extra = (_for_each(example(w).ndim - 2, each) for each in (*sizes, extra))
    keys = {"strides": strides, "pads": pads * 2, "dilations": dilations, "group": groups}
    write.filter = w
    if is_transposed:
        return write("ConvTranspose", x, w, bias, output_padding=extra, **keys)
    return write("Conv", x, w, bias, **keys)


def _window(node: Node, kernel: list[int], stride: list[int], padding: list[int], rounds_up: bool) -> dict[str, Any]:
    operator_of(node)
    axes = example(node.all_input_nodes[0]).ndim - 2
    kernel, stride, padding = (_for_each(axes, each) for each in (kernel, stride or kernel, padding))
    return {"kernel_shape": kernel, "strides": stride, "pads": padding * 2, "ceil_mode": int(rounds_up)}


@_translates("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(write: Recipe, node: Node, x: Node, *parameters: Any) -> list[str]:
    kernel, stride, padding, dilation, rounds_up = parameters
    window = _window(node, kernel, stride, padding, rounds_up)
    return [write("MaxPool", x, dilations=_for_each(example(x).ndim - 2, dilation), **window)]


@_translates("avg_pool2d", "avg_pool3d")
def _average_pool(write: Recipe, node: Node, x: Node, *parameters: Any) -> str:
    *window, counts_padding, divisor = parameters
    require(divisor is None)
    return write("AveragePool", x, count_include_pad=int(counts_padding), **_window(node, *window))


@_translates("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_pool(write: Recipe, node: Node, x: Node, _size: object) -> str:
    operator_of(node)
    extents = list(zip(example(x).shape[2:], example(node).shape[2:], strict=True))
    require(all(is_concrete_int(a) and is_concrete_int(b) and a % b == 0 for a, b in extents))
    kernel = [int(before // after) for before, after in extents]
    return write("AveragePool", x, kernel_shape=kernel, strides=kernel)


@_translates("mm", "bmm")
def _product(write: Recipe, _node: Node, a: Node, b: Node) -> str:
    write.filter = b if example(b).ndim == 2 else None
    return write("MatMul", a, b)


@_translates("addmm")
def _linear(write: Recipe, _node: Node, bias: Node, a: Node, b: Node, beta: float, alpha: float) -> str:
    require(alpha != 0)  # PyTorch then reads neither matrix
    write.filter = b
    return write("Gemm", a, b, bias, alpha=_number(alpha), beta=_number(beta))


# Normalisations and reductions


def _scale_and_shift(write: Recipe, sizes: Sequence[Any], scale: Node | None, shift: Node | None) -> list[Operand]:
    return [scale or write("Expand", 1.0, write.integers(sizes)), shift or write("Expand", 0.0, write.integers(sizes))]


@_translates("_native_batch_norm_legit_no_training")
def _batch_norm(write: Recipe, _node: Node, x: Node, *parameters: Any) -> list[str]:
    scale, shift, mean, variance, _momentum, eps = parameters
    affine = _scale_and_shift(write, example(x).shape[1:2], scale, shift)
    return [write("BatchNormalization", x, *affine, mean, variance, epsilon=_number(eps))]


@_translates("_native_batch_norm_legit.no_stats")
def _instance_norm(write: Recipe, _node: Node, x: Node, *parameters: Any) -> list[str]:
    """PyTorch makes one image of the batch, and takes the statistics of that."""
    scale, shift, is_training, _momentum, eps = parameters
    require(is_training and statically_known_true(example(x).shape[0] == 1))
    affine = _scale_and_shift(write, example(x).shape[1:2], scale, shift)
    return [write("InstanceNormalization", x, *affine, epsilon=_number(eps))]


@_translates("native_group_norm")
def _group_norm(write: Recipe, _node: Node, x: Node, *parameters: Any) -> list[str]:
    scale, shift, *_sizes, groups, eps = parameters
    affine = _scale_and_shift(write, example(x).shape[1:2], scale, shift)
    return [write("GroupNormalization", x, *affine, num_groups=int(_number(groups)), epsilon=_number(eps))]


@_translates("native_layer_norm")
def _layer_norm(write: Recipe, _node: Node, x: Node, sizes: list[Any], *parameters: Any) -> list[str]:
    scale, shift, eps = parameters
    return [write("LayerNormalization", x, scale or 1.0, shift, axis=-len(sizes), epsilon=_number(eps))]


@_translates("_weight_norm_interface")
def _weight_norm(write: Recipe, _node: Node, v: Node, g: Node, kept: int) -> list[str]:
    others = [axis for axis in range(example(v).ndim) if axis != kept % example(v).ndim]
    require(others)
    return [write("Mul", v, write("Div", g, write("ReduceL2", v, write.integers(others))))]


def _reduction(op: str) -> Translation:
    def translate(write: Recipe, _node: Node, x: Node, axes: list[int] | None, keeps: bool, *_dtype: object) -> str:
        require(example(x).ndim)
        return write(op, x, write.integers(axes or []), keepdims=int(keeps))

    return translate


# Views, and other rearrangements


@_translates("view", "_unsafe_view", "squeeze", "squeeze.dim", "squeeze.dims", "unsqueeze")
def _reshape(write: Recipe, node: Node, x: Node, *_: object) -> str:
    return write("Reshape", x, write.integers(example(node).shape), allowzero=1)


@_translates("expand")
def _expand(write: Recipe, node: Node, x: Node, *_: object) -> str:
    return write("Expand", x, write.integers(example(node).shape))


@_translates("permute")
def _permute(write: Recipe, _node: Node, x: Node, order: list[int]) -> str:
    return write("Transpose", x, perm=order) if order else write("Identity", x)


@_translates("transpose.int", "t")
def _transpose(write: Recipe, node: Node, x: Node, first: int = 0, second: int = -1) -> str:
    order = list(range(example(x).ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(write, node, x, order)  # type: ignore[return-value]


@_translates("slice.Tensor")
def _slice(write: Recipe, _node: Node, x: Node, axis: int, start: Any, end: Any, step: Any) -> str:
    bounds = (start or 0, 2**63 - 1 if end is None else end, axis, step)
    return write("Slice", x, *(write.integers([bound]) for bound in bounds))


@_translates("select.int")
def _select(write: Recipe, node: Node, x: Node, axis: int, index: Any) -> str:
    part = write("Gather", x, write.integers([index]), axis=axis)
    return write("Reshape", part, write.integers(example(node).shape), allowzero=1)


@_translates("split.Tensor", "split_with_sizes")
def _split(write: Recipe, node: Node, x: Node, _sizes: object, axis: int) -> list[str]:
    parts, start = [], 0
    for part in example(node):
        end = start + part.shape[axis]
        parts.append(write("Slice", x, *(write.integers([bound]) for bound in (start, end, axis))))
        start = end
    return parts


@_translates("constant_pad_nd")
def _pad(
    write: Recipe, _node: Node, x: Node, pad: list[Any], value: float | None = None, mode: str = "constant"
) -> str:
    axes = [-1 - axis for axis in range(len(pad) // 2)]
    require(axes)
    return write("Pad", x, write.integers(pad[::2] + pad[1::2]), value, write.integers(axes), mode=mode)


def _pad_with(mode: str) -> Translation:
    def translate(write: Recipe, node: Node, x: Node, pad: list[Any]) -> str | list[str]:
        require(
            all(isinstance(size, int) and size >= 0 for size in pad)
        )  # PyTorch crops after it pads, and ONNX before
        return _pad(write, node, x, pad, mode=mode)

    return translate


def _whole_factors(node: Node, x: Node, given: Sequence[float | None]) -> list[int] | None:
    """By which each axis grows, if they are small. PyTorch then picks the inputs that exact arithmetic does."""
    factors = []
    for before, after, scale in zip(example(x).shape[2:], example(node).shape[2:], given, strict=True):
        # With a factor, the size follows from it, though tracing cannot prove that.
        fits = (n for n in range(1, 9) if (scale == n if scale else statically_known_true(after == n * before)))
        factors.append(next(fits, 0))
    return factors if all(factors) else None


@_translates(*(f"{kind}{axes}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for axes in (1, 2, 3)))
def _nearest(write: Recipe, node: Node, x: Node, _size: object, *scales: float | None) -> str:
    require(_whole_factors(node, x, scales))
    keys = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return write("Resize", x, None, None, write.integers(example(node).shape), **keys)


@_translates("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d")
def _interpolate(write: Recipe, node: Node, x: Node, _size: object, aligns_corners: bool, *scales: float | None) -> str:
    require(aligns_corners or not any(scales) or _whole_factors(node, x, scales))
    keys = {
        "mode": "cubic" if "cubic" in name_of_node(node) else "linear",
        "coordinate_transformation_mode": "align_corners" if aligns_corners else "half_pixel",
    }
    return write("Resize", x, None, None, write.integers(example(node).shape), **keys)


# Functions of single elements


def _applying(op: str, arity: int = 1) -> Translation:
    return lambda write, _node, *operands: write(op, *operands[:arity])


def _adding(op: str) -> Translation:
    return lambda write, _node, a, b, alpha: write(op, a, b if alpha == 1 else write("Mul", b, alpha))


@_translates("elu")
def _elu(write: Recipe, _node: Node, x: Node, alpha: float, scale: float, input_scale: float) -> str:
    require(input_scale == 1)
    return write("Selu", x, alpha=_number(alpha), gamma=_number(scale))


@_translates("softplus")
def _softplus(write: Recipe, _node: Node, x: Node, beta: float, threshold: float) -> str:
    require(beta == 1)
    return write("Where", write("Greater", x, threshold), x, write("Softplus", x))


_SAME_NAMES = ("Abs", "Erf", "Exp", "HardSwish", "Log", "Mish", "Neg", "Reciprocal", "Relu", "Sigmoid", "Sqrt", "Tanh")
_TRANSLATIONS |= {op.lower(): _applying(op) for op in _SAME_NAMES}
_TRANSLATIONS |= {
    "clone": _applying("Identity"),
    "alias": _applying("Identity"),
    "detach": _applying("Identity"),
    "silu": _applying("Swish"),
    "hardtanh": _applying("Clip", 3),
    "clamp": _applying("Clip", 3),
    "clamp_min": _applying("Max", 2),
    "clamp_max": _applying("Min", 2),
    "maximum": _applying("Max", 2),
    "minimum": _applying("Min", 2),
    "mul.Tensor": _applying("Mul", 2),
    "mul.Scalar": _applying("Mul", 2),
    "div.Tensor": _applying("Div", 2),
    "div.Scalar": _applying("Div", 2),
    "pow.Tensor_Scalar": _applying("Pow", 2),
    "_prelu_kernel": _applying("PRelu", 2),
    "add.Tensor": _adding("Add"),
    "sub.Tensor": _adding("Sub"),
    "rsub.Scalar": lambda write, node, a, b, alpha: _adding("Sub")(write, node, b, a, alpha),
    "rsqrt": lambda write, _, x: write("Reciprocal", write("Sqrt", x)),
    "gelu": lambda write, _, x, kind: write("Gelu", x, approximate=kind),
    "hardsigmoid": lambda write, _, x: write("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    "leaky_relu": lambda write, _, x, slope: write("LeakyRelu", x, alpha=_number(slope)),
    "_softmax": lambda write, _, x, axis, _widens: write("Softmax", x, axis=axis),
    "_log_softmax": lambda write, _, x, axis, _widens: write("LogSoftmax", x, axis=axis),
    "mean.dim": _reduction("ReduceMean"),
    "sum.dim_IntList": _reduction("ReduceSum"),
    "amax": _reduction("ReduceMax"),
    "cat": lambda write, _, parts, axis: write("Concat", *parts, axis=axis),
    "pixel_shuffle": lambda write, _, x, side: write("DepthToSpace", x, blocksize=int(_number(side)), mode="CRD"),
    "pixel_unshuffle": lambda write, _, x, side: write("SpaceToDepth", x, blocksize=int(_number(side)), mode="CRD"),
}
for _axes in (1, 2, 3):
    _TRANSLATIONS |= {f"reflection_pad{_axes}d": _pad_with("reflect"), f"replication_pad{_axes}d": _pad_with("edge")}


def recipe_for(node: Node, symbols: Container[Any]) -> Recipe | None:
    """If it has one. That of a node which returns a tuple gives the items that are used."""
    translation = _TRANSLATIONS.get(name_of_node(node))
    items = used_items(node) if isinstance(example(node), tuple | list) else {0: node}
    if not translation or not items or not all(is_plain(example(item)) for item in items.values()):
        return None
    write = Recipe(node, example(next(iter(items.values()))).dtype, symbols)
    try:
        results = translation(write, node, *arguments_of(node).values())
        results = [results] if isinstance(results, str) else results
        require(all(0 <= number < len(results) for number in items))
    except Error:
        return None
    write.finish({item: results[number] for number, item in items.items()})
    return write
