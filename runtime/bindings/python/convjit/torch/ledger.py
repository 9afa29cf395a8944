"""Keeps account of what the back end has taken, of what it has left to PyTorch, and of the time that each takes."""

import collections
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

KERNELS, WEIGHTS, COMPILING, PYTORCH = "convjit", "weights", "compiling", "pytorch"
WHOLE = "whole"  # all of a graph's call
_MEANINGS = {
    KERNELS: "in convjit's kernels",
    WEIGHTS: "watching and packing weights",
    COMPILING: "compiling for new shapes",
    PYTORCH: "in PyTorch's operators",
}


@dataclasses.dataclass
class Report:
    """`taken` and `left` count the nodes of all the graphs that have been compiled. `seconds` covers their calls."""

    taken: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    left: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    seconds: dict[str, float] = dataclasses.field(default_factory=lambda: collections.defaultdict(float))

    def __str__(self) -> str:
        lines = []
        for title, counts in (("in convjit", self.taken), ("in PyTorch", self.left)):
            lines += [f"{title}:", *(f"{count:5}  {what}" for what, count in counts.most_common())]
        lines += ["seconds:", *(f"{self.seconds.get(key, 0):9.4f}  {meaning}" for key, meaning in _MEANINGS.items())]
        return "\n".join(lines)


running = Report()


def spend(account: str, start: float) -> float:
    """Counts the time since the start, and returns the time now."""
    now = time.perf_counter()
    running.seconds[account] += now - start
    return now


def timed(account: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        start = time.perf_counter()
        try:
            return function(*arguments)
        finally:
            spend(account, start)

    return call


def report(*, reset: bool = False) -> Report:
    """What runs where, and where the time has gone, since the last reset."""
    seconds = {account: running.seconds[account] for account in (KERNELS, WEIGHTS, COMPILING)}
    seconds[PYTORCH] = max(running.seconds[WHOLE] - sum(seconds.values()), 0)
    so_far = Report(running.taken.copy(), running.left.copy(), seconds)
    if reset:
        for counter in (running.taken, running.left, running.seconds):
            counter.clear()
    return so_far
