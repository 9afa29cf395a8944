"""Keeps each filter packed, with its batch norm folded in, for as long as its tensors live and stay the same."""

import operator
import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _core
from ..operators import Convolution
from ..plan import Plan
from .tensors import spec_of

Tensors = Mapping[str, torch.Tensor]  # w, and any of bias, scale, shift, mean and variance
_MOST_READ_WHOLE = 8192  # by `fingerprint`


def _stamp(tensors: Collection[torch.Tensor], filters: Collection[torch.Tensor]) -> list[Any]:
    try:
        versions = list(map(operator.attrgetter("_version"), tensors))
    except RuntimeError:  # those that were made in inference mode have no version
        versions = [tensor.is_inference() or tensor._version for tensor in tensors]
    return [*versions, *map(id, tensors), *map(torch.Tensor.data_ptr, tensors), *map(torch.Tensor.stride, filters)]


def _ranges_of(tensor: torch.Tensor) -> list[tuple[int, int]]:
    """A tensor that has no version, and is no parameter, is likely to be written. Short ranges are read whole."""
    start, size = tensor.data_ptr(), spec_of(tensor).span_bytes
    if not tensor.is_inference() or isinstance(tensor, torch.nn.Parameter):
        return [(start, size)]
    return [(start + offset, min(_MOST_READ_WHOLE, size - offset)) for offset in range(0, size, _MOST_READ_WHOLE)]


class _State:
    """Tells whether some tensors have changed."""

    def __init__(self, tensors: Collection[torch.Tensor], filters: Collection[torch.Tensor]) -> None:
        self._stamp = _stamp(tensors, filters)
        # Writes through `.data`, and some of PyTorch's own, leave the version as it is.
        self._ranges = [part for tensor in tensors if tensor.is_cpu for part in _ranges_of(tensor)]
        self._fingerprint = _core.fingerprint(self._ranges)

    def holds(self, tensors: Collection[torch.Tensor], filters: Collection[torch.Tensor]) -> bool:
        return _stamp(tensors, filters) == self._stamp and _core.fingerprint(self._ranges) == self._fingerprint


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
        self.state = _State(tensors.values(), [tensors["w"]])
        self._storages = [tensor.untyped_storage() for tensor in tensors.values()]
        self._watchers = [weakref.ref(tensor, lambda _: _filters.pop(key, None)) for tensor in tensors.values()]
        self.sources = list(map(id, tensors.values()))
        self.bias = _folded_bias(tensors, eps)
        self.packed: dict[int, torch.Tensor] = {}  # by cj_packed_id


_filters: dict[Hashable, Filter] = {}


def _forget_stepped(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A fused optimizer leaves the versions as they are."""
    stepped = {id(tensor) for group in optimizer.param_groups if group.get("fused") for tensor in group["params"]}
    for key, known in list(_filters.items()) if stepped else []:
        if not stepped.isdisjoint(known.sources):
            _filters.pop(key, None)


register_optimizer_step_post_hook(_forget_stepped)


class Layer(NamedTuple):
    numbers: dict[str, int]  # of its tensors, among a segment's constants
    eps: float
    conv: Convolution
    plan: Plan

    def filter(self, constants: Sequence[torch.Tensor]) -> Filter:
        """Graphs and models that share the tensors share this too."""
        tensors = {name: constants[number] for name, number in self.numbers.items()}
        key = (self.eps, self.conv, *tensors, *map(id, tensors.values()))
        known = _filters.get(key)
        if known is None or not known.state.holds(tensors.values(), [tensors["w"]]):
            known = _filters[key] = Filter(key, tensors, self.eps)
        if self.plan.kernel.packed_id not in known.packed:
            known.packed[self.plan.kernel.packed_id] = self.plan.pack(
                {"w": _folded_filter(tensors, self.eps, self.conv)}
            )
        return known


class FilterSet:
    """The filters of a segment's layers. One look at all their tensors costs far less than one for each layer."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self._latest: tuple[_State, list[weakref.ref[Filter]], list[int]] | None = None

    def addresses(self, constants: Sequence[torch.Tensor], weights: Sequence[torch.Tensor]) -> tuple[list[int], object]:
        """Of each layer's packed filter and bias, and what keeps those alive."""
        if self._latest:
            state, references, addresses = self._latest
            alive = [reference() for reference in references]
            if all(alive) and state.holds(constants, weights):
                return addresses, alive
        state, filters = _State(constants, weights), [layer.filter(constants) for layer in self.layers]
        addresses = []
        for layer, known in zip(self.layers, filters, strict=True):
            bias = 0 if known.bias is None else known.bias.data_ptr()
            addresses += [known.packed[layer.plan.kernel.packed_id].data_ptr(), bias]
        self._latest = state, [weakref.ref(known) for known in filters], addresses
        return addresses, filters


def forget_filters() -> None:
    """Frees all packed filters. Each is packed again when it is next used."""
    _filters.clear()
