"""convjit as an execution provider of ONNX Runtime."""

import ctypes
import re
import threading
from pathlib import Path

import onnxruntime

from .errors import InvalidError, UnsupportedError

NAME = "ConvjitExecutionProvider"
LIBRARY = Path(__file__).with_name("lib") / "libconvjit_onnxruntime.so"

# An ONNX file with no nodes, whose one input is its output.
_EMPTY_MODEL = (
    b"\x08\x08:\x1d\x12\x01gZ\x0b\n\x01x\x12\x06\n\x04\x08\x01\x12\x00"
    b"b\x0b\n\x01x\x12\x06\n\x04\x08\x01\x12\x00B\x04\n\x00\x10\x11"
)
_lock = threading.Lock()


def _library() -> str:
    if not LIBRARY.exists():
        raise UnsupportedError(
            "convjit was built without ONNX Runtime's headers; set ONNXRUNTIME_HOME and build it again"
        )
    return str(LIBRARY)


def _devices() -> list[object]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]


def _check(options: dict[str, str]) -> None:
    """ONNX Runtime's Python package would answer a wrong option with a session that lacks the provider."""
    trial = onnxruntime.SessionOptions()
    trial.intra_op_num_threads, trial.log_severity_level = 1, 4
    trial.add_provider_for_devices(_devices()[:1], options)
    try:
        onnxruntime.InferenceSession(_EMPTY_MODEL, trial, enable_fallback=False)
    except Exception as error:
        # The cause follows a place in ONNX Runtime's source, and a status.
        raise InvalidError(re.sub(r".*?\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))) from error


def add_provider(session_options: onnxruntime.SessionOptions, **options: object) -> None:
    """Sessions that are made with these options, and without `providers=`, run what they can in convjit."""
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23):
        raise UnsupportedError(f"the provider needs ONNX Runtime 1.23 or later, and this is {onnxruntime.__version__}")
    with _lock:
        if not _devices():
            onnxruntime.register_execution_provider_library(NAME, _library())
    given = {
        key: str(int(value) if isinstance(value, bool) else value)
        for key, value in options.items()
        if value is not None
    }
    if given:
        _check(given)
    session_options.add_provider_for_devices(_devices()[:1], given)


def calls() -> int:
    """How often convjit has run a part of any session's graph."""
    count = ctypes.CDLL(_library()).convjit_onnxruntime_calls
    count.restype = ctypes.c_uint64
    return int(count())
