"""Runs a part of PyTorch's graph as one compiled model."""

import collections
import time
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .. import _core, settings
from ..errors import InvalidError, UnsupportedError
from ..layouts import Spec, dense_strides, memory_spec
from ..plan import warn_if_interpreted
from . import ledger
from .aten import example
from .blueprint import Blueprint, Input, blueprint_of, model_of
from .recipe import Operation, Recipe
from .tensors import TORCH, math_for, name_of, options_for, readable
from .weights import Weights, is_capturing, packed_from

Order = tuple[int, ...]  # of dimensions, from the slowest
_MOST_SHAPES = 64
_MOST_CHANGES = 3  # in a row, after which a weight is taken for an ordinary input


def _dense(tensor: torch.Tensor) -> tuple[Order, bool]:
    """The order of it or of its clone, and whether it has to be cloned."""
    if tensor.is_contiguous():
        return tuple(range(tensor.ndim)), False
    order = torch.empty_like(tensor, device="meta").dim_order()
    return order, not tensor.permute(order).is_contiguous()


def _inverse(order: Order) -> list[int]:
    return [order.index(dimension) for dimension in range(len(order))]


def _transpose(source: str, order: Sequence[int], result: str) -> Operation:
    return Operation("Transpose", [source], result, f"perm={','.join(map(str, order))}" if order else "")


def _allocator(dtype: str, stored: Sequence[int], order: Order, device: int) -> Callable[[], torch.Tensor]:
    shape, strides = (tuple(each[i] for i in _inverse(order)) for each in (stored, dense_strides(tuple(stored))))
    return TORCH.allocator(Spec(shape, strides, dtype, device))


class _Roles(NamedTuple):
    """The numbers of the operands that are tensors."""

    constants: tuple[int, ...]
    inputs: tuple[int, ...]


class _Call(NamedTuple):
    kernel: _core.Kernel
    clones: list[bool]  # by input
    allocators: list[Callable[[], torch.Tensor]]


class Subgraph:
    """Its first operands are the tensors. `symbols` has the number of the operand that gives each its value."""

    def __init__(
        self,
        recipes: list[Recipe],
        tensors: list[Node],
        constants: set[Node],
        symbols: Mapping[Any, int],
        results: list[Node],
        weights: Weights,
        in_pytorch: Callable[..., list[torch.Tensor]],
    ) -> None:
        self.orders: list[Order] = [tuple(range(example(node).ndim)) for node in results]  # which the graph may change
        self._operations = [operation for recipe in recipes for operation in recipe.operations]
        self._literals = {name: each for recipe in recipes for name, each in recipe.constants.items()}
        self._extents = {name: term for recipe in recipes for name, term in recipe.extents.items()}
        self._tensors = [Input(node.name, name_of(example(node).dtype)) for node in tensors]
        self._device = TORCH.spec(((), (), example(results[0]).dtype, example(results[0]).device)).device
        self._results = [node.name for node in results]
        self._symbols, self._weights, self._in_pytorch = symbols, weights, in_pytorch
        numbers = range(len(tensors))
        self._roles = _Roles(*(tuple(i for i in numbers if (tensors[i] in constants) == it) for it in (True, False)))
        self._varying = [i for i in self._roles.constants if not all(type(n) is int for n in example(tensors[i]).shape)]
        self._models: dict[Hashable, _core.Model] = {}
        self._calls: dict[Hashable, _Call | None] = {}
        self._seen: collections.deque[int] = collections.deque(maxlen=4 * _MOST_SHAPES)
        self._newcomer: Hashable = None
        self._last_packed: dict[int, tuple[weakref.ref[torch.Tensor], Hashable]] = {}  # each constant, and its state
        self._changes: collections.Counter[int] = collections.Counter()

    def __call__(self, operands: Sequence[Any]) -> list[torch.Tensor]:
        start, roles = time.perf_counter(), self._roles
        inputs = [readable(operands[i]) for i in roles.inputs]
        sizes = (*(operands[i] for i in self._symbols.values()), *(operands[i].shape for i in self._varying))
        key = (
            settings.current,
            math_for(self._device),
            TORCH.threads(),
            roles.inputs,
            sizes,
            *map(TORCH.describe, inputs),
        )
        call = self._calls.get(key, False)
        if call is False:
            call = self._compile(roles, operands, inputs)
            self._keep(key, call)
            start = ledger.spend(ledger.COMPILING, start)
        if not isinstance(call, _Call):
            return self._in_pytorch(*operands)
        packed = self._packed(call.kernel, roles, operands)
        start = ledger.spend(ledger.WEIGHTS, start)
        inputs = [x.clone() if clones else x for x, clones in zip(inputs, call.clones, strict=True)]
        results = [allocate() for allocate in call.allocators]
        skipped = len(roles.constants) + len(self._extents)
        addresses = [*map(torch.Tensor.data_ptr, (*inputs, *results, packed))]
        _core.run_model(call.kernel, skipped, addresses, TORCH.stream(self._device))
        if is_capturing(packed):  # the graph may be replayed for as long as the weights live
            weakref.finalize(operands[roles.constants[0]] if roles.constants else self, id, packed)
        ledger.spend(ledger.KERNELS, start)
        return results

    def _keep(self, key: Hashable, call: _Call | None) -> None:
        """Many shapes come only once, so a new one lasts only until the next, unless it has come before."""
        if hash(key) not in self._seen:
            self._seen.append(hash(key))
            self._calls.pop(self._newcomer, None)
            self._newcomer = key
        elif len(self._calls) >= _MOST_SHAPES:
            # Any one goes, since shapes that come in turn would always find the oldest gone.
            self._calls.pop(min(list(self._calls), key=lambda old: hash((old, key))), None)
        self._calls[key] = call

    def _blueprint(self, roles: _Roles, orders: Sequence[Order]) -> Blueprint:
        """Its inputs are the constants, the extents and the rest. They are row-major, and so are its outputs."""
        inputs = [self._tensors[number]._replace(is_constant=True) for number in roles.constants]
        inputs += [Input(name, "uint8") for name in self._extents]
        operations: list[Operation] = []
        for number, order in zip(roles.inputs, orders, strict=True):
            name, dtype, _ = self._tensors[number]
            inputs.append(Input(f"{name} as stored", dtype))
            operations.append(_transpose(inputs[-1].name, _inverse(order), name))
        outputs = [f"{name} as stored" for name in self._results]
        operations += [*self._operations, *map(_transpose, self._results, self.orders, outputs)]
        return blueprint_of(inputs, self._literals, operations, outputs)

    def _compile(self, roles: _Roles, operands: Sequence[Any], inputs: Sequence[torch.Tensor]) -> _Call | None:
        layouts = [_dense(x) for x in inputs]
        orders = tuple(order for order, _ in layouts)
        values = {symbol: operands[number] for symbol, number in self._symbols.items()}
        numbers = [int(term.xreplace(values)) for term in self._extents.values()]
        shapes = [
            *(operands[number].shape for number in roles.constants),
            *((max(number, 0), max(-number, 0), 0) for number in numbers),
            *([x.shape[d] for d in order] for x, order in zip(inputs, orders, strict=True)),
        ]
        options = f"{options_for(self._device)} math={math_for(self._device)}"
        try:
            if (roles, orders) not in self._models:
                weights = tuple((id(operands[number]), operands[number].shape) for number in roles.constants)
                self._models[roles, orders] = model_of(self._blueprint(roles, orders), weights)
            kernel = self._models[roles, orders].compile(shapes, options)
        except (InvalidError, UnsupportedError) as error:
            _core.Kernel("reorder input=1x1x1", options_for(self._device))  # which raises if the options are at fault
            cause = " ".join(str(error).split())
            ledger.running.left[f"a part of a graph ({cause})"] += 1
            warnings.warn(f"convjit leaves a part of a graph to PyTorch: {cause}", RuntimeWarning, 2)
            return None
        warn_if_interpreted(kernel, options)
        results = zip(_core.results_of(kernel), self.orders, strict=True)
        return _Call(
            kernel,
            [clones for _, clones in layouts],
            [_allocator(*each, order, self._device) for each, order in results],
        )

    def _packed(self, kernel: _core.Kernel, roles: _Roles, operands: Sequence[Any]) -> torch.Tensor:
        constants = [operands[number] for number in roles.constants]
        states = self._weights.states(constants)
        known = packed_from(_core.identities(constants), constants, states)
        if (form := known.find(kernel.packed_id)) is not None:
            self._changes.clear()
            return form[0]
        packed: torch.Tensor = TORCH.allocator(memory_spec(_core.packed_bytes(kernel), self._device))()
        dense = [readable(tensor.detach().contiguous()) for tensor in constants]
        others = [0] * (len(self._extents) + len(roles.inputs) + len(self._results))
        _core.prepare_model(
            kernel, 0, [*map(torch.Tensor.data_ptr, dense), *others, packed.data_ptr()], TORCH.stream(self._device)
        )
        known.keep(kernel.packed_id, [packed])
        self._notice_changes(roles, operands, states)
        return packed

    def _notice_changes(self, roles: _Roles, operands: Sequence[Any], states: Sequence[Hashable]) -> None:
        """A few tensors that change on every call, such as a stream's past, must not make it pack all the rest."""
        now, last = dict(zip(roles.constants, states, strict=True)), self._last_packed
        changed = [i for i in now if i not in last or last[i][0]() is not operands[i] or last[i][1] != now[i]]
        self._last_packed = {i: (weakref.ref(operands[i]), now[i]) for i in now}
        is_little = 2 * sum(operands[i].numel() for i in changed) < sum(operands[i].numel() for i in now)
        self._changes = collections.Counter({number: self._changes[number] + 1 for number in changed if is_little})
        if restless := {number for number, count in self._changes.items() if count >= _MOST_CHANGES}:
            steady = tuple(number for number in roles.constants if number not in restless)
            self._roles = _Roles(steady, (*roles.inputs, *sorted(restless)))
