"""Keeps weights packed for as long as their tensors live and stay the same."""

import enum
import os
import weakref
from collections.abc import Hashable, Sequence

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _core, settings

_MOST_FORMS = 4  # of the same weights
_PROCESSORS = os.cpu_count() or 1
_ORIGINAL_PROCESS = os.getpid()  # OpenMP's threads do not survive a fork


class Weights(enum.Enum):
    """How a graph learns that its weights have changed."""

    LIVE = enum.auto()  # it need not: each call packs them
    WATCHED = enum.auto()  # by reading all of them, which on a GPU would have to wait, so there they are live
    FROZEN = enum.auto()  # by PyTorch's counts

    def states(self, tensors: Sequence[torch.Tensor]) -> Sequence[Hashable]:
        """Each differs from any earlier one, if its tensor has changed since."""
        if self is not Weights.WATCHED:
            return memoryview(_core.versions(list(tensors))).cast("Q")
        threads = min(int(str(settings.current.cpu_options.get("threads", torch.get_num_threads()))), _PROCESSORS)
        return memoryview(_core.digests(list(tensors), threads if os.getpid() == _ORIGINAL_PROCESS else 1)).cast("Q")


def is_capturing(tensor: torch.Tensor) -> bool:
    """Whether work on it goes into a CUDA graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


class Packed:
    """One state of some tensors, in the forms that kernels read."""

    def __init__(self, key: Hashable, tensors: Sequence[torch.Tensor], states: Sequence[Hashable]) -> None:
        self.states, self.sources = states, set(map(id, tensors))
        self.forms: dict[int, list[torch.Tensor]] = {}  # by cj_packed_id, the oldest first
        self._key = key
        self._storages = [tensor.untyped_storage() for tensor in tensors]  # so that no others take their addresses
        self._watchers = [weakref.ref(tensor, lambda _: _kept.pop(key, None)) for tensor in tensors]

    def find(self, packed_id: int) -> list[torch.Tensor] | None:
        return self.forms.get(packed_id)

    def keep(self, packed_id: int, form: list[torch.Tensor]) -> None:
        if is_capturing(form[0]):  # only the graph's replays will fill it
            return
        if form[0].is_cuda:  # other streams may read it next, and may still be reading those that it replaces
            torch.cuda.synchronize(form[0].device)
        self.forms = dict([*self.forms.items(), (packed_id, form)][-_MOST_FORMS:])
        _kept[self._key] = self


_kept: dict[Hashable, Packed] = {}


def packed_from(key: Hashable, tensors: Sequence[torch.Tensor], states: Sequence[Hashable]) -> Packed:
    """It has no forms yet if any tensor has changed. Graphs and models that share the tensors share it."""
    known = _kept.get(key)
    return known if known and known.states == states else Packed(key, tensors, states)


def packed_ids(key: Hashable) -> list[int]:
    known = _kept.get(key)
    return sorted(known.forms) if known else []


def forget_filters() -> None:
    """Frees all packed filters. Each is packed again when it is next used."""
    _kept.clear()


def _forget_stepped(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A fused optimizer leaves the versions as they are."""
    stepped = {id(tensor) for group in optimizer.param_groups if group.get("fused") for tensor in group["params"]}
    for key, known in list(_kept.items()) if stepped else []:
        if not stepped.isdisjoint(known.sources):
            _kept.pop(key, None)


register_optimizer_step_post_hook(_forget_stepped)
