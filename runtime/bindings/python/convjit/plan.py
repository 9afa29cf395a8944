"""Compiles a problem for the arrays that it is given, and checks them."""

import functools
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _core, layouts
from .errors import InvalidError
from .frameworks import Framework
from .layouts import CPU, Shape, Spec
from .problem import keys_of, with_keys

MOST_PLANS = 1024  # in each cache


class Argument(NamedTuple):
    name: str
    role: str  # input, constant, output, packed or scratch
    dtype: str
    shape: Shape  # logical, whatever the layout


def arguments_of(kernel: _core.Kernel) -> list[Argument]:
    return [Argument(*argument[:4]) for argument in kernel.arguments]


def parsed(problem: str) -> _core.Kernel:
    """Raises unless the problem is valid. The interpreter has every type, on any processor."""
    return _core.Kernel(problem, "backend=interpreter isa=avx2 threads=1")


def warn_if_interpreted(kernel: _core.Kernel, options: str) -> None:
    if kernel.backend == "interpreter" and "backend=interpreter" not in options:
        warnings.warn(f"only the interpreter can run '{kernel.problem}', very slowly", RuntimeWarning, 3)


def place_of(device: int) -> str:
    return "the CPU" if device == CPU else f"GPU {device}"


def _check(name: str, given: Spec, wanted: Spec, problem: str) -> None:
    if given.device != wanted.device:
        raise InvalidError(f"{name} is on {place_of(given.device)}, but the kernel runs on {place_of(wanted.device)}")
    if given.dtype != wanted.dtype:
        raise InvalidError(f"{name} is {given.dtype}, but must be {wanted.dtype} for '{problem}'")
    if given.shape != wanted.shape:
        raise InvalidError(f"{name} has the shape {given.shape}, but must have {wanted.shape} for '{problem}'")
    if not given.lies_as(wanted.strides):
        raise InvalidError(f"{name} has the strides {given.strides}, but must have {wanted.strides}")


class Plan:
    """A kernel in the layouts of the given arrays. The problem's own layouts serve the other arguments."""

    def __init__(self, framework: Framework, problem: str, options: str, given: Mapping[str, Spec]) -> None:
        whole = keys_of(problem)["input"]
        rank = whole.count("x") + 1
        arranged = problem
        for name, spec in given.items():
            arranged = with_keys(arranged, layouts.keys_for(name, spec, rank))
        self.framework = framework
        self.problem = problem
        self.kernel = _core.Kernel(arranged, options)
        warn_if_interpreted(self.kernel, options)
        self.device = self.kernel.device
        self.arguments = arguments_of(self.kernel)
        self.specs = {
            name: Spec(*layouts.with_block(shape, strides, block), dtype, self.device)
            for name, _, dtype, shape, strides, block in self.kernel.arguments
        }
        for name, spec in given.items():
            is_expanded = layouts.is_operand(name) and 0 not in spec.shape and "x".join(map(str, spec.shape)) == whole
            _check(name, spec.without_repeats() if is_expanded else spec, self.specs[name], problem.strip())
        self.outputs = [name for name, role, _, _ in self.arguments if role == "output"]
        self.allocators = [framework.allocator(self.specs[name]) for name in self.outputs]

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Takes all the inputs in order, and returns new outputs."""
        outputs = [allocate() for allocate in self.allocators]
        framework = self.framework
        stream = None if self.device == CPU else framework.stream(self.device)
        self.kernel.run([*map(framework.address, inputs), *map(framework.address, outputs)], stream)
        return outputs

    def run(self, arrays: Mapping[str, Any]) -> list[Any]:
        """Returns the outputs, and allocates those that are not among the arrays."""
        outputs = {
            name: arrays[name] if name in arrays else allocate()
            for name, allocate in zip(self.outputs, self.allocators, strict=True)
        }
        self.kernel.run(self._addresses({**arrays, **outputs}), self.framework.stream(self.device))
        return list(outputs.values())

    def pack(self, constants: Mapping[str, Any]) -> Any:
        packed = self.framework.allocator(self.specs["packed"])()
        self.kernel.prepare(self._addresses({**constants, "packed": packed}), self.framework.stream(self.device))
        return packed

    def _addresses(self, arrays: Mapping[str, Any]) -> list[int]:
        def address(name: str) -> int:  # the parts of a sparse matrix are NumPy's
            return (_core.address if "." in name else self.framework.address)(arrays[name])

        return [address(name) if name in arrays else 0 for name in self.specs]


@functools.lru_cache(MOST_PLANS)
def _cached_plan(framework: Framework, problem: str, options: str, _owner: Hashable, *named: tuple[str, Any]) -> Plan:
    return Plan(framework, problem, options, {name: framework.spec(description) for name, description in named})


def plan_for(framework: Framework, problem: str, options: str, owner: Hashable, arrays: Mapping[str, Any]) -> Plan:
    """Plans are shared only within an owner, since the tuning records may have changed between two of those."""
    named = [(name, framework.describe(array)) for name, array in arrays.items()]
    return _cached_plan(framework, problem, options, owner, *named)
