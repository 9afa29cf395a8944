"""Keeps each filter packed, with its batch norm folded in, for as long as its tensors live and stay the same."""

import enum
import operator
import os
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _core, settings
from ..operators import Convolution
from ..plan import Plan
from .tensors import readable

Tensors = Mapping[str, torch.Tensor]  # w, and any of bias, scale, shift, mean and variance
_MOST_FORMS = 3  # of one packed filter
_ORIGINAL_PROCESS = os.getpid()  # OpenMP's threads do not survive a fork


class Weights(enum.Enum):
    """How a graph learns that its weights have changed."""

    LIVE = enum.auto()  # it need not: each call packs them
    WATCHED = enum.auto()  # by reading all of them, which on a GPU would have to wait, so there they are live
    FROZEN = enum.auto()  # by PyTorch's counts

    def are_kept(self, tensor: torch.Tensor) -> bool:
        return self is Weights.FROZEN or (self is Weights.WATCHED and tensor.is_cpu)

    def states(self, tensors: Sequence[torch.Tensor]) -> Sequence[Hashable]:
        """Each differs from any earlier one, if its tensor has changed since."""
        if self is Weights.WATCHED:
            threads = settings.current.cpu_options.get("threads", torch.get_num_threads())
            is_original = os.getpid() == _ORIGINAL_PROCESS
            return _core.digests(tensors, min(int(str(threads)), os.cpu_count() or 1) if is_original else 1)
        try:
            versions = list(map(operator.attrgetter("_version"), tensors))
        except RuntimeError:  # those that were made in inference mode have no version
            versions = [tensor.is_inference() or tensor._version for tensor in tensors]
        places = (map(read, tensors) for read in (id, torch.Tensor.data_ptr, torch.Tensor.stride))
        return list(zip(versions, *places, strict=True))


def _is_capturing(tensor: torch.Tensor) -> bool:
    """Whether work on it goes into a CUDA graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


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
        return readable(w).contiguous()
    by_group = w.reshape(conv.groups, -1, w.shape[1], w.shape[2:].numel())
    factors = _factors(tensors, eps).reshape((conv.groups, 1, -1, 1) if conv.is_transposed else (conv.groups, -1, 1, 1))
    return (by_group * factors).to(w.dtype).reshape(w.shape).contiguous()


class Filter:
    """One state of a layer's tensors. It holds their memory, so that no other tensor can take their addresses."""

    def __init__(self, key: Hashable, tensors: Tensors, states: list[Hashable], eps: float) -> None:
        self.states = states
        self._storages = [tensor.untyped_storage() for tensor in tensors.values()]
        self._watchers = [weakref.ref(tensor, lambda _: _filters.pop(key, None)) for tensor in tensors.values()]
        self.sources = list(map(id, tensors.values()))
        self.bias = _folded_bias(tensors, eps)
        self.forms: dict[int, torch.Tensor] = {}  # by cj_packed_id, the oldest first


_filters: dict[Hashable, Filter] = {}


def _forget_stepped(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A fused optimizer leaves the versions as they are."""
    stepped = {id(tensor) for group in optimizer.param_groups if group.get("fused") for tensor in group["params"]}
    for key, known in list(_filters.items()) if stepped else []:
        if not stepped.isdisjoint(known.sources):
            _filters.pop(key, None)


register_optimizer_step_post_hook(_forget_stepped)


class Source(NamedTuple):
    """What a layer's packed filter is made of."""

    numbers: dict[str, int]  # of its tensors, among a segment's constants
    eps: float
    conv: Convolution
    weights: Weights

    def _key(self, constants: Sequence[torch.Tensor]) -> Hashable:
        """Graphs and models that share the tensors share their filter too."""
        strides = constants[self.numbers["w"]].stride()
        return *self[1:], strides, *((name, id(constants[number])) for name, number in self.numbers.items())

    def packed_ids(self, constants: Sequence[torch.Tensor]) -> list[int]:
        known = _filters.get(self._key(constants))
        return sorted(known.forms) if known else []

    def packed(
        self, plan: Plan, constants: Sequence[torch.Tensor], states: Sequence[Hashable]
    ) -> list[torch.Tensor | None]:
        """The filter as the plan reads it, and the bias."""
        tensors = {name: constants[number] for name, number in self.numbers.items()}
        key, own = self._key(constants), [states[number] for number in self.numbers.values()]
        known = _filters.get(key)
        if known is None or known.states != own:
            known = Filter(key, tensors, own, self.eps)
        form = known.forms.get(plan.kernel.packed_id)
        if form is None:
            form = plan.pack({"w": _folded_filter(tensors, self.eps, self.conv)})
            if _is_capturing(form):  # only the graph's replays will fill it
                return [form, known.bias]
            if form.is_cuda:  # other streams may read it next, and may still be reading those that it replaces
                torch.cuda.synchronize(form.device)
            known.forms = dict([*known.forms.items(), (plan.kernel.packed_id, form)][-_MOST_FORMS:])
            _filters[key] = known
        return [form, known.bias]


class FilterSet:
    """The filters of a segment's layers. One look at all their tensors costs far less than one for each layer."""

    def __init__(self) -> None:
        self.layers: list[tuple[Source, Plan]] = []
        self._latest: tuple[Sequence[Hashable], list[weakref.ref[torch.Tensor]], list[int]] | None = None

    def addresses(self, constants: Sequence[torch.Tensor]) -> tuple[list[int], object]:
        """Of each layer's packed filter and bias, and what keeps those alive."""
        if not self.layers:
            return [], None
        states = self.layers[0][0].weights.states(constants)
        is_capturing = _is_capturing(constants[0])
        if self._latest and not is_capturing:
            earlier, references, addresses = self._latest
            alive = [tensor for reference in references if (tensor := reference()) is not None]
            if len(alive) == len(references) and states == earlier:
                return addresses, alive
        tensors = [tensor for source, plan in self.layers for tensor in source.packed(plan, constants, states)]
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        if is_capturing:  # the graph has their addresses, and may be replayed for as long as the weights live
            weakref.finalize(constants[0], id, tensors)
        else:
            self._latest = states, [weakref.ref(tensor) for tensor in tensors if tensor is not None], addresses
        return addresses, tensors


def forget_filters() -> None:
    """Frees all packed filters. Each is packed again when it is next used."""
    _filters.clear()
