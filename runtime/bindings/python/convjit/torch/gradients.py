"""The backward passes of a forward problem."""

from collections.abc import Sequence

import torch

from .tensors import run, spec_of

Gradient = torch.Tensor | None


def of_convolution(
    problem: str, dy: torch.Tensor, x: torch.Tensor, w: torch.Tensor, wanted: Sequence[bool]
) -> tuple[Gradient, Gradient, Gradient]:
    """Those of x, w and the bias that are wanted."""
    wants_x, wants_w, wants_bias = (*wanted, False)[:3]
    dx = dw = dbias = None
    if wants_x:
        (dx,) = run(problem, {"pass": "backward_data", "bias": None}, dy=dy, w=w)
    if wants_w:
        # In the layout of w, or PyTorch would copy it.
        layout = "ohwi" if spec_of(w).is_channels_last() else None
        keys = {"pass": "backward_filter", "bias": int(wants_bias), "dw.layout": layout}
        dw, dbias = (*run(problem, keys, x=x, dy=dy), None)[:2]
    elif wants_bias:
        dbias = dy.sum([0, *range(2, dy.ndim)])
    return dx, dw, dbias


def of_pooling(problem: str, dy: torch.Tensor, **saved: torch.Tensor) -> torch.Tensor:
    return run(problem, {"pass": "backward"}, dy=dy, **saved)[0]
