"""Any problem, on arrays."""

import dataclasses
from typing import Any

import numpy as np

from . import _core
from .dispatch import framework_of, like
from .errors import InvalidError
from .frameworks import ALIGNMENT, NUMPY, Framework
from .layouts import CPU, memory_spec
from .plan import Argument, Plan, arguments_of, plan_for
from .problem import keys_of, spell_keys, with_keys
from .sparse import is_sparse, parts_of

_NUMBERS = {"seed": np.uint64, "keep": np.float32}


@dataclasses.dataclass(frozen=True)
class Packed:
    """A filter as `Kernel.prepare` has arranged it."""

    id: int
    device: int
    memory: Any = dataclasses.field(repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.memory, np.ndarray) and _core.address(self.memory) % ALIGNMENT != 0:
            aligned = NUMPY.allocator(memory_spec(self.memory.size, CPU))()
            aligned[:] = self.memory
            object.__setattr__(self, "memory", aligned)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.id, self.device, self.memory)


def _number(name: str, number: Any) -> Any:
    if name == "seed" and not (isinstance(number, int | np.integer) and 0 <= number < 2**64):
        raise InvalidError(f"seed={number} is not an integer from 0 to 2**64 - 1")
    return np.array([number], _NUMBERS[name])


class Kernel:
    """A compiled problem. Any number of threads may call it at once."""

    def __init__(self, problem: str, options: str = "") -> None:
        kernel = _core.Kernel(problem, options)
        self.problem: str = kernel.problem
        self.schedule: str = kernel.schedule
        self.origin: str = kernel.origin
        self.backend: str = kernel.backend
        self.arguments: list[Argument] = [a for a in arguments_of(kernel) if a.role not in ("packed", "scratch")]
        self._text, self._options = problem, options
        self._inputs = list(dict.fromkeys(a.name.partition(".")[0] for a in self.arguments if a.role != "output"))
        self._sparse = {a.name.removesuffix(".values") for a in self.arguments if a.name.endswith(".values")}
        self._outputs = [argument.name for argument in self.arguments if argument.role == "output"]
        self._is_constant = any(argument.role == "constant" for argument in self.arguments)
        accumulated = [name for name in self._outputs if name != "nonzeros"]
        self._required = self._inputs + (accumulated if "accumulate" in keys_of(self.problem) else [])

    def __repr__(self) -> str:
        return f"convjit.compile({self.problem!r}, {self._options!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._text, self._options)

    def prepare(self, w: Any) -> Packed:
        """Packs the filter of a problem with `w.constant=1`. Calls take the result in place of `w`."""
        if not self._is_constant:
            raise InvalidError(f"there is nothing to prepare without w.constant=1 in '{self.problem}'")
        plan, arrays = self._bind(NUMPY if is_sparse(w) else framework_of(w), {"w": w})
        return Packed(plan.kernel.packed_id, plan.device, plan.pack(arrays))

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Takes the inputs in order or by name, and any outputs by name. Returns the output, or a tuple of several."""
        given = self._named(inputs, named)
        packed = given.pop("w") if isinstance(given.get("w"), Packed) else None
        if packed and not self._is_constant:
            raise InvalidError(f"a packed filter needs w.constant=1 in '{self.problem}'")
        first = next(
            (given[name] for name in self._inputs if name in given and not is_sparse(given[name])), np.empty(0)
        )
        framework = framework_of(first)
        plan, arrays = self._bind(framework, given)
        framework.refuse_gradients({name: array for name, array in arrays.items() if "." not in name})
        if packed and (packed.id, packed.device) != (plan.kernel.packed_id, plan.device):
            raise InvalidError(
                f"w was not packed for '{plan.kernel.problem}'; compile that problem, and let it prepare the filter"
            )
        if self._is_constant:
            arrays["packed"] = framework.adopt(packed.memory) if packed else plan.pack(arrays)
        results = [
            given[name] if name in given else like(first, result)
            for name, result in zip(self._outputs, plan.run(arrays), strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    def _bind(self, framework: Framework, given: dict[str, Any]) -> tuple[Plan, dict[str, Any]]:
        """Returns the plan for the arguments as they lie, and their arrays."""
        problem, arrays = self._text, {}
        for name, array in given.items():
            if is_sparse(array):
                problem = with_keys(problem, {f"{name}.format": "csr", f"{name}.layout": None, f"{name}.strides": None})
                continue
            if name in _NUMBERS and isinstance(array, int | float | np.number):
                array = _number(name, array)
            arrays[name] = framework.adopt(array, name in self._outputs)
            if name in ("bias", "slopes", "positions", "weights"):
                arrays[name] = framework.dense(arrays[name])
        for name in arrays.keys() & self._sparse:
            raise InvalidError(f"{name} must be a SciPy CSR matrix for '{self.problem}'")
        plan = plan_for(framework, problem, self._options, self, arrays)
        for argument in plan.arguments:
            if (name := argument.name.removesuffix(".values")) in given.keys() - arrays.keys():
                arrays |= parts_of(name, given[name], argument)
        return plan, arrays

    def _named(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._inputs, inputs, strict=False))
        if len(inputs) > len(self._inputs):
            raise TypeError(f"the inputs are {', '.join(self._inputs)}; give outputs by name")
        for name in named:
            if name in given or name not in self._inputs + self._outputs:
                fault = "is given twice" if name in given else f"is not an argument of '{self.problem}'"
                raise TypeError(f"{name} {fault}")
        given |= {name: array for name, array in named.items() if array is not None}
        if missing := [name for name in self._required if name not in given]:
            raise TypeError(f"'{self.problem}' needs {', '.join(missing)}")
        return given


def compile(problem: str, options: str = "", **more_options: object) -> Kernel:
    """Compiles a problem, with options as text or as keywords: `compile("reorder input=1x8x4", threads=1)`."""
    if not isinstance(problem, str):
        raise TypeError(f"the problem must be text, but is {problem!r}")
    return Kernel(problem, f"{options} {spell_keys(more_options)}".strip())
