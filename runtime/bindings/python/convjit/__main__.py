"""Becomes the `convjit` command that came with the package."""

import os
import signal
import sys
from typing import NoReturn

from .command import BUNDLED


def main() -> NoReturn:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(BUNDLED, ["convjit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
