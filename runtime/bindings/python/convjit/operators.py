"""PyTorch's parameters of convolution and pooling, and the problems that they mean."""

import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .errors import InvalidError, UnsupportedError
from .layouts import Spec
from .problem import TYPES, joined, spell_keys

Size = int | Sequence[int]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _listed(value: Any) -> list[Any]:
    return list(value) if _is_sequence(value) else [value]


def _integers(name: str, value: Any) -> str:
    try:
        return joined(map(operator.index, _listed(value)))
    except TypeError:
        raise TypeError(f"{name} must be an integer or a sequence of them, but is {value!r}") from None


def _common_keys(x: Spec) -> dict[str, object]:
    if x.dtype not in TYPES:
        raise UnsupportedError(f"the input is {x.dtype}, but must be one of {', '.join(TYPES)}")
    return {"input": joined(x.shape), "type": TYPES[x.dtype]}


class Convolution(NamedTuple):
    axes: int
    is_transposed: bool
    stride: Size
    padding: Size | str
    dilation: Size
    groups: int
    output_padding: Size = 0
    sides: Sequence[tuple[int, int]] = ()  # the padding before and after each axis, in place of `padding`

    def problem(self, math: str, x: Spec, w: Spec, bias: Spec | None = None) -> str:
        if len(w.shape) != self.axes + 2:
            raise InvalidError(f"the weight has the shape {w.shape}, but must have {self.axes + 2} dimensions")
        is_word = isinstance(self.padding, str)
        if is_word and self.padding not in ("same", "valid"):
            raise InvalidError(f"padding={self.padding!r} is neither 'same' nor 'valid'")
        groups, sides = operator.index(self.groups), joined(f"{begin}:{end}" for begin, end in self.sides)
        keys = _common_keys(x) | {
            "filters": w.shape[1] * max(groups, 1) if self.is_transposed else w.shape[0],
            "kernel": joined(w.shape[2:]),
            "stride": _integers("stride", self.stride),
            "pad": sides or (self.padding if is_word else _integers("padding", self.padding)),
            "output_pad": _integers("output_padding", self.output_padding) if self.is_transposed else None,
            "dilation": _integers("dilation", self.dilation),
            "groups": groups,
            "bias": 1 if bias else None,
            "math": None if math == "fast" else math,
        }
        return f"{'conv_transpose' if self.is_transposed else 'conv'} {spell_keys(keys)}"


class Pooling(NamedTuple):
    axes: int
    name: str
    size: Any  # of the kernel, or of the output if it is adaptive
    is_adaptive: bool = False
    stride: Size | None = None
    padding: Size = 0
    dilation: Size = 1
    ceil_mode: bool = False
    indices: str | None = None
    divisor: str | int | None = None
    norm: float | None = None

    def problem(self, _math: str, x: Spec) -> str:
        if not isinstance(self.norm, numbers.Real | None):
            raise TypeError(f"norm_type must be a number, but is {self.norm!r}")
        keys = _common_keys(x) | (self._bins(x) if self.is_adaptive else self._window())
        return f"{self.name} {spell_keys(keys | {'indices': self.indices, 'divisor': self.divisor, 'p': self.norm})}"

    def _window(self) -> dict[str, object]:
        return {
            "kernel": _integers("kernel_size", self.size),
            "stride": None if self.stride is None else _integers("stride", self.stride) or None,
            "pad": _integers("padding", self.padding),
            "dilation": _integers("dilation", self.dilation),
            "round": "ceil" if self.ceil_mode else None,
        }

    def _bins(self, x: Spec) -> dict[str, object]:
        sizes = _listed(self.size)
        if len(sizes) == self.axes:
            sizes = [extent if size is None else size for size, extent in zip(sizes, x.shape[2:], strict=True)]
        return {"output": _integers("output_size", sizes)}


Operator = Convolution | Pooling


def average(
    axes: int,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Pooling:
    word = "padded" if count_include_pad else "valid"
    divisor = word if divisor_override is None else operator.index(divisor_override)
    return Pooling(axes, "avgpool", kernel_size, False, stride, padding, 1, ceil_mode, divisor=divisor)


def frozen(parameters: Operator) -> Operator:
    """With tuples for lists and arrays, so that it can be a key."""
    kind: Callable[..., Operator] = type(parameters)
    return kind(*(tuple(_listed(value)) if _is_sequence(value) else value for value in parameters))
