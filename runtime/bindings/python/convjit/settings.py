"""What all later compiles share."""

import dataclasses
import itertools
import os
from collections.abc import Mapping
from typing import Literal

from . import _core
from .errors import InvalidError
from .problem import spell_keys


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    """Each change makes a new one. It is part of every cache's keys, so that no old kernel is found."""

    cpu_options: Mapping[str, object] = dataclasses.field(default_factory=dict)
    math: str = "fast"
    number: int = dataclasses.field(default_factory=itertools.count().__next__, init=False)

    def options(self, device: int, threads: int | None) -> str:
        if device >= 0:
            return f"backend=cuda device={device}"
        return spell_keys({"threads": threads, **self.cpu_options})


current = Settings()


def _replace(settings: Settings) -> None:
    global current
    current = dataclasses.replace(settings)


def configure(
    *,
    threads: int | None = None,
    backend: str | None = None,
    isa: str | None = None,
    cpu: str | None = None,
    fallback: bool | None = None,
    math: Literal["fast", "strict", "tf32"] = "fast",
) -> None:
    """Says how the functions and the PyTorch back end compile from now on. What is left out returns to its default.

    `math` is the key of convolutions. The others are the options of kernels on a CPU.
    """
    if math not in ("fast", "strict", "tf32"):
        raise InvalidError(f"math={math!r} is not one of fast, strict and tf32")
    options = {"threads": threads, "backend": backend, "isa": isa, "cpu": cpu}
    options["fallback"] = None if fallback is None else int(fallback)
    _replace(Settings({key: value for key, value in options.items() if value is not None}, math))


def load_records(path: str | os.PathLike[str]) -> list[str]:
    """Adds a file of tuning records, for all that is compiled from now on. Returns notes on the lines it skipped."""
    notes = _core.load_records(os.fsencode(path))
    _replace(current)
    return notes.decode(errors="replace").splitlines()


def clear_records() -> None:
    """Unloads all tuning records."""
    _core.clear_records()
    _replace(current)
