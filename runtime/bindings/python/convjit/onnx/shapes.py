"""Works out the shape of each tensor of a model."""

import math
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence

import onnx
import onnx.inliner

from ..command import ask
from ..errors import InvalidError

KINDRED = re.compile(r"Conv(?!ert)|[Pp]ool")  # the operators that are listed, or named as skipped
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


def is_known(value: onnx.ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    return tensor.HasField("shape") and all(dimension.dim_value > 0 for dimension in tensor.shape.dim)


def _has_open_layers(model: onnx.ModelProto) -> bool:
    graph = model.graph
    known = {value.name for value in (*graph.input, *graph.value_info, *graph.output) if is_known(value)}
    known.update(tensor.name for tensor in graph.initializer)
    return any(KINDRED.search(node.op_type) and not known.issuperset(node.input[:2]) for node in graph.node)


def _without_weights(model: onnx.ModelProto) -> bytes:
    """They become inputs."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    inputs, stored = bare.graph.input, bare.graph.initializer
    for number, tensor in reversed(list(enumerate(stored))):
        if math.prod(tensor.dims) > _MOST_USEFUL_ELEMENTS or tensor.external_data:
            if all(value.name != tensor.name for value in inputs):
                inputs.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            del stored[number]
    return bytes(bare.SerializeToString())


def _learn_shapes(model: onnx.ModelProto) -> bool:
    """Adds those that convjit's own reader works out, and says whether any was new."""
    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "model.onnx"), "wb") as file:
            file.write(_without_weights(model))
        try:
            tensors = ask("import", path)["tensors"]
        except InvalidError:  # the layers that are still open are then named as skipped
            return False
    values = {value.name: value for value in (*model.graph.value_info, *model.graph.output)}
    fresh = [t for t in tensors if all(t["shape"]) and not (t["name"] in values and is_known(values[t["name"]]))]
    for tensor in fresh:
        value = values.get(tensor["name"]) or model.graph.value_info.add()
        value.CopyFrom(onnx.helper.make_tensor_value_info(tensor["name"], tensor["onnx_type"], tensor["shape"]))
    return bool(fresh)


def inferred(model: onnx.ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> onnx.ModelProto:
    """A copy without functions or large weights, and with all the shapes that follow from its inputs'."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in copy.graph.initializer:
        if math.prod(tensor.dims) > _MOST_USEFUL_ELEMENTS:
            tensor.ClearField("raw_data")
    _set_inputs(copy, dims, shapes)
    try:
        copy = onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(copy), data_prop=True)
        # Each gets further than the other: ONNX knows more operators, and convjit works out more arithmetic on shapes.
        while _has_open_layers(copy) and not open_dimensions(copy) and _learn_shapes(copy):
            copy = onnx.shape_inference.infer_shapes(copy, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        raise InvalidError(f"ONNX cannot infer the model's shapes: {error}") from error
    return copy
