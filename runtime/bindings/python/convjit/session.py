"""One list in the hands of `convjit tune`, and what comes of it."""

import dataclasses
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _core, command
from .errors import InvalidError, UnsupportedError


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Of one problem on one kind of hardware."""

    name: str
    problem: str
    hardware: str
    record: dict[str, Any] | None  # as in the file
    is_resumed: bool  # the record was there before
    cause: str  # why there is no record

    @property
    def speedup(self) -> float | None:
        return self.record["default"]["seconds"] / self.record["tuned"]["seconds"] if self.record else None


@dataclasses.dataclass(frozen=True)
class Tuning:
    outcomes: list[Outcome]
    notes: list[str]

    def __str__(self) -> str:
        lines = []
        for hardware in dict.fromkeys(outcome.hardware for outcome in self.outcomes):
            lines.append(hardware)
            for outcome in (outcome for outcome in self.outcomes if outcome.hardware == hardware):
                gain = f"{outcome.speedup:.2f}x" if outcome.record else f"not tuned ({outcome.cause})"
                lines.append(f"  {gain}  {outcome.name or outcome.problem}")
        return "\n".join(lines + self.notes)


def outcome_of(result: dict[str, Any], hardware: str) -> Outcome:
    record, is_resumed = result.get("record"), result.get("resumed", False)
    return Outcome(result["name"], result["problem"], hardware, record, is_resumed, result.get("cause", ""))


@dataclasses.dataclass(frozen=True)
class Session:
    listed: bytes = dataclasses.field(repr=False)
    flags: tuple[str, ...]
    release: str = _core.version()

    def ask(self, *flags: str, environment: Mapping[str, str] | None = None) -> Any:
        with tempfile.TemporaryDirectory(prefix="convjit-") as folder:
            path = Path(folder, "problems")
            path.write_bytes(self.listed)
            try:
                answer = command.ask("tune", str(path), *self.flags, *flags, environment=environment)
            except InvalidError as error:
                raise InvalidError(str(error).replace(str(path), "problems")) from None
        if answer["version"] != self.release:
            raise UnsupportedError(f"the command is of release {answer['version']}, and not {self.release}")
        return answer
