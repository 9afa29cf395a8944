"""Reads and allocates the arrays of NumPy, and of any library that has DLPack."""

import abc
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from . import _core
from .errors import InvalidError, UnsupportedError
from .layouts import CPU, Spec

ALIGNMENT = 64
_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED = 1, 2, 3, 13


class Framework(abc.ABC):
    address: Callable[[Any], int]

    @abc.abstractmethod
    def describe(self, array: Any) -> Hashable:
        """A key for caches, made on every call."""

    @abc.abstractmethod
    def spec(self, description: Any) -> Spec: ...

    @abc.abstractmethod
    def allocator(self, spec: Spec) -> Callable[[], Any]:
        """Its arrays are aligned as `packed` must be."""

    @abc.abstractmethod
    def adopt(self, array: Any, is_written: bool = False) -> Any:
        """Any library's array as one of this framework. Only an input that no view can describe is copied."""

    def dense(self, vector: Any) -> Any:
        return vector

    def refuse_gradients(self, arrays: Mapping[str, Any]) -> None:
        """Raises if any of them expects its uses to be recorded."""
        return

    def threads(self) -> int | None:
        return None

    def stream(self, device: int) -> int | None:
        return None


def _dlpack_device(array: Any) -> int:
    if not hasattr(array, "__dlpack_device__"):
        raise TypeError(f"expected a NumPy array or a tensor that has DLPack, but got {type(array).__name__}")
    return int(array.__dlpack_device__()[0])


def _exports_copies(array: Any) -> bool:
    """A producer may say so. If it does not, two exports that live at once still lie apart."""
    try:
        if _core.is_flagged_as_copy(array.__dlpack__(max_version=(1, 0))):
            return True
    except TypeError:  # it is older than DLPack 1.0
        pass
    first, second = _core.View(array), _core.View(array)
    return first.address != second.address and 0 not in first.description[0]


_LOST_OUTPUT = "an output is exported through DLPack as a copy, so the result would be lost"


class NumPy(Framework):
    address = staticmethod(_core.address)

    def describe(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype

    def spec(self, description: Any) -> Spec:
        shape, strides, dtype = description
        return Spec(shape, tuple(stride // max(dtype.itemsize, 1) for stride in strides), dtype.name, CPU)

    def allocator(self, spec: Spec) -> Callable[[], Any]:
        if spec.dtype == "bfloat16":
            raise UnsupportedError("NumPy has no bfloat16")
        size, dtype, byte = spec.span_bytes + ALIGNMENT, np.dtype(spec.dtype), np.dtype(np.uint8)
        shape, strides = spec.shape, tuple(stride * dtype.itemsize for stride in spec.strides)

        def allocate() -> Any:
            memory = np.empty(size, byte)
            return np.ndarray(shape, dtype, memory, -_core.address(memory) % ALIGNMENT, strides)

        return allocate

    def adopt(self, array: Any, is_written: bool = False) -> Any:
        if not isinstance(array, np.ndarray):
            if _dlpack_device(array) not in (_DLPACK_CPU, _DLPACK_PINNED):
                raise InvalidError("some of the arrays are on the CPU, and some are not")
            if is_written and _exports_copies(array):
                raise InvalidError(_LOST_OUTPUT)
            array = np.from_dlpack(array)
        if isinstance(array, np.ma.MaskedArray):
            raise InvalidError("a masked array's mask would be ignored; pass array.filled(value) or array.data")
        steps = (stride for extent, stride in zip(array.shape, array.strides, strict=True) if extent > 1)
        is_whole = all(step >= 0 and step % max(array.itemsize, 1) == 0 for step in steps)
        is_view = array.dtype.isnative and array.flags.aligned and is_whole
        if is_written and not array.flags.writeable:
            raise InvalidError("an output is read-only")
        if is_written and not is_view:
            raise InvalidError(
                "an output is misaligned, or has the other byte order, or strides that are negative or split elements"
            )
        return array if is_view else array.astype(array.dtype.newbyteorder("="))

    def dense(self, vector: Any) -> Any:
        return np.ascontiguousarray(vector)


def _view_of(array: Any) -> _core.View:
    return array if isinstance(array, _core.View) else _core.View(array)


class Cuda(Framework):
    """Tensors on a GPU, of libraries that have no framework here. Calls use the default stream, and wait."""

    def describe(self, array: Any) -> Hashable:
        return _view_of(array).description

    def spec(self, description: Any) -> Spec:
        return Spec(*description)

    @staticmethod
    def address(array: Any) -> int:
        return _view_of(array).address

    def allocator(self, spec: Spec) -> Callable[[], Any]:
        return lambda: _core.device_array(*spec, spec.span_bytes)

    def adopt(self, array: Any, is_written: bool = False) -> Any:
        if _dlpack_device(array) not in (_DLPACK_CUDA, _DLPACK_MANAGED):
            raise InvalidError("some of the arrays are on a GPU, and some are not")
        if is_written and not _core.is_writable(array):
            raise InvalidError("an output is read-only")
        if not _exports_copies(array):
            return array
        if is_written:
            raise InvalidError(_LOST_OUTPUT)
        return _core.View(array)  # which keeps one copy alive for the call


NUMPY, CUDA = NumPy(), Cuda()


def framework_of_export(array: Any) -> Framework:
    """Of one of NumPy's arrays, or of any tensor by what it exports through DLPack."""
    device = _DLPACK_CPU if isinstance(array, np.ndarray) else _dlpack_device(array)
    if device in (_DLPACK_CPU, _DLPACK_PINNED):
        return NUMPY
    if device in (_DLPACK_CUDA, _DLPACK_MANAGED):
        return CUDA
    raise UnsupportedError(f"DLPack's device type {device} is neither a CPU nor a CUDA GPU")
