"""What the library has compiled and run."""

from typing import NamedTuple

from . import _core


class StageStatistics(NamedTuple):
    name: str
    is_preparation: bool
    calls: int
    seconds: float


class KernelStatistics(NamedTuple):
    problem: str
    options: str
    schedule: str
    cache_hits: int
    cache_misses: int
    cache_evictions: int
    compile_seconds: float
    calls: int
    dense_calls: int
    sparse_calls: int
    seconds: float
    stages: list[StageStatistics]


class Statistics(NamedTuple):
    cache_hits: int
    cache_misses: int
    cache_evictions: int
    fallbacks: int
    compile_seconds: float
    kernels: list[KernelStatistics]


def enable_statistics(is_on: bool = True) -> None:
    """The totals are always counted. Each kernel's figures are counted only while this is on."""
    _core.enable_statistics(is_on)


def reset_statistics() -> None:
    """Sets the totals to zero, and forgets all kernels' figures."""
    _core.reset_statistics()


def statistics() -> Statistics:
    """A copy of the figures as they are now."""
    *totals, rows = _core.statistics()
    kernels = [KernelStatistics._make([*row, list(map(StageStatistics._make, stages))]) for *row, stages in rows]
    return Statistics._make([*totals, kernels])
