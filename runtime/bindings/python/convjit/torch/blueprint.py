"""Builds the model of a subgraph. PyTorch traces one module many times, and those graphs share a model if they can."""

import collections
import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .. import _core
from .recipe import Constant, Operation

_OPSET = 21


class Input(NamedTuple):
    name: str
    dtype: str
    is_constant: bool = False


class Blueprint(NamedTuple):
    """Its tensors have numbers for names, so it is the same whatever the graph calls them."""

    inputs: tuple[Input, ...]
    literals: tuple[tuple[str, str, tuple[int, ...], bytes], ...]
    operations: tuple[tuple[str, tuple[str, ...], str, str], ...]
    outputs: tuple[str, ...]


def blueprint_of(
    inputs: Sequence[Input], literals: Mapping[str, Constant], operations: Sequence[Operation], outputs: Sequence[str]
) -> Blueprint:
    names = collections.defaultdict(map(str, itertools.count()).__next__, {"": ""})
    with np.errstate(over="ignore"):
        arrays = {name: np.array(numbers, dtype) for name, (dtype, numbers) in literals.items()}
    return Blueprint(
        tuple(each._replace(name=names[each.name]) for each in inputs),
        tuple((names[name], array.dtype.name, array.shape, array.tobytes()) for name, array in arrays.items()),
        tuple((op, tuple(names[name] for name in read), names[made], keys) for op, read, made, keys in operations),
        tuple(names[name] for name in outputs),
    )


@functools.lru_cache(64)
def model_of(blueprint: Blueprint, _weights: Hashable) -> _core.Model:
    """A model remembers how it packed the weights for earlier shapes, and keeps to that. It holds none of them."""
    model = _core.Model.create(_OPSET)
    for each in blueprint.inputs:
        model.add_input(*each)
    for literal in blueprint.literals:
        model.add_constant(*literal)
    for operation in blueprint.operations:
        model.add_node(*operation)
    for name in blueprint.outputs:
        model.add_output(name)
    return model
