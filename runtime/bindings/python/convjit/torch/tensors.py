"""Reads and allocates PyTorch's tensors."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch

from .. import settings
from ..errors import InvalidError, UnsupportedError
from ..frameworks import Framework, framework_of_export
from ..layouts import CPU, Spec
from ..plan import plan_for
from ..problem import with_keys

# Inductor's way past the dispatcher takes half the time. It is private, so a later PyTorch may lack it.
_empty_strided_cpu = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _device(number: int) -> torch.device:
    return torch.device("cpu") if number == CPU else torch.device("cuda", number)


def _is_misaligned(tensor: torch.Tensor) -> bool:
    """As a tensor may be that a file maps."""
    return tensor.data_ptr() % tensor.element_size() != 0


def readable(tensor: torch.Tensor) -> torch.Tensor:
    """It, or a copy if a kernel could not read its memory as it is."""
    return tensor.clone() if _is_misaligned(tensor) else tensor.resolve_neg()


def math_for(device: int) -> str:
    """On a GPU, PyTorch's convolutions may use TF32 unless they are told otherwise, and so may those in their place."""
    math = settings.current.math
    backend: Any = torch.backends.cudnn
    return "tf32" if math == "fast" and device != CPU and backend.conv.fp32_precision == "tf32" else math


class Torch(Framework):
    address = staticmethod(torch.Tensor.data_ptr)
    threads = staticmethod(torch.get_num_threads)

    def describe(self, array: Any) -> Hashable:
        return array.shape, array.stride(), array.dtype, array.device

    def spec(self, description: Any) -> Spec:
        shape, strides, dtype, device = description
        if device.type not in ("cpu", "cuda"):
            raise UnsupportedError(f"the device '{device}' is neither a CPU nor a CUDA GPU")
        return Spec(tuple(shape), strides, name_of(dtype), CPU if device.type == "cpu" else device.index)

    def allocator(self, spec: Spec) -> Callable[[], Any]:
        dtype, device = getattr(torch, spec.dtype), _device(spec.device)
        if spec.device == CPU and _empty_strided_cpu:
            return functools.partial(_empty_strided_cpu, tuple(spec.shape), tuple(spec.strides), dtype)
        return functools.partial(torch.empty_strided, spec.shape, spec.strides, dtype=dtype, device=device)

    def adopt(self, array: Any, is_written: bool = False) -> Any:
        if not isinstance(array, torch.Tensor):
            array = torch.utils.dlpack.from_dlpack(framework_of_export(array).adopt(array, is_written))
        if array.layout != torch.strided or array.is_nested:
            raise UnsupportedError("a tensor is sparse, nested or opaque")
        if torch.func.debug_unwrap(array, recurse=False) is not array:
            raise UnsupportedError("convjit's functions do not support vmap or the other transforms of torch.func")
        if is_written and (array.is_neg() or _is_misaligned(array)):
            raise InvalidError("an output cannot be a negated view, or misaligned")
        if is_written:
            torch.autograd.graph.increment_version(array)
        return readable(array)

    def dense(self, vector: Any) -> Any:
        return vector.contiguous()

    def refuse_gradients(self, arrays: Mapping[str, Any]) -> None:
        for name, tensor in arrays.items():
            if tensor.requires_grad and torch.is_grad_enabled():
                raise InvalidError(f"{name} requires a gradient, which a Kernel does not record; use torch.no_grad()")

    def stream(self, device: int) -> int | None:
        return None if device == CPU else int(torch.cuda.current_stream(device).cuda_stream)


TORCH = Torch()


def spec_of(tensor: torch.Tensor) -> Spec:
    return TORCH.spec(TORCH.describe(tensor))


def options_for(device: int) -> str:
    return settings.current.options(device, TORCH.threads())


def run(problem: str, keys: Mapping[str, object], **inputs: torch.Tensor) -> list[torch.Tensor]:
    """The outputs of the problem with those keys."""
    inputs = {name: readable(tensor) for name, tensor in inputs.items()}
    options = options_for(next(iter(inputs.values())).get_device())
    return plan_for(TORCH, with_keys(problem, keys), options, settings.current, inputs).run(inputs)
