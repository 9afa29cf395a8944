"""Whole networks, from ONNX files."""

import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _core
from .dispatch import framework_of, like
from .errors import InvalidError
from .frameworks import CUDA, NUMPY, Framework
from .layouts import CPU, Shape, Spec, dense_strides
from .plan import place_of, warn_if_interpreted
from .problem import spell_keys

_MOST_SHAPES = 64
_MOST_FORMS = 4  # of the packed weights


class Input(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # with None where the model leaves it open


class _Call(NamedTuple):
    kernel: _core.Kernel
    allocators: list[Callable[[], Any]]
    device: int
    is_dense: bool  # the inputs need no copies


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


class Model:
    """Compiles for the shapes and the device that it is called with. Any number of threads may call it."""

    def __init__(self, source: "str | os.PathLike[str] | bytes", options: str = "", /, **keywords: object) -> None:
        is_file = isinstance(source, bytes | bytearray | memoryview)
        self._model = _core.Model.parse(bytes(source)) if is_file else _core.Model.read(os.fsencode(source))  # type: ignore[arg-type]
        self._options = f"{options} {spell_keys(keywords)}".strip()
        self.inputs = tuple(
            Input(_text(name), dtype, None if shape is None else tuple(n if n >= 0 else None for n in shape))
            for name, dtype, shape in self._model.inputs
        )
        self.outputs = tuple(map(_text, self._model.outputs))
        self._kernels: dict[tuple[int, tuple[Shape, ...]], _core.Kernel] = {}  # the oldest first
        self._calls: dict[Hashable, _Call] = {}
        self._lock = threading.Lock()
        if all(shape is not None and -1 not in shape for _, _, shape in self._model.inputs):
            self._kernel_for(CPU, tuple(tuple(shape or ()) for _, _, shape in self._model.inputs))

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Returns the output, or a tuple of several."""
        given = self._in_order(arrays, named) if named or len(arrays) != len(self.inputs) else arrays
        framework = framework_of(given[0]) if given else NUMPY
        inputs = [framework.adopt(array) for array in given]
        framework.refuse_gradients({spec.name: array for spec, array in zip(self.inputs, inputs, strict=True)})
        key = (framework, *map(framework.describe, inputs))
        call = self._calls.get(key) or self._new_call(key, framework, inputs)
        if not call.is_dense:
            inputs = list(map(framework.dense, inputs))
        outputs = [allocate() for allocate in call.allocators]
        addresses = [*map(framework.address, inputs), *map(framework.address, outputs)]
        _core.run_model(call.kernel, 0, addresses, framework.stream(call.device))
        outputs = [like(given[0], output) for output in outputs] if given else outputs
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _in_order(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        names = [spec.name for spec in self.inputs]
        if len(arrays) > len(names) or sorted(named) != sorted(names[len(arrays) :]):
            raise TypeError(
                f"the model's inputs are {names}, but it got {len(arrays)} in order and {list(named)} by name"
            )
        return [*arrays, *(named[name] for name in names[len(arrays) :])]

    def _new_call(self, key: Hashable, framework: Framework, inputs: Sequence[Any]) -> _Call:
        specs = [framework.spec(framework.describe(array)) for array in inputs]
        device = specs[0].device if specs else CPU
        for wanted, spec in zip(self.inputs, specs, strict=True):
            if spec.device != device:
                raise InvalidError(
                    f"the input '{wanted.name}' is on {place_of(spec.device)}, and the first on {place_of(device)}"
                )
            if framework is CUDA and not spec.is_in("nchw"):
                raise InvalidError(f"the input '{wanted.name}' is on a GPU, and has to be contiguous")
            if spec.dtype != wanted.dtype:
                raise InvalidError(f"the input '{wanted.name}' is of {spec.dtype}, but the model takes {wanted.dtype}")
        with self._lock:
            kernel = self._kernel_for(device, tuple(spec.shape for spec in specs))
            if kernel.device != device:
                raise InvalidError(
                    f"the inputs are on {place_of(device)}, but the options name {place_of(kernel.device)}"
                )
            results = (
                Spec(tuple(shape), dense_strides(tuple(shape)), dtype, device)
                for dtype, shape in _core.results_of(kernel)
            )
            call = _Call(
                kernel, list(map(framework.allocator, results)), device, all(spec.is_in("nchw") for spec in specs)
            )
            if len(self._calls) >= _MOST_SHAPES:
                self._calls.clear()
            self._calls[key] = call
        return call

    def _kernel_for(self, device: int, shapes: tuple[Shape, ...]) -> _core.Kernel:
        defaults = () if device == CPU else ("backend=cuda", f"device={device}")
        given = {word.partition("=")[0] for word in self._options.split()}
        options = " ".join([self._options, *(word for word in defaults if word.partition("=")[0] not in given)])
        kernel = self._kernels.pop((device, shapes), None) or self._model.compile(shapes, options)
        warn_if_interpreted(kernel, options)
        self._kernels[device, shapes] = kernel
        while (
            len(self._kernels) > _MOST_SHAPES or len({kept.packed_id for kept in self._kernels.values()}) > _MOST_FORMS
        ):
            del self._kernels[next(iter(self._kernels))]
            self._calls.clear()
        return kernel
