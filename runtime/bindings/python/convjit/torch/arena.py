"""Memory for the tensors that only convjit's kernels see."""

import threading

import torch

from ..frameworks import ALIGNMENT
from ..layouts import CPU, memory_spec
from .tensors import TORCH

_MOST_KEPT = 256 << 20
_kept = threading.local()


class Arena:
    """Gives out offsets. The lowest that is free comes first, since it is the likeliest to be in a cache."""

    def __init__(self) -> None:
        self.size = 0
        self._ends: dict[int, int] = {}  # of what is in use, by its start

    def take(self, size: int) -> int:
        size = (size // ALIGNMENT + 1) * ALIGNMENT
        offset = 0
        for start, end in sorted(self._ends.items()):
            if start - offset >= size:
                break
            offset = end
        self._ends[offset] = offset + size
        self.size = max(self.size, offset + size)
        return offset

    def release(self, offset: int) -> None:
        del self._ends[offset]


def borrow(size: int, device: int) -> torch.Tensor:
    """It serves until this thread borrows again. Fresh pages would fault on every call, so a thread keeps its own."""
    memory: torch.Tensor | None = getattr(_kept, "memory", None)
    if device != CPU or memory is None or len(memory) < size:
        is_kept = device == CPU and size <= _MOST_KEPT
        room = size // 2 if is_kept else 0  # for longer inputs
        memory = TORCH.allocator(memory_spec(min(size + room, max(size, _MOST_KEPT)), device))()
        if is_kept:
            _kept.memory = memory
    return memory
