"""Convolution and pooling with the signatures of torch.nn.functional."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from .dispatch import apply
from .operators import Convolution, Pooling, Size, average

Array = Any  # of NumPy, PyTorch or any library with DLPack
OutputSize = int | Sequence[int | None]


@dataclasses.dataclass(frozen=True)
class _Function:
    axes: int


class Conv(_Function):
    """Cross-correlates N x C x ... images with filters x C/groups x ... weights."""

    def __call__(
        self,
        input: Array,
        weight: Array,
        bias: Array = None,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
    ) -> Array:
        conv = Convolution(self.axes, False, stride, padding, dilation, groups)
        return apply(conv, input, weight) if bias is None else apply(conv, input, weight, bias)


class ConvTranspose(_Function):
    """The adjoint of a convolution, with C x filters/groups x ... weights."""

    def __call__(
        self,
        input: Array,
        weight: Array,
        bias: Array = None,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        dilation: Size = 1,
    ) -> Array:
        conv = Convolution(self.axes, True, stride, padding, dilation, groups, output_padding)
        return apply(conv, input, weight) if bias is None else apply(conv, input, weight, bias)


class MaxPool(_Function):
    """The maximum of each window, and with `return_indices` its position in the plane too."""

    def __call__(
        self,
        input: Array,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        indices = "flat" if return_indices else None
        pool = Pooling(self.axes, "maxpool", kernel_size, False, stride, padding, dilation, ceil_mode, indices)
        return apply(pool, input)


class AvgPool(_Function):
    """The mean of each window."""

    def __call__(
        self,
        input: Array,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Array:
        pool = average(self.axes, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
        return apply(pool, input)


class LpPool(_Function):
    """The norm of each window. Unlike PyTorch, it takes absolute values, and does not rescale a window cut short."""

    def __call__(
        self, input: Array, norm_type: float, kernel_size: Size, stride: Size | None = None, ceil_mode: bool = False
    ) -> Array:
        pool = Pooling(self.axes, "lppool", kernel_size, stride=stride, ceil_mode=ceil_mode, norm=norm_type)
        return apply(pool, input)


class AdaptiveMaxPool(_Function):
    """The maximum of each of so many bins, and with `return_indices` its position in the plane too."""

    def __call__(self, input: Array, output_size: OutputSize, return_indices: bool = False) -> Any:
        return apply(
            Pooling(self.axes, "maxpool", output_size, True, indices="flat" if return_indices else None), input
        )


class AdaptiveAvgPool(_Function):
    """The mean of each of so many bins."""

    def __call__(self, input: Array, output_size: OutputSize) -> Array:
        return apply(Pooling(self.axes, "avgpool", output_size, True), input)


conv1d, conv2d, conv3d = map(Conv, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(ConvTranspose, (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = map(MaxPool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(AvgPool, (1, 2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(LpPool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(AdaptiveMaxPool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(AdaptiveAvgPool, (1, 2, 3))
