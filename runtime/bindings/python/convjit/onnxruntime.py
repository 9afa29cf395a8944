"""convjit as an execution provider of ONNX Runtime."""

import ctypes
import threading
from pathlib import Path

import onnxruntime

from .errors import UnsupportedError

NAME = "ConvjitExecutionProvider"
LIBRARY = Path(__file__).with_name("lib") / "libconvjit_onnxruntime.so"

_lock = threading.Lock()


def _library() -> str:
    if not LIBRARY.exists():
        raise UnsupportedError(
            "convjit was built without ONNX Runtime's headers; set ONNXRUNTIME_HOME and build it again"
        )
    return str(LIBRARY)


def _devices() -> list[object]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]


def add_provider(session_options: onnxruntime.SessionOptions, **options: object) -> None:
    """Sessions that are made with these options, and without `providers=`, run what they can in convjit."""
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23):
        raise UnsupportedError(f"the provider needs ONNX Runtime 1.23 or later, and this is {onnxruntime.__version__}")
    with _lock:
        if not _devices():
            onnxruntime.register_execution_provider_library(NAME, _library())
    given = {key: str(value) for key, value in options.items() if value is not None}
    session_options.add_provider_for_devices(_devices()[:1], given)


def calls() -> int:
    """How often convjit has run a part of any session's graph."""
    count = ctypes.CDLL(_library()).convjit_onnxruntime_calls
    count.restype = ctypes.c_uint64
    return int(count())
