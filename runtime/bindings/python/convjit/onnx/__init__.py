"""Lists the problems of an ONNX model. docs/importing.md is the manual."""

from .model import Listing, problems

__all__ = ["Listing", "problems"]
