"""Runs layers that follow one another in one native call."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch

from .. import _core, settings
from ..layouts import Spec, dense_strides
from ..operators import Convolution, Operator
from ..plan import Plan
from ..problem import with_keys
from .arena import Arena, borrow
from .filters import FilterSet, Layer
from .tensors import TORCH, options_for, spec_of

_MOST_SHAPES = 64  # for each segment


@dataclasses.dataclass(frozen=True)
class Step:
    """A layer, with numbers for its tensors. The segment's inputs have the first numbers."""

    operator: Operator
    keys: dict[str, object]
    inputs: dict[str, int]
    outputs: dict[str, int]
    constants: dict[str, int]  # these count the segment's constants
    eps: float

    def plan(self, specs: dict[int, Spec], w: torch.Tensor | None, math: str) -> Plan:
        given = {name: specs[number] for name, number in self.inputs.items()}
        keys, operands = self.keys, [given["x"]]
        if isinstance(self.operator, Convolution):
            if w is not None:
                given["w"] = spec_of(w)._replace(strides=dense_strides(tuple(w.shape)))
            has_bias = "bias" in given or len(self.constants) > 1
            keys = keys | {"bias": int(has_bias), "w.constant": int(w is not None)}
            operands.append(given["w"])
        problem = with_keys(self.operator.problem(math, *operands), keys)
        return Plan(TORCH, problem, options_for(given["x"].device), given)


class _Place(NamedTuple):
    base: int
    offset: int = 0


class _Program:
    """A segment for inputs of certain shapes. Its bases are the arena, the inputs, the results and the filters."""

    def __init__(self, segment: "Segment", math: str, inputs: list[Spec], constants: Sequence[torch.Tensor]) -> None:
        self.device = inputs[0].device
        self.chain, self.arena = _core.Chain(), Arena()
        self.filters = FilterSet()
        self._specs = dict(enumerate(inputs))
        self._places = {number: _Place(1 + i) for i, number in enumerate([*self._specs, *segment.results])}
        self._filter_base = 1 + len(self._places)
        last_uses = {number: step for step in segment.steps for number in step.inputs.values()}
        for step in segment.steps:
            plan = step.plan(self._specs, constants[step.constants["w"]] if step.constants else None, math)
            self._append(step, plan, {number for number in step.inputs.values() if last_uses[number] is step})
        self.allocators = [TORCH.allocator(self._specs[number]) for number in segment.results]

    def _append(self, step: Step, plan: Plan, ending: set[int]) -> None:
        places = {name: self._places[number] for name, number in step.inputs.items()}
        freed = {self._places[number] for number in ending}
        if isinstance(step.operator, Convolution) and step.constants:
            base = self._filter_base + 2 * len(self.filters.layers)
            places |= {"w": _Place(0), "packed": _Place(base), "bias": _Place(base + 1)}
            self.filters.layers.append(Layer(step.constants, step.eps, step.operator, plan))
        for name in (*plan.outputs, "scratch"):
            spec, number = plan.specs[name], step.outputs.get(name)
            if number is None:
                freed.add(places.setdefault(name, _Place(0, self.arena.take(spec.span_bytes))))
                continue
            if number not in self._places and self._can_overwrite_residual(plan, places, freed):
                self._places[number] = places["residual"]
                freed.remove(places["residual"])
            elif number not in self._places:
                self._places[number] = _Place(0, self.arena.take(spec.span_bytes))
            places[name], self._specs[number] = self._places[number], spec
        self.chain.append(plan.kernel, [places[name] for name in plan.specs])
        for place in freed:
            if place.base == 0:
                self.arena.release(place.offset)

    @staticmethod
    def _can_overwrite_residual(plan: Plan, places: dict[str, _Place], freed: set[_Place]) -> bool:
        residual = places.get("residual")
        is_used_once = [name for name in ("x", "residual") if places.get(name) == residual] == ["residual"]
        return (
            residual in freed
            and is_used_once
            and residual.base == 0
            and plan.specs["y"].lies_as(plan.specs["residual"].strides)
        )


class Segment:
    def __init__(self, steps: list[Step], results: list[int]) -> None:
        self.steps, self.results = steps, results
        self._programs: dict[Hashable, _Program] = {}
        self._weights = [step.constants["w"] for step in steps if step.constants]
        self._biases = [step.inputs["bias"] for step in steps if "bias" in step.inputs]

    def __call__(self, inputs: Sequence[torch.Tensor], constants: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        inputs = [x.contiguous() if i in self._biases else x.resolve_neg() for i, x in enumerate(inputs)]
        weights = [constants[i] for i in self._weights]
        program = self._program(inputs, constants, weights)
        filters, _owners = program.filters.addresses(constants, weights)
        results = [allocate() for allocate in program.allocators]
        bases = [borrow(program.arena.size, program.device), *inputs, *results]
        program.chain.run([*map(torch.Tensor.data_ptr, bases), *filters], TORCH.stream(program.device))
        return results

    def _program(
        self, inputs: Sequence[torch.Tensor], constants: Sequence[torch.Tensor], weights: Sequence[torch.Tensor]
    ) -> _Program:
        chosen = settings.current
        key = (chosen, TORCH.threads(), *map(TORCH.describe, inputs), *map(torch.Tensor.size, weights))
        program = self._programs.get(key)
        if program is None:
            if len(self._programs) >= _MOST_SHAPES:
                self._programs.clear()
            program = self._programs[key] = _Program(self, chosen.math, list(map(spec_of, inputs)), constants)
        return program
