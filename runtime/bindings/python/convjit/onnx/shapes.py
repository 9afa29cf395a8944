"""Works out the shape of each tensor of a model."""

import math
from collections.abc import Iterator, Mapping, Sequence

import onnx
import onnx.inliner

from ..errors import InvalidError

_MOST_USEFUL_ELEMENTS = 1024  # larger constants cannot bear on shapes


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs(inner)


def _inputs(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    stored = {tensor.name for tensor in model.graph.initializer}
    given = (value for value in model.graph.input if value.name not in stored and value.type.HasField("tensor_type"))
    return {value.name: value.type.tensor_type for value in given}


def open_dimensions(model: onnx.ModelProto) -> list[str]:
    """The flag that would settle each."""
    flags = []
    for name, tensor in _inputs(model).items():
        unset = [dimension.dim_param for dimension in tensor.shape.dim if dimension.dim_value <= 0]
        is_named = tensor.HasField("shape") and all(unset)
        flags += [f"--dim {symbol}=N" for symbol in unset] if is_named else [f"--shape {name}=NxCxHxW"]
    return list(dict.fromkeys(flags))


def _set_inputs(model: onnx.ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> None:
    inputs = _inputs(model)
    symbols = {dimension.dim_param for tensor in inputs.values() for dimension in tensor.shape.dim} - {""}
    for kind, given, known in (("dimension", dims, symbols), ("input", shapes, set(inputs))):
        if unknown := set(given) - known:
            raise InvalidError(f"the model has no {kind} {min(unknown)!r}; it has {', '.join(sorted(known)) or 'none'}")
    for name, tensor in inputs.items():
        if name in shapes:
            if tensor.HasField("shape") and len(tensor.shape.dim) != len(shapes[name]):
                raise InvalidError(f"the input {name!r} has {len(tensor.shape.dim)} dimensions")
            tensor.shape.CopyFrom(onnx.helper.make_tensor_type_proto(1, shapes[name]).tensor_type.shape)
        for dimension in tensor.shape.dim:
            if dimension.dim_param in dims:
                dimension.dim_value = dims[dimension.dim_param]
    if dims or shapes:  # what the file says of the other tensors may no longer hold
        for graph in graphs(model.graph):
            for value in (*graph.value_info, *graph.output):
                if value.type.HasField("tensor_type"):
                    value.type.tensor_type.ClearField("shape")


def inferred(model: onnx.ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> onnx.ModelProto:
    """A copy without functions or large weights, and with all the shapes that follow from its inputs'."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in copy.graph.initializer:
        if math.prod(tensor.dims) > _MOST_USEFUL_ELEMENTS:
            tensor.ClearField("raw_data")
    _set_inputs(copy, dims, shapes)
    try:
        return onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(copy), data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        raise InvalidError(f"ONNX cannot infer the model's shapes: {error}") from error
