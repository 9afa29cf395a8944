"""Runs the `convjit` command."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _core
from .errors import InvalidError, UnsupportedError

BUNDLED = Path(_core.__file__).with_name("lib") / "convjit"


def ask(*words: str, environment: Mapping[str, str] | None = None) -> Any:
    """What it prints with `--json`."""
    command = os.environ.get("CONVJIT_COMMAND") or BUNDLED
    try:
        ended = subprocess.run(
            [command, *words, "--json"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment,
            check=False,
        )
    except OSError as error:
        raise UnsupportedError(f"cannot start '{command}': {error.strerror}") from error
    try:
        return json.loads(ended.stdout)
    except ValueError:
        lines = [line for line in ended.stderr.splitlines() if not line.startswith("Run with --help")]
        cause = lines[-1].removeprefix("convjit: ") if lines else f"the command ended with status {ended.returncode}"
        raise InvalidError(cause) from None
