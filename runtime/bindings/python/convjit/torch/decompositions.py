"""Keeps tracing from taking apart the operators for which PyTorch has kernels.

While it traces, PyTorch replaces some operators by Python code that a fusing compiler would join again. Run one by one,
those pieces take many times as long. It has no public way to decline them, so they are set aside for the trace.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

_aten = torch.ops.aten
_KEYS = (torch.DispatchKey.Autograd, torch.DispatchKey.CompositeImplicitAutograd)
_RESIZES = (
    *(f"{name}{axes}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for axes in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d", "upsample_trilinear3d"),
)
_OTHERS = ("dropout", "hardshrink", "softshrink", "multi_margin_loss", "multilabel_margin_loss_forward")


def _resize_by(kernel: Any) -> Callable[..., Any]:
    """Stands for the overload that takes a size or factors. PyTorch's own needs sizes that are not symbolic."""

    def resize(x: torch.Tensor, size: Sequence[int] | None, *rest: Any) -> Any:
        *flags, factors = rest
        size = size or [torch.sym_int(extent * factor) for extent, factor in zip(x.shape[2:], factors, strict=True)]
        return kernel(x, size, *flags, *(factors or ()))

    return resize


def _like_the_input(dy: torch.Tensor, _output_shape: Sequence[int], shape: Sequence[int], *_: Any) -> torch.Tensor:
    """Describes the gradient of a resize, which PyTorch cannot always do for symbolic sizes."""
    return dy.new_empty(shape)


@contextlib.contextmanager
def _with_kernels(operator: Any, kernels: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """They take the place of the operator's decompositions."""
    usual = dict(operator.py_kernels)

    def install(table: Mapping[Any, Any]) -> None:
        operator.py_kernels.clear()
        operator.py_kernels.update(table)
        operator._dispatch_cache.clear()

    install({**kernels, **{key: kernel for key, kernel in usual.items() if key not in _KEYS}})
    try:
        yield
    finally:
        install(usual)


@contextlib.contextmanager
def keeping_native_operators() -> Iterator[None]:
    """PyTorch compiles one graph at a time, so no other back end sees the change."""
    with contextlib.ExitStack() as stack:
        for name in (*_RESIZES, *_OTHERS):
            stack.enter_context(_with_kernels(getattr(_aten, name).default, {}))
        for name in _RESIZES:
            resize, gradient = getattr(_aten, name), getattr(_aten, f"{name}_backward").default
            stack.enter_context(_with_kernels(resize.vec, dict.fromkeys(_KEYS, _resize_by(resize.default))))
            stack.enter_context(_with_kernels(gradient, {torch.DispatchKey.Meta: _like_the_input}))
        yield
