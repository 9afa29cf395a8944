"""ONNX's nodes, as they are written for one node of PyTorch's graph."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..errors import UnsupportedError
from .aten import example
from .tensors import name_of

Operand = Node | str | float | None  # a text is a name in the model, and None leaves an input out


class Operation(NamedTuple):
    op: str
    inputs: list[str]
    output: str
    attributes: str


class Constant(NamedTuple):
    dtype: str
    numbers: Any  # one, or a list


def require(condition: object) -> None:
    if not condition:
        raise UnsupportedError("ONNX has no such operator")


def _spell(value: object) -> str:
    return ",".join(map(_spell, value)) if isinstance(value, list | tuple) else str(value)


class Recipe:
    """Raises `UnsupportedError` for what a model cannot hold. Tensors have the names of their nodes."""

    def __init__(self, node: Node, dtype: torch.dtype, symbols: Container[Any]) -> None:
        self.operations: list[Operation] = []
        self.constants: dict[str, Constant] = {}
        self.extents: dict[str, Any] = {}  # those that vary, as expressions of the graph's symbols
        self.sources: list[Node] = []
        self.filter: Node | None = None  # which is packed if it is constant
        self._name, self._dtype, self._symbols = node.name, dtype, symbols

    def __call__(self, op: str, *operands: Operand, **attributes: object) -> str:
        """Adds a node, and returns the name of its result."""
        inputs = [self._name_of(operand) for operand in operands]
        output = f"{self._name}.{len(self.operations)}"
        text = " ".join(f"{key}={_spell(value)}" for key, value in attributes.items())
        self.operations.append(Operation(op, inputs, output, text))
        return output

    def finish(self, results: Mapping[Node, str]) -> None:
        self.operations += [Operation("Identity", [name], node.name, "") for node, name in results.items()]

    def constant(self, numbers: object, dtype: str) -> str:
        name = f"{self._name}.c{len(self.constants)}"
        self.constants[name] = Constant(dtype, numbers)
        return name

    def integers(self, values: Sequence[Any]) -> str:
        """A vector. Any of them may be symbolic."""
        values = [example(value) if isinstance(value, Node) else value for value in values]
        require(all(isinstance(value, int | torch.SymInt) for value in values))
        terms = [value if isinstance(value, int) else value.node.expr for value in values]
        if all(isinstance(term, int) or term.is_Integer for term in terms):
            return self.constant(list(map(int, terms)), "int64")
        return self("Concat", *map(self._integer, terms), axis=0)

    def _integer(self, term: Any) -> str:
        if isinstance(term, int) or term.is_Integer:
            return self.integers([int(term)])
        require(all(symbol in self._symbols for symbol in term.free_symbols))
        # A model learns only shapes when it is compiled. So it gets an empty input, whose extents differ by this.
        self.extents[name := f"extent {term}"] = term
        return self("Sub", self("Shape", name, end=1), self("Shape", name, start=1, end=2))

    def _name_of(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        if not isinstance(operand, Node):
            require(isinstance(operand, int | float))
            return self.constant(operand, name_of(self._dtype))
        require(is_plain(example(operand)) and example(operand).dtype == self._dtype)
        self.sources.append(operand)
        return operand.name


def is_plain(tensor: object) -> bool:
    """Whether a model can hold it. PyTorch has old rules for empty tensors, so it keeps them."""
    return (
        isinstance(tensor, torch.Tensor)
        and (tensor.is_cpu or tensor.is_cuda)
        and tensor.layout == torch.strided
        and tensor.dtype in (torch.float32, torch.float64)
        and not any(isinstance(extent, int) and extent == 0 for extent in tensor.shape)
    )
