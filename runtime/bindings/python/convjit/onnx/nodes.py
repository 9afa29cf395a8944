"""The problem that an ONNX node means."""

from collections.abc import Sequence
from typing import Any

import onnx

from ..errors import InvalidError, UnsupportedError
from ..problem import TYPES, joined, spell_keys

Shape = Sequence[int]

OPERATORS = {
    "Conv": "conv",
    "ConvTranspose": "conv_transpose",
    "MaxPool": "maxpool",
    "AveragePool": "avgpool",
    "LpPool": "lppool",
    "GlobalMaxPool": "maxpool",
    "GlobalAveragePool": "avgpool",
    "GlobalLpPool": "lppool",
}
_PADDINGS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower", "VALID": "valid", "NOTSET": None}


class _Attributes:
    """Each is taken once, and any that is left is an error."""

    def __init__(self, node: onnx.NodeProto, axes: int) -> None:
        self._left = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        self._axes = axes

    def number(self, name: str, default: int) -> float:
        value = self._left.pop(name, default)
        if not isinstance(value, int | float):
            raise InvalidError(f"{name} is not a number")
        return value

    def flag(self, name: str) -> bool:
        value = self.number(name, 0)
        if value not in (0, 1):
            raise InvalidError(f"{name} is {value}, and not 0 or 1")
        return bool(value)

    def integers(self, name: str, default: int | None = None, per_axis: int = 1) -> list[int]:
        """Empty if it is absent and has no default."""
        count = per_axis * self._axes
        if name not in self._left:
            return [] if default is None else [default] * count
        values = self._left.pop(name)
        if not isinstance(values, list) or len(values) != count or not all(isinstance(v, int) for v in values):
            raise InvalidError(f"{name} must be {count} integers")
        return values

    def padding(self) -> tuple[str | None, list[tuple[int, int]]]:
        """The word for it if there is one, and each axis's begin and end."""
        word: Any = self._left.pop("auto_pad", b"") or b"NOTSET"
        word = word.decode(errors="replace") if isinstance(word, bytes) else str(word)
        pads = self.integers("pads", 0, per_axis=2)
        if word not in _PADDINGS:
            raise InvalidError(f"auto_pad is {word!r}")
        if _PADDINGS[word] and any(pads):
            raise InvalidError("it has both auto_pad and pads")
        return _PADDINGS[word], list(zip(pads[: self._axes], pads[self._axes :], strict=True))

    def finish(self) -> None:
        if self._left:
            raise UnsupportedError(f"convjit does not know the attribute {', '.join(map(repr, self._left))}")


def _spell_sides(sides: Sequence[tuple[int, int]]) -> str:
    return joined(f"{begin}:{end}" for begin, end in sides)


def _window(attributes: _Attributes) -> dict[str, object]:
    word, sides = attributes.padding()
    strides, dilations = attributes.integers("strides", 1), attributes.integers("dilations", 1)
    return {"stride": joined(strides), "dilation": joined(dilations), "pad": word or _spell_sides(sides)}


def _transposed_window(attributes: _Attributes, inputs: Shape, kernel: Shape) -> dict[str, object]:
    word, sides = attributes.padding()
    strides, dilations = attributes.integers("strides", 1), attributes.integers("dilations", 1)
    extras, outputs = attributes.integers("output_padding", 0), attributes.integers("output_shape")
    if not outputs and word in ("same", "same_lower"):
        outputs = [extent * stride for extent, stride in zip(inputs, strides, strict=True)]
    for axis, output in enumerate(outputs):
        whole = strides[axis] * (inputs[axis] - 1) + extras[axis] + (kernel[axis] - 1) * dilations[axis] + 1
        cut = max(whole - output, 0)
        begin = cut // 2 if word == "same" else cut - cut // 2
        sides[axis] = begin, cut - begin
        extras[axis] += max(output - whole, 0)
    return {
        "stride": joined(strides),
        "dilation": joined(dilations),
        "pad": _spell_sides(sides),
        "output_pad": joined(extras),
    }


def _convolution(node: onnx.NodeProto, attributes: _Attributes, x: Shape, w: Shape) -> dict[str, object]:
    if len(w) != len(x) or attributes.integers("kernel_shape") not in ([], list(w[2:])):
        raise InvalidError(f"its weights, of shape {joined(w)}, do not suit its input or its kernel_shape")
    groups, is_transposed = attributes.number("group", 1), node.op_type == "ConvTranspose"
    if x[1] != (w[0] if is_transposed else w[1] * groups):
        raise InvalidError(f"its weights, of shape {joined(w)}, do not suit {x[1]} channels and group={groups}")
    keys = {"filters": w[1] * groups if is_transposed else w[0], "kernel": joined(w[2:]), "groups": groups}
    window = _transposed_window(attributes, x[2:], w[2:]) if is_transposed else _window(attributes)
    return keys | window | {"bias": int(any(node.input[2:]))}


def _pooling(node: onnx.NodeProto, attributes: _Attributes) -> dict[str, object]:
    keys: dict[str, object] = {"p": attributes.number("p", 2)} if "Lp" in node.op_type else {}
    if node.op_type.startswith("Global"):
        return keys | {"output": 1}
    keys |= {"kernel": joined(attributes.integers("kernel_shape")) or None, **_window(attributes)}
    if attributes.flag("ceil_mode"):
        keys["round"] = "ceil"
    if node.op_type == "AveragePool":
        keys["divisor"] = "padded" if attributes.flag("count_include_pad") else "valid"
    if node.op_type == "MaxPool" and any(node.output[1:]):
        keys["indices"] = "flat"
    return keys


def problem_of(node: onnx.NodeProto, element: int, shapes: Sequence[Shape]) -> tuple[str, str]:
    """Takes the shapes of x and of any w. Also returns a remark, if the problem cannot say all that the node does."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element).name
    if dtype not in TYPES:
        raise UnsupportedError(f"its type is {dtype}")
    x, *others = shapes
    attributes = _Attributes(node, len(x) - 2)
    keys = _convolution(node, attributes, x, others[0]) if others else _pooling(node, attributes)
    is_by_column = node.op_type == "MaxPool" and attributes.flag("storage_order")
    attributes.finish()
    remark = "its indices count within each plane, and ONNX's through the whole tensor" if "indices" in keys else ""
    if remark and is_by_column:
        remark += "; storage_order=1 also wants them by columns"
    return f"{OPERATORS[node.op_type]} {spell_keys({'input': joined(x), 'type': TYPES[dtype]} | keys)}", remark
