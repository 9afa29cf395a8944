"""What a cluster's workers run."""

import contextlib
import errno
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .session import Session

_POLL_SECONDS = 0.05


def identity() -> str:
    """The same for all the processes under one kernel, whatever their containers and host names."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()


@contextlib.contextmanager
def _sole_use() -> Iterator[None]:
    """Keeps other sessions' tasks out. Unlike a file, the name is open to all users, and dies with its holder."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as lock:
        while True:
            try:
                lock.bind(f"\0convjit-tuning-{identity()}")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            time.sleep(_POLL_SECONDS)
        yield


def ask(session: Session, records: bytes, *flags: str) -> Any:
    """The command's answer, given a copy of the records, since the workers may share no files with the client."""
    with _sole_use(), tempfile.TemporaryDirectory(prefix="convjit-") as folder:
        path = Path(folder, "records")
        path.write_bytes(records)
        # Dask sets it to 1 for its workers, which says nothing of the program that the records are for.
        environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
        answer = session.ask(f"--db={path}", *flags, environment=environment)
        notes = [note.replace(str(path), "db") for note in answer["notes"]]
        return answer | {"notes": notes, "machine": identity(), "added": path.read_bytes()[len(records) :]}
