"""Runs layers that follow one another in one native call."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch

from .. import _core, settings
from ..layouts import Shape, Spec, dense_strides
from ..operators import Convolution, Operator
from ..plan import Plan
from ..problem import TYPES, joined, spell_keys, with_keys
from .arena import Arena, borrow
from .chunks import Line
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
    has_varying_length: bool = False  # along its only axis

    def plan(
        self, given: dict[str, Spec], constants: Sequence[torch.Tensor], math: str, packed_ids: Sequence[int] = ()
    ) -> Plan:
        keys, operands, options = self.keys, [given["x"]], options_for(given["x"].device)
        if self.source:
            w = constants[self.source.numbers["w"]]
            given = given | {"w": spec_of(w)._replace(strides=dense_strides(tuple(w.shape)))}
            keys = keys | {"bias": int(len(self.source.numbers) > 1), "w.constant": 1}
            known = sorted({*self.source.packed_ids(constants), *packed_ids})
            options += " " + spell_keys({"packed_id": ",".join(map(str, known)) or None})
        elif "bias" in given:
            keys = keys | {"bias": 1}
        if "w" in given:
            operands.append(given["w"])
        return Plan(TORCH, with_keys(self.operator.problem(math, *operands), keys), options, given)


class _Place(NamedTuple):
    base: int
    offset: int = 0


class _Call(NamedTuple):
    plan: Plan
    offsets: dict[str, int]  # of its part of each tensor, in bytes


def _channels_last(shape: Shape, like: Spec) -> Spec:
    return like._replace(shape=shape, strides=dense_strides(shape, "nhwc"))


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
            for number in step.inputs.values() if step.has_varying_length else ():
                self._make_channels_last(number, is_result=number in segment.results)
            given = {name: self._specs[number] for name, number in step.inputs.items()}
            chunked = segment.in_chunks(step, given, constants, math) if step.has_varying_length else None
            if not chunked:
                plan = step.plan(given, constants, math)
                chunked = [_Call(plan, {})], {name: plan.specs[name] for name in plan.outputs}
            self._append(step, *chunked, {number for number in step.inputs.values() if last_uses[number] is step})
        self.allocators = [TORCH.allocator(self._specs[number]) for number in segment.results]

    def _make_channels_last(self, number: int, is_result: bool) -> None:
        """So that the stride of a channel does not vary with the length."""
        x = self._specs[number]
        if is_result or x.is_in("nhwc"):
            return
        y, problem = _channels_last(x.shape, x), f"reorder input={joined(x.shape)} type={TYPES[x.dtype]}"
        plan = Plan(TORCH, problem, options_for(x.device), {"x": x, "y": y})
        places = {"x": self._places[number], "y": _Place(0, self.arena.take(y.span_bytes))}
        places["scratch"] = _Place(0, self.arena.take(plan.specs["scratch"].span_bytes))
        self.chain.append(plan.kernel, [places[name] for name in plan.specs])
        self._places[number], self._specs[number] = places["y"], y

    def _append(self, step: Step, calls: list[_Call], outputs: dict[str, Spec], ending: set[int]) -> None:
        places = {name: self._places[number] for name, number in step.inputs.items()}
        freed = {self._places[number] for number in ending}
        filters: dict[Plan, dict[str, _Place]] = {plan: {} for plan, _ in calls}
        for plan in filters:
            if step.source:
                base = self._filter_base + 2 * len(self.filters.layers)
                filters[plan] = {"w": _Place(0), "packed": _Place(base), "bias": _Place(base + 1)}
                self.filters.layers.append((step.source, plan))
        scratch = max((plan.specs["scratch"] for plan in filters), key=lambda spec: spec.shape)
        for name, spec in (*outputs.items(), ("scratch", scratch)):
            number = step.outputs.get(name)
            if number is None:
                freed.add(places.setdefault(name, _Place(0, self.arena.take(spec.span_bytes))))
                continue
            # Chunks overlap, so one would read what another has written.
            is_whole = len(calls) == 1
            if number not in self._places and is_whole and self._can_overwrite_residual(calls[0].plan, places, freed):
                self._places[number] = places["residual"]
                freed.remove(places["residual"])
            elif number not in self._places:
                self._places[number] = _Place(0, self.arena.take(spec.span_bytes))
            places[name], self._specs[number] = self._places[number], spec
        for plan, offsets in calls:
            own = places | filters[plan]
            self.chain.append(
                plan.kernel, [(own[name].base, own[name].offset + offsets.get(name, 0)) for name in plan.specs]
            )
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
        self._chunk_plans: dict[Hashable, Plan] = {}

    def __call__(self, inputs: Sequence[torch.Tensor], constants: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        inputs = [readable(x.contiguous() if i in self._biases else x) for i, x in enumerate(inputs)]
        program = self._program(inputs, constants)
        filters, _owners = program.filters.addresses(constants)
        results = [allocate() for allocate in program.allocators]
        bases = [borrow(program.arena.size, program.device), *inputs, *results]
        program.chain.run([*map(torch.Tensor.data_ptr, bases), *filters], TORCH.stream(program.device))
        return results

    def in_chunks(
        self, step: Step, given: dict[str, Spec], constants: Sequence[torch.Tensor], math: str
    ) -> tuple[list[_Call], dict[str, Spec]] | None:
        """The calls and the output of a layer that is cut into chunks."""
        if not (step.source and isinstance(step.operator, Convolution)):
            return None
        x, w = given["x"], tuple(constants[step.source.numbers["w"]].shape)
        line = Line(step.operator, x.shape, w)
        chunks, y = line.chunks(TORCH.threads()), _channels_last(line.y, x)
        if not chunks or not all(spec.is_in("nhwc") for spec in given.values()):
            return None
        math, size = "strict" if line.needs_plain_sums(chunks[0]) else math, x.element_bytes
        calls: list[_Call] = []
        ids: list[int] = []
        # The interior comes first, so that the edges share its packed filter.
        for conv, inputs, outputs in (*chunks[1:], chunks[0]):
            key = (id(step), settings.current, math, TORCH.threads(), x.dtype, w, conv, len(inputs), len(outputs))
            if not (plan := self._chunk_plans.get(key)):
                parts = {
                    name: _channels_last((1, spec.shape[1], len(inputs if name == "x" else outputs)), spec)
                    for name, spec in given.items()
                }
                plan = dataclasses.replace(step, operator=conv).plan(parts, constants, math, ids)
                if len(self._chunk_plans) >= _MOST_SHAPES * len(self.steps):
                    self._chunk_plans.clear()
                self._chunk_plans[key] = plan
            ids.append(plan.kernel.packed_id)
            for image in range(x.shape[0]):
                x_at = (image * x.shape[2] + inputs.start) * x.shape[1] * size
                y_at = (image * y.shape[2] + outputs.start) * y.shape[1] * size
                calls.append(_Call(plan, {"x": x_at, "residual": y_at, "y": y_at}))
        return calls, {"y": y}

    def _program(self, inputs: Sequence[torch.Tensor], constants: Sequence[torch.Tensor]) -> _Program:
        math = math_for(inputs[0].get_device())
        shapes = (constants[i].shape for i in self._weights)
        key = (settings.current, math, TORCH.threads(), *map(TORCH.describe, inputs), *shapes)
        program = self._programs.get(key)
        if program is None:
            if len(self._programs) >= _MOST_SHAPES:
                self._programs.clear()
            program = self._programs[key] = _Program(self, math, list(map(spec_of, inputs)), constants)
        return program
