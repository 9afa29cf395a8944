"""Tunes a list of problems, here or on a cluster."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import InvalidError
from .session import Outcome, Session, Tuning, outcome_of
from .settings import load_records

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["Outcome", "Tuning", "tune"]

Problems = str | os.PathLike[str] | Iterable[str] | Mapping[str, str]


def _list_of(problems: Problems) -> bytes:
    if isinstance(problems, Mapping):
        problems = [f"{name}: {problem}" for name, problem in problems.items()]
    if isinstance(problems, os.PathLike) or (
        isinstance(problems, str) and ("=" not in problems or os.path.isfile(problems))
    ):
        try:
            return Path(problems).read_bytes()
        except OSError as error:
            raise InvalidError(f"cannot read '{problems}': {error.strerror}") from error
    return (problems if isinstance(problems, str) else "\n".join(problems)).encode()


def tune(
    problems: Problems,
    budget: float | str = 60,
    db: str | os.PathLike[str] | None = None,
    client: "Client | None" = None,
    *,
    keys: str = "",
    again: bool = False,
    **options: object,
) -> Tuning:
    """Searches for faster schedules, appends their records to `db`, and loads them.

    `problems` is the path of a list, its text, its lines, or problems by name. `budget` is in seconds, or as in "5m".
    With a Dask `client`, its machines share the work. `keys` and `again` are the command's --set and --again, and the
    other keywords are options, as in `threads=1`.
    """
    if unknown := options.keys() - {"backend", "isa", "cpu", "threads", "device"}:
        raise TypeError(f"tune() has no option {min(unknown)!r}")
    flags = [f"--{key}={value}" for key, value in options.items() if value is not None]
    session = Session(_list_of(problems), (*flags, *[f"--set={keys}"] * bool(keys), *["--again"] * again))
    with tempfile.TemporaryDirectory(prefix="convjit-") as folder:
        path = Path(folder, "records.jsonl") if db is None else Path(db).absolute()
        if client is None:
            answer = session.ask(f"--budget={budget}", f"--db={path}")
            tuning = Tuning([outcome_of(result, answer["hardware"]) for result in answer["results"]], answer["notes"])
        else:
            from .cluster import tune_on

            tuning = tune_on(client, session, budget, path)
        load_records(path)
    return tuning
