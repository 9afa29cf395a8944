"""Turns the strides of arrays into a problem's layouts, and back."""

import math
import re
from typing import NamedTuple

from .problem import joined

Shape = tuple[int, ...]

CPU = -1
FILTERS = ("w", "dw")
TENSORS = ("x", "y", "dx", "dy", "residual", *FILTERS)
_BLOCKS = (8, 16)


class Spec(NamedTuple):
    """All about an array but its address."""

    shape: Shape
    strides: Shape  # in elements
    dtype: str
    device: int  # the number of a GPU, or CPU

    @property
    def element_bytes(self) -> int:
        return 1 if self.dtype == "bool" else int(re.sub(r"\D", "", self.dtype)) // 8

    @property
    def span_bytes(self) -> int:
        if 0 in self.shape:
            return 0
        last = sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.element_bytes

    def lies_as(self, strides: Shape) -> bool:
        return 0 in self.shape or all(
            extent == 1 or own == other for extent, own, other in zip(self.shape, self.strides, strides, strict=True)
        )

    def without_repeats(self) -> "Spec":
        """With an extent of 1 wherever a stride of 0 repeats the elements."""
        extents = (
            extent if stride else min(extent, 1) for extent, stride in zip(self.shape, self.strides, strict=True)
        )
        return self._replace(shape=tuple(extents))

    def is_in(self, layout: str) -> bool:
        return self.lies_as(dense_strides(self.shape, layout))

    def is_channels_last(self) -> bool:
        """Whether channels lie closer together than pixels, with or without gaps."""
        pixels = [stride for extent, stride in zip(self.shape[2:], self.strides[2:], strict=True) if extent > 1]
        return bool(pixels) and self.shape[1] > 1 and 0 < self.strides[1] < min(pixels)


def dense_strides(shape: Shape, layout: str = "nchw") -> Shape:
    dimensions = {"n": [0], "o": [0], "c": [1], "i": [1], "h": list(range(2, len(shape))), "w": []}
    strides, step = [0] * len(shape), 1
    for dimension in reversed([d for letter in layout for d in dimensions[letter] if d < len(shape)]):
        strides[dimension] = step
        step *= max(shape[dimension], 1)
    return tuple(strides)


def memory_spec(size: int, device: int) -> Spec:
    return Spec((size,), (1,), "uint8", device)


def is_operand(name: str) -> bool:
    """Of an expression."""
    return name.removeprefix("x").isdigit()


def keys_for(name: str, spec: Spec, rank: int) -> dict[str, str | None]:
    """The keys that describe this array as an argument of `rank` logical dimensions, if any do."""
    if (name not in TENSORS and not is_operand(name)) or 0 in spec.shape:
        return {}
    layout, strides = f"{name}.layout", f"{name}.strides"
    if len(spec.shape) == rank:
        steps = (stride if extent > 1 else 0 for extent, stride in zip(spec.shape, spec.strides, strict=True))
        return {layout: None, strides: joined(steps)}
    if len(spec.shape) == rank + 1 and name not in FILTERS and spec.shape[-1] in _BLOCKS:
        return {layout: f"nchw{spec.shape[-1]}c", strides: None}
    return {}


def with_block(shape: Shape, strides: Shape, block: int) -> tuple[Shape, Shape]:
    """An array has a block of channels as its last dimension."""
    if block == 1:
        return shape, strides
    return (shape[0], math.ceil(shape[1] / block), *shape[2:], block), (*strides, 1)
