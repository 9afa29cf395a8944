"""The functions on PyTorch's tensors, with their gradients."""

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .. import settings
from ..errors import UnsupportedError
from ..forward import Arrays, forward_plan, run_adopted, run_plainly, shortcuts
from ..operators import Convolution, Operator, Pooling
from . import gradients
from .tensors import TORCH

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_CAST = (torch.float32, torch.float16, torch.bfloat16)  # by autocast


def _refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise UnsupportedError("convjit's functions have no second derivatives, which create_graph=True asks for")


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, conv: Convolution, *tensors: torch.Tensor) -> Any:
        plan = forward_plan(TORCH, conv, tensors)
        ctx.problem = plan.problem
        ctx.save_for_backward(*tensors[:2])
        return tuple(plan(tensors))

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> Any:
        _refuse_second_derivatives()
        x, w = ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:]
        return None, *gradients.of_convolution(ctx.problem, dy, x, w, wanted)[: len(wanted)]


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pool: Pooling, x: torch.Tensor) -> Any:
        keeps_own_indices = pool.name == "maxpool" and not pool.indices
        plan = forward_plan(TORCH, pool._replace(indices="compact") if keeps_own_indices else pool, (x,))
        y, *indices = plan([x])
        saved = {"x": x} if pool.name == "lppool" else {"indices": indices[0]} if indices else {}
        ctx.problem, ctx.names = plan.problem, list(saved)
        ctx.save_for_backward(*saved.values())
        return (y,) if keeps_own_indices else (y, *indices)

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor, *_: torch.Tensor) -> Any:
        _refuse_second_derivatives()
        return None, gradients.of_pooling(ctx.problem, dy, **dict(zip(ctx.names, ctx.saved_tensors, strict=True)))


def _run(operator: Operator, tensors: Arrays) -> list[Any]:
    if not torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in tensors):
        return run_plainly(TORCH, operator, tensors)
    function: Any = _Convolve if isinstance(operator, Convolution) else _Pool
    return list(function.apply(operator, *tensors))


def _under_autocast(operator: Operator, tensors: Arrays) -> list[Any]:
    """As in PyTorch, a convolution rounds its operands to the half type. A CPU pools three axes in float32."""
    device = tensors[0].device.type
    half, tensors = torch.get_autocast_dtype(device), tuple(map(TORCH.adopt, tensors))
    if isinstance(operator, Convolution):
        tensors = tuple(tensor.to(half) if tensor.dtype in _CAST else tensor for tensor in tensors)
    elif device == "cpu" and isinstance(operator, Pooling) and operator.axes == 3:
        tensors = tuple(tensor.float() if tensor.dtype == half else tensor for tensor in tensors)
    return run_adopted(TORCH, operator, tensors, _run)


def on_tensors(operator: Operator, tensors: Arrays) -> list[Any]:
    if is_dynamo_compiling():
        return list(torch.compiler.disable(on_tensors)(operator, tensors))
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise UnsupportedError("convjit's functions have no forward-mode derivatives")
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise UnsupportedError("torch.jit.trace cannot record convjit's functions; use those of torch.nn.functional")
    if torch.is_autocast_enabled("cpu" if tensors[0].is_cpu else "cuda"):
        return _under_autocast(operator, tensors)
    for tensor in tensors:  # what DLPack does not tell
        if type(tensor) not in _PLAIN or tensor.is_neg() or (tensor.requires_grad and torch.is_grad_enabled()):
            return run_adopted(TORCH, operator, tensors, _run)
    parameters = (settings.current.number, torch.get_num_threads(), operator)
    return shortcuts.run(parameters, tensors) or run_adopted(TORCH, operator, tensors, _run)
