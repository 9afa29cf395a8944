"""Runs layers that follow one another in one native call, in training and on a GPU, where there are no models."""

import dataclasses
import time
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch

from .. import _core, settings
from ..layouts import Spec, dense_strides
from ..operators import Operator
from ..plan import Plan
from ..problem import spell_keys, with_keys
from . import ledger
from .arena import Arena, borrow
from .filters import FilterSet, Source
from .tensors import TORCH, math_for, options_for, readable, spec_of

_MOST_SHAPES = 64  # for each segment


@dataclasses.dataclass(frozen=True)
class Step:
    """A layer, with numbers for its tensors. The segment's inputs have the first numbers."""

    operator: Operator
    keys: dict[str, object]
    inputs: dict[str, int]
    outputs: dict[str, int]
    source: Source | None  # of its filter, if that is kept packed

    def plan(self, given: dict[str, Spec], constants: Sequence[torch.Tensor], math: str) -> Plan:
        keys, operands, options = self.keys, [given["x"]], options_for(given["x"].device)
        if self.source:
            w = constants[self.source.numbers["w"]]
            given = given | {"w": spec_of(w)._replace(strides=dense_strides(tuple(w.shape)))}
            keys = keys | {"bias": int(len(self.source.numbers) > 1), "w.constant": 1}
            known = self.source.packed_ids(constants)
            options += " " + spell_keys({"packed_id": ",".join(map(str, known)) or None})
        elif "bias" in given:
            keys = keys | {"bias": 1}
        if "w" in given:
            operands.append(given["w"])
        return Plan(TORCH, with_keys(self.operator.problem(math, *operands), keys), options, given)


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
            plan = step.plan({name: self._specs[number] for name, number in step.inputs.items()}, constants, math)
            self._append(step, plan, {number for number in step.inputs.values() if last_uses[number] is step})
        self.allocators = [TORCH.allocator(self._specs[number]) for number in segment.results]

    def _append(self, step: Step, plan: Plan, ending: set[int]) -> None:
        places = {name: self._places[number] for name, number in step.inputs.items()}
        freed = {self._places[number] for number in ending}
        if step.source:
            base = self._filter_base + 2 * len(self.filters.layers)
            places |= {"w": _Place(0), "packed": _Place(base), "bias": _Place(base + 1)}
            self.filters.layers.append((step.source, plan))
        for name in (*plan.outputs, "scratch"):
            number, spec = step.outputs.get(name), plan.specs[name]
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
        self._weights = [step.source.numbers["w"] for step in steps if step.source]
        self._biases = [step.inputs["bias"] for step in steps if "bias" in step.inputs]

    def __call__(self, inputs: Sequence[torch.Tensor], constants: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        inputs = [readable(x.contiguous() if i in self._biases else x) for i, x in enumerate(inputs)]
        program = self._program(inputs, constants)
        start = time.perf_counter()
        filters, _owners = program.filters.addresses(constants)
        start = ledger.spend(ledger.WEIGHTS, start) if filters else start
        results = [allocate() for allocate in program.allocators]
        bases = [borrow(program.arena.size, program.device), *inputs, *results]
        program.chain.run([*map(torch.Tensor.data_ptr, bases), *filters], TORCH.stream(program.device))
        ledger.spend(ledger.KERNELS, start)
        return results

    def _program(self, inputs: Sequence[torch.Tensor], constants: Sequence[torch.Tensor]) -> _Program:
        math = math_for(inputs[0].get_device())
        shapes = (constants[i].shape for i in self._weights)
        key = (settings.current, math, TORCH.threads(), *map(TORCH.describe, inputs), *shapes)
        program = self._programs.get(key)
        if program is None:
            if len(self._programs) >= _MOST_SHAPES:
                self._programs.clear()
            start = time.perf_counter()
            program = self._programs[key] = _Program(self, math, list(map(spec_of, inputs)), constants)
            ledger.spend(ledger.COMPILING, start)
        return program
