"""Walks a model, and names its problems."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from .. import _core
from ..errors import Error, InvalidError, UnsupportedError
from ..plan import arguments_of, parsed
from ..problem import joined, keys_of, with_keys
from . import shapes as shaping
from .nodes import OPERATORS, problem_of

_FOREIGN_KEY = re.compile(r"unknown key '(?P<unknown>\S+)'|(?P<known>\S+)=\S+ (applies only|does not apply)")


@dataclasses.dataclass
class Listing:
    problems: dict[str, str] = dataclasses.field(default_factory=dict)  # by name, in the model's order
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # the cause, by name
    remarks: dict[str, str] = dataclasses.field(default_factory=dict)  # how a problem differs from its node

    def __str__(self) -> str:
        lines = [f"# skipped {name}: {cause}" for name, cause in self.skipped.items()]
        for name, problem in self.problems.items():
            lines.append(f"{name}: {problem}" + (f"  # {self.remarks[name]}" if name in self.remarks else ""))
        return "".join(f"{line}\n" for line in lines)


class _Tensor(NamedTuple):
    element: int
    shape: list[int] | None  # unless any of it is unknown


def _tensors(graph: onnx.GraphProto) -> dict[str, _Tensor]:
    tensors = {}
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor = value.type.tensor_type
        is_known = shaping.is_known(value)
        if is_known or value.name not in tensors:
            tensors[value.name] = _Tensor(
                tensor.elem_type, [d.dim_value for d in tensor.shape.dim] if is_known else None
            )
    return tensors | {tensor.name: _Tensor(tensor.data_type, list(tensor.dims)) for tensor in graph.initializer}


class _SharedKeys:
    """Each applies to the problems that take it, as with the command's `--set`."""

    def __init__(self, keys: str) -> None:
        self._keys = keys_of(f"- {keys.lower()}")
        self._refusals: dict[str, InvalidError] = {}
        self._taken: set[str] = set()

    def applied_to(self, problem: str, refused: frozenset[str] = frozenset()) -> str:
        offered = {key: value for key, value in self._keys.items() if key not in refused}
        try:
            canonical = parsed(with_keys(problem, offered)).problem
        except InvalidError as error:
            refusal = _FOREIGN_KEY.search(str(error))
            key = (refusal["unknown"] or refusal["known"]) if refusal else ""
            if key not in offered:
                raise
            self._refusals.setdefault(key, error)
            return self.applied_to(problem, refused | {key})
        self._taken.update(offered)
        return canonical

    def require_all_taken(self) -> None:
        for key, error in self._refusals.items():
            if key not in self._taken:
                raise error


class _Lister:
    def __init__(self, keys: str, unset: Sequence[str]) -> None:
        self.listing = Listing()
        self.keys, self._unset = _SharedKeys(keys), unset
        self._names: set[str] = set()

    def visit(self, graph: onnx.GraphProto, outer: Mapping[str, _Tensor], outer_constants: set[str]) -> None:
        tensors = {**outer, **_tensors(graph)}
        constants = outer_constants | {tensor.name for tensor in graph.initializer}
        for node in graph.node:
            inner = shaping.subgraphs(node)
            if constants.issuperset(filter(None, node.input)) and not inner and "Random" not in node.op_type:
                constants.update(node.output)
            if shaping.KINDRED.search(node.op_type):
                self._add(node, tensors, constants)
            for subgraph in inner:
                self.visit(subgraph, tensors, constants)

    def _name(self, node: onnx.NodeProto) -> str:
        """A C identifier that differs from the others by more than case, as `convjit aot` needs."""
        stem = re.sub(r"[\W_]+", "_", node.name or node.op_type, flags=re.ASCII).strip("_")
        name = stem = stem if stem[:1].isalpha() else f"node_{stem}".rstrip("_")
        number = 1
        while name.lower() in self._names:
            number += 1
            name = f"{stem}_{number}"
        self._names.add(name.lower())
        return name

    def _add(self, node: onnx.NodeProto, tensors: Mapping[str, _Tensor], constants: set[str]) -> None:
        name = self._name(node)
        is_known = node.domain in ("", "ai.onnx") and node.op_type in OPERATORS
        operands = [
            tensors.get(source, _Tensor(0, None)) for source in node.input[: 2 if "Conv" in node.op_type else 1]
        ]
        known = [tensor.shape for tensor in operands if tensor.shape and tensor.element]
        if is_known and len(known) < len(operands) and self._unset:
            raise InvalidError(f"the shapes of {name} are open; give {' '.join(self._unset)}")
        try:
            if not is_known:
                raise UnsupportedError(f"convjit has no operator like {node.op_type!r} of {node.domain or 'ai.onnx'!r}")
            if len(known) != (2 if "Conv" in node.op_type else 1):
                raise UnsupportedError("ONNX cannot infer the shapes of its inputs")
            problem, remark = problem_of(node, operands[0].element, known)
            problem = with_keys(problem, {"w.constant": 1} if constants.intersection(node.input[1:2]) else {})
            _compare_sizes(parsed(problem), tensors.get(node.output[0], _Tensor(0, None)).shape)
        except Error as error:
            self.listing.skipped[name] = str(error)
            return
        self.listing.problems[name] = self.keys.applied_to(problem)
        if remark:
            self.listing.remarks[name] = remark


def _compare_sizes(kernel: _core.Kernel, inferred: Sequence[int] | None) -> None:
    own = next(argument.shape for argument in arguments_of(kernel) if argument.name == "y")
    if inferred and tuple(inferred) != own:
        raise UnsupportedError(f"ONNX infers an output of {joined(inferred)}, but '{kernel.problem}' has {joined(own)}")


def _load(path: str | os.PathLike[str]) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InvalidError(f"cannot read '{path}': {error.strerror}") from error
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        raise InvalidError(f"'{path}' is not an ONNX model")
    return model


def problems(
    model: onnx.ModelProto | str | os.PathLike[str],
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    keys: str = "",
) -> Listing:
    """`dims` sets symbolic dimensions, `shapes` sets whole inputs, and `keys` go to the problems that take them."""
    model = shaping.inferred(model if isinstance(model, onnx.ModelProto) else _load(model), dims or {}, shapes or {})
    lister = _Lister(keys, shaping.open_dimensions(model))
    lister.visit(model.graph, {}, set())
    lister.keys.require_all_taken()
    return lister.listing
