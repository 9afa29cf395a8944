"""Keeps each filter packed, with its batch norm folded in, for as long as its tensors live and stay the same."""

import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from .. import _core
from ..operators import Convolution
from ..plan import Plan
from .tensors import spec_of

Tensors = Mapping[str, torch.Tensor]  # w, and any of bias, scale, shift, mean and variance


def _stamp(tensors: Tensors) -> list[Any]:
    try:
        return [(tensor.data_ptr(), tensor._version) for tensor in tensors.values()]
    except RuntimeError:  # those that were made in inference mode have no version
        return [(tensor.data_ptr(), tensor.is_inference() or tensor._version) for tensor in tensors.values()]


def _factors(tensors: Tensors, eps: float) -> torch.Tensor:
    """By which the batch norm multiplies each channel."""
    return torch.rsqrt(tensors["variance"].double() + eps) * tensors.get("scale", 1)


def _folded_bias(tensors: Tensors, eps: float) -> torch.Tensor | None:
    bias = tensors.get("bias")
    if "mean" in tensors:
        centred = tensors.get("bias", 0) - tensors["mean"].double()
        bias = centred * _factors(tensors, eps) + tensors.get("shift", 0)
    return None if bias is None else bias.detach().to(tensors["w"].dtype, copy=True).contiguous()


def _folded_filter(tensors: Tensors, eps: float, conv: Convolution) -> torch.Tensor:
    w = tensors["w"].detach()
    if "mean" not in tensors:
        return w.resolve_neg().contiguous()
    by_group = w.reshape(conv.groups, -1, w.shape[1], w.shape[2:].numel())
    factors = _factors(tensors, eps).reshape((conv.groups, 1, -1, 1) if conv.is_transposed else (conv.groups, -1, 1, 1))
    return (by_group * factors).to(w.dtype).reshape(w.shape).contiguous()


class Filter:
    """One state of a layer's tensors. It holds their memory, so that no other tensor can take their addresses."""

    def __init__(self, key: Hashable, tensors: Tensors, eps: float) -> None:
        self._stamp, self._strides = _stamp(tensors), tensors["w"].stride()
        self._storages = [tensor.untyped_storage() for tensor in tensors.values()]
        self._watchers = [weakref.ref(tensor, lambda _: _filters.pop(key, None)) for tensor in tensors.values()]
        # Writes through `.data`, and some of PyTorch's own, leave the version as it is.
        self._ranges = [(t.data_ptr(), spec_of(t).span_bytes) for t in tensors.values() if t.is_cpu]
        self._fingerprint = _core.fingerprint(self._ranges)
        self.bias = _folded_bias(tensors, eps)
        self.packed: dict[int, torch.Tensor] = {}  # by cj_packed_id

    def is_current(self, tensors: Tensors) -> bool:
        return (
            _stamp(tensors) == self._stamp
            and tensors["w"].stride() == self._strides
            and _core.fingerprint(self._ranges) == self._fingerprint
        )


_filters: dict[Hashable, Filter] = {}


def packed_filter(tensors: Tensors, eps: float, conv: Convolution, plan: Plan) -> tuple[torch.Tensor, Any]:
    """With its bias, if it has one. Graphs and models that share the tensors share these too."""
    key = (eps, conv, *tensors, *map(id, tensors.values()))
    known = _filters.get(key)
    if known is None or not known.is_current(tensors):
        known = _filters[key] = Filter(key, tensors, eps)
    packed_id = plan.kernel.packed_id
    if packed_id not in known.packed:
        known.packed[packed_id] = plan.pack(_folded_filter(tensors, eps, conv))
    return known.packed[packed_id], known.bias


def forget_filters() -> None:
    """Frees all packed filters. Each is packed again when it is next used."""
    _filters.clear()
