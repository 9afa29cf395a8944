"""ONNX's own cases for each operator, which come with its package."""

import collections
import functools
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import convjit

DATA = Path(onnx.__file__).parent / "backend/test/data"
FOLDERS = sorted(path.parent for path in DATA.glob("*/*/model.onnx") if (path.parent / "test_data_set_0").exists())
# The inputs that decide a shape, by their places.
STATIC = {
    "ConstantOfShape": [0],
    "Dropout": [1, 2],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
}
STATIC |= {
    op: [1] for op in ("Expand", "Gather", "Reshape", "ScatterND", "Split", "Squeeze", "Tile", "Unsqueeze", "Upsample")
}
STATIC |= {f"Reduce{kind}": [1] for kind in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")}


def arrays_of(folder, kind):
    paths = sorted(folder.glob(f"test_data_set_0/{kind}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def expected_of(folder):
    if not (folder.name.startswith("test_qlinearmatmul") and "_int8_" in folder.name):
        return arrays_of(folder, "output")
    # These stored results wrap around, where the specification says to saturate.
    model = onnx.load(folder / "model.onnx")
    inputs = dict(zip((value.name for value in model.graph.input), arrays_of(folder, "input"), strict=True))
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


def is_numeric(model):
    values = (*model.graph.input, *model.graph.output)
    return all(0 < value.type.tensor_type.elem_type < 14 and value.type.tensor_type.elem_type != 8 for value in values)


def on_cpu(file, /, **inputs):
    results = convjit.Model(file, threads=2)(**inputs)
    return results if isinstance(results, tuple) else (results,)


@functools.cache
def outcome(folder, folds, run=on_cpu):
    """The outputs, or the refusal. With `folds` all inputs are constants."""
    model = onnx.load(folder / "model.onnx")
    if not is_numeric(model):
        return convjit.UnsupportedError("its tensors are not of NumPy's types")
    constants = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in constants]
    inputs = dict(zip(names, arrays_of(folder, "input"), strict=True))
    static = {node.input[i] for node in model.graph.node for i in STATIC.get(node.op_type, []) if i < len(node.input)}
    for name in [name for name in names if folds or name in static]:
        model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    try:
        return run(model.SerializeToString(), **inputs)
    except convjit.UnsupportedError as refusal:
        return refusal


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_case_is_right_or_refused(folder):
    for folds in (False, True):
        results = outcome(folder, folds)
        if isinstance(results, convjit.UnsupportedError):
            continue
        for got, expected in zip(results, expected_of(folder), strict=True):
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
            # ONNX's own bounds. In f16 its references round each step, and the library only the last.
            np.testing.assert_allclose(got, expected, *((4e-3, 1e-3) if got.dtype == np.float16 else (1e-3, 1e-7)))


def test_nine_in_ten_of_the_f32_cases_of_known_operators_run():
    refusals, count = collections.defaultdict(list), 0
    for folder in FOLDERS:
        model, results = onnx.load(folder / "model.onnx"), outcome(folder, False)
        is_single = model.graph.input and model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        cause = str(results) if isinstance(results, convjit.UnsupportedError) else ""
        if folder.parent.name == "node" and is_single and is_numeric(model) and "operator is not" not in cause:
            count += 1
            refusals[cause].append(folder.name)
    assert count > 500
    assert len(refusals[""]) >= 0.9 * count, refusals.keys()
