"""Prints the convolutions and poolings of an ONNX model as a problem list."""

import argparse
import re
import sys
from collections.abc import Callable

from ..errors import Error
from .model import problems


def _binding(pattern: str, example: str) -> Callable[[str], tuple[str, list[int]]]:
    def parse(text: str) -> tuple[str, list[int]]:
        name, _, value = text.rpartition("=")
        if not name or not re.fullmatch(pattern, value):
            raise argparse.ArgumentTypeError(f"expected positive numbers as in {example}, but got {text!r}")
        return name, [int(number) for number in re.split("[x,]", value)]

    return parse


def main() -> int:
    number = "[1-9][0-9]{0,17}"
    parser = argparse.ArgumentParser("python -m convjit.onnx", description=__doc__)
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument(
        "--dim",
        action="append",
        default=[],
        type=_binding(number, "batch=8"),
        metavar="NAME=N",
        help="set a symbolic dimension",
    )
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=_binding(f"{number}([x,]{number})*", "image=1x3x224x224"),
        metavar="INPUT=NxCxHxW",
        help="set the whole shape of an input",
    )
    parser.add_argument(
        "--set", default="", metavar="KEYS", help="keys for the problems that take them, as in layout=nhwc"
    )
    given = parser.parse_args()
    try:
        listing = problems(given.model, {name: size for name, (size,) in given.dim}, dict(given.shape), given.set)
    except Error as error:
        print(f"convjit: {error}", file=sys.stderr)
        return 1
    for name, cause in listing.skipped.items():
        print(f"convjit: skipped {name}: {cause}", file=sys.stderr)
    if not listing.problems:
        print(f"convjit: '{given.model}' has no convolution or pooling to list", file=sys.stderr)
        return 1
    print(listing, end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
