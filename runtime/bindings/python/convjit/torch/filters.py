"""Folds a batch norm into a frozen filter and packs it, for a layer that is not part of a compiled model."""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import torch

from ..operators import Convolution
from ..plan import Plan
from .tensors import readable
from .weights import Weights, is_capturing, packed_from, packed_ids

Tensors = Mapping[str, torch.Tensor]  # w, and any of bias, scale, shift, mean and variance


def _factors(tensors: Tensors, eps: float) -> torch.Tensor:
    """By which the batch norm multiplies each channel."""
    return torch.rsqrt(tensors["variance"].double() + eps) * tensors.get("scale", 1)


def _folded_bias(tensors: Tensors, eps: float) -> torch.Tensor:
    """Empty if there is none."""
    bias = tensors.get("bias", tensors["w"].new_empty(0))
    if "mean" in tensors:
        centred = tensors.get("bias", 0) - tensors["mean"].double()
        bias = centred * _factors(tensors, eps) + tensors.get("shift", 0)
    return bias.detach().to(tensors["w"].dtype, copy=True).contiguous()


def _folded_filter(tensors: Tensors, eps: float, conv: Convolution) -> torch.Tensor:
    w = tensors["w"].detach()
    if "mean" not in tensors:
        return readable(w).contiguous()
    by_group = w.reshape(conv.groups, -1, w.shape[1], w.shape[2:].numel())
    factors = _factors(tensors, eps).reshape((conv.groups, 1, -1, 1) if conv.is_transposed else (conv.groups, -1, 1, 1))
    return (by_group * factors).to(w.dtype).reshape(w.shape).contiguous()


class Source(NamedTuple):
    """What a layer's packed filter is made of."""

    numbers: dict[str, int]  # of its tensors, among a segment's constants
    eps: float
    conv: Convolution

    def _key(self, constants: Sequence[torch.Tensor]) -> Hashable:
        """Graphs and models that share the tensors share their filter too."""
        strides = constants[self.numbers["w"]].stride()
        return *self[1:], strides, *((name, id(constants[number])) for name, number in self.numbers.items())

    def packed_ids(self, constants: Sequence[torch.Tensor]) -> list[int]:
        return packed_ids(self._key(constants))

    def packed(self, plan: Plan, constants: Sequence[torch.Tensor], states: Sequence[Hashable]) -> list[torch.Tensor]:
        """The filter as the plan reads it, and the bias."""
        tensors = {name: constants[number] for name, number in self.numbers.items()}
        known = packed_from(self._key(constants), [*tensors.values()], [states[i] for i in self.numbers.values()])
        if form := known.find(plan.kernel.packed_id):
            return form
        form = [plan.pack({"w": _folded_filter(tensors, self.eps, self.conv)}), _folded_bias(tensors, self.eps)]
        known.keep(plan.kernel.packed_id, form)
        return form


class FilterSet:
    """The filters of a segment's layers. One look at all their tensors costs far less than one for each layer."""

    def __init__(self) -> None:
        self.layers: list[tuple[Source, Plan]] = []
        self._latest: tuple[Sequence[Hashable], list[weakref.ref[torch.Tensor]], list[int]] | None = None

    def addresses(self, constants: Sequence[torch.Tensor]) -> tuple[list[int], object]:
        """Of each layer's packed filter and bias, and what keeps those alive."""
        if not self.layers:
            return [], None
        states = Weights.FROZEN.states(constants)
        is_captured = is_capturing(constants[0])
        if self._latest and not is_captured:
            earlier, references, addresses = self._latest
            alive = [tensor for reference in references if (tensor := reference()) is not None]
            if len(alive) == len(references) and states == earlier:
                return addresses, alive
        tensors = [tensor for source, plan in self.layers for tensor in source.packed(plan, constants, states)]
        addresses = [tensor.data_ptr() for tensor in tensors]
        if is_captured:  # the graph has their addresses, and may be replayed for as long as the weights live
            weakref.finalize(constants[0], id, tensors)
        else:
            self._latest = states, [weakref.ref(tensor) for tensor in tensors], addresses
        return addresses, tensors
