"""ATen's backward operators, on convjit."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from .. import settings
from ..operators import Convolution, Operator, Pooling
from . import gradients, ledger
from .aten import arguments_of
from .tensors import math_for, spec_of


def _of_convolution(conv: Convolution, wanted: Sequence[bool]) -> Callable[..., Any]:
    def convolution_backward(dy: torch.Tensor, x: torch.Tensor, w: torch.Tensor) -> Any:
        layout = "nhwc" if spec_of(x).is_channels_last() else "nchw"
        problem = conv.problem(math_for(x.get_device()), spec_of(x), spec_of(w))
        return gradients.of_convolution(f"{problem} layout={layout}", dy, x, w, wanted)

    return convolution_backward


def _of_pooling(pool: Pooling) -> Callable[..., Any]:
    def pooling_backward(dy: torch.Tensor, x: torch.Tensor, indices: torch.Tensor | None = None) -> torch.Tensor:
        sized = pool._replace(size=dy.shape[2:]) if pool.is_adaptive else pool
        is_last = spec_of(x).is_channels_last() if indices is None else spec_of(indices).is_in("nhwc")
        problem = f"{sized.problem(settings.current.math, spec_of(x))} layout={'nhwc' if is_last else 'nchw'}"
        if indices is None:
            return gradients.of_pooling(problem, dy)
        return gradients.of_pooling(problem, dy, indices=indices if is_last else indices.contiguous())

    return pooling_backward


def replace(node: Node, operator: Operator) -> None:
    given = arguments_of(node)
    node.args, node.kwargs = tuple(value for value in given.values() if isinstance(value, Node)), {}
    if isinstance(operator, Convolution):
        node.target = ledger.timed(ledger.KERNELS, _of_convolution(operator, given["output_mask"]))
    else:
        node.target = ledger.timed(ledger.KERNELS, _of_pooling(operator))
