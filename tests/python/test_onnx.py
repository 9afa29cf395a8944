import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import convjit
import convjit.onnx
from onnx_graphs import Writer
from support import assert_close, normal, python

OURS = re.compile(r"test_(basic_conv|conv_|convtranspose|(global)?(max|average|lp)pool)")
NODE_CASES = [case for case in load_model_tests(kind="node") if OURS.match(case.name)]


def tensors(folder, kind):
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(folder.glob(f"{kind}_*.pb"))]


def value(name, shape, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def model_of(nodes, x=(1, 4, 9, 8), functions=(), **weights):
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "test", [value("x", x)], [value("y", None)], stored)
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("custom", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=9)


def test_the_installed_package_has_cases_of_each_operator():
    assert {OURS.match(case.name)[1] for case in NODE_CASES} >= {
        "conv_",
        "convtranspose",
        "maxpool",
        "averagepool",
        "lppool",
        "globalmaxpool",
    }


@pytest.mark.parametrize("case", NODE_CASES, ids=lambda case: case.name)
def test_node_case(case):
    model, folder = onnx.load(Path(case.model_dir, "model.onnx")), Path(case.model_dir, "test_data_set_0")
    inputs, expected = tensors(folder, "input"), tensors(folder, "output")
    if inputs[0].dtype == np.uint8:
        assert list(convjit.onnx.problems(model).skipped.values()) == ["its type is uint8"]
        return
    listing = convjit.onnx.problems(model)
    assert not listing.skipped
    ((name, problem),) = listing.problems.items()
    got = convjit.compile(problem)(*inputs)
    if len(expected) == 2:  # of one plane
        got, indices = got
        if "storage_order" in listing.remarks[name]:
            plane = inputs[0].shape[2:]
            indices = np.ravel_multi_index(np.unravel_index(indices, plane), plane, order="F")
        assert (indices == expected[1]).all()
    np.testing.assert_allclose(got, expected[0], rtol=case.rtol, atol=case.atol)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("Conv", {"auto_pad": "SAME_UPPER", "strides": [2, 3], "group": 2}),
        ("Conv", {"pads": [0, 1, 2, 0], "dilations": [2, 1], "group": 2}),
        ("ConvTranspose", {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ("ConvTranspose", {"auto_pad": "VALID", "strides": [2, 1], "group": 2}),
        ("ConvTranspose", {"output_shape": [18, 16], "strides": [2, 2]}),
        ("ConvTranspose", {"output_shape": [18, 16], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("AveragePool", {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER", "count_include_pad": 1}),
        ("MaxPool", {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "VALID", "ceil_mode": 1}),
        ("LpPool", {"kernel_shape": [2, 3], "strides": [2, 2], "p": 3, "ceil_mode": 1}),
        ("GlobalLpPool", {"p": 1}),
    ],
)
def test_attributes_mean_what_they_do_to_onnx_runtime(operator, attributes):
    x, weights = normal(1, 4, 9, 8), {"w": normal(4, 2, 3, 3)} if "Conv" in operator else {}
    model = model_of([helper.make_node(operator, ["x", *weights], ["y"], **attributes)], **weights)
    (problem,) = convjit.onnx.problems(model).problems.values()
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert_close(convjit.compile(problem)(x, *weights.values()), expected)


def test_the_list_suits_tune_and_aot_whatever_the_names(tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], "/stem/Conv\n# x: é", pads=[1, 1, 1, 1]),
        helper.make_node("MaxPool", ["a"], ["b"], "/STEM/Conv_x", kernel_shape=[2, 2]),
        helper.make_node("GlobalAveragePool", ["b"], ["y"], "7"),
    ]
    onnx.save(
        model_of(nodes, ("batch", 4, "side", "side"), w=normal(64, 4, 3, 3)), "net.onnx", save_as_external_data=True
    )
    refused = python("-m", "convjit.onnx", "net.onnx", "--dim", "batch=2")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr.endswith("give --dim side=N\n")
    listed = python("-m", "convjit.onnx", "net.onnx", "--dim=batch=2", "--dim=side=8", "--set=layout=nhwc")
    assert listed.stdout.splitlines() == [
        "stem_Conv_x: conv input=2x4x8x8 filters=64 kernel=3 pad=1 layout=nhwc w.constant=1",
        "STEM_Conv_x_2: maxpool input=2x64x8x8 kernel=2 stride=1 layout=nhwc",
        "node_7: avgpool input=2x64x7x7 output=1 layout=nhwc",
    ]
    (tmp_path / "list").write_text(listed.stdout)
    for words in ("aot list --name net --target avx2 -o made", "tune list --budget 1s --db db"):
        assert python("-m", "convjit", *words.split()).returncode == 0


def test_a_key_applies_to_the_problems_that_take_it():
    nodes = [helper.make_node("Conv", ["x", "w"], ["a"]), helper.make_node("GlobalMaxPool", ["a"], ["y"])]
    model = model_of(nodes, w=normal(2, 4, 1, 1))
    assert list(convjit.onnx.problems(model, keys="act=relu w.layout=hwio indices=flat").problems.values()) == [
        "conv input=1x4x9x8 filters=2 kernel=1 w.layout=hwio act=relu w.constant=1",
        "maxpool input=1x2x9x8 output=1 indices=flat",
    ]
    for keys, message in [("layot=nhwc", "unknown key 'layot'"), ("act=rel", "act=rel is unknown")]:
        with pytest.raises(convjit.InvalidError, match=message):
            convjit.onnx.problems(model, keys=keys)


def test_layers_are_found_past_arithmetic_on_shapes_and_past_other_operators():
    write = Writer()
    y = write.input("x", [1, 40, "length"])
    for _ in range(3):
        y = write("Conv", y, write.weights(40, 40, 4))
        missing = write("Mod", write("Neg", write("Shape", y, start=2)), [8])
        y = write("Hardmax", write("Pad", y, write("Concat", [0] * 5, missing, axis=0)))
    listing = convjit.onnx.problems(write.model(y), {"length": 30})
    assert not listing.skipped
    assert [problem.split()[1] for problem in listing.problems.values()] == [f"input=1x40x{n}" for n in (30, 32, 32)]


def test_functions_and_branches_are_entered():
    def pool(source, target):
        return helper.make_node("MaxPool", [source], [target], kernel_shape=[2, 2])

    function = helper.make_function("custom", "Shrink", ["p"], ["q"], [pool("p", "q")], [helper.make_opsetid("", 19)])
    branches = {
        f"{side}_branch": helper.make_graph([pool("a", side)], side, [], [value(side, None)])
        for side in ("then", "else")
    }
    nodes = [
        helper.make_node("Shrink", ["x"], ["a"], domain="custom"),
        helper.make_node("If", ["flag"], ["y"], **branches),
    ]
    listing = convjit.onnx.problems(
        model_of(nodes, [None] * 4, [function], flag=np.array(True)), shapes={"x": (1, 2, 6, 6)}
    )
    assert [problem.split()[1] for problem in listing.problems.values()] == ["input=1x2x6x6"] + ["input=1x2x5x5"] * 2


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2], novel=1), "attribute 'novel'"),
        (
            helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2], count_include_pad=1),
            "attribute 'count_include_pad'",
        ),
        (helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2], auto_pad="VALID", pads=[1] * 4), "both"),
        (helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2]), "kernel_shape must be 2 integers"),
        (helper.make_node("Conv", ["x", "w"], ["y"], kernel_shape=[2, 2]), "kernel_shape"),
        (helper.make_node("Conv", ["x", "w"], ["y"], group=2), "group=2"),
        (helper.make_node("Conv", ["x", "w"], ["y"], domain="custom"), "no operator like 'Conv' of 'custom'"),
        (helper.make_node("DeformConv", ["x", "w", "x"], ["y"]), "DeformConv"),
    ],
)
def test_nothing_is_dropped_silently(node, cause):
    listing = convjit.onnx.problems(model_of([node], w=normal(4, 4, 3, 3)))
    (told,) = listing.skipped.values()
    assert cause in told
    assert str(listing).startswith("# skipped")


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "cannot read"), (b"", "not an ONNX"), (b"conv input=1", "not an ONNX")]
)
def test_a_bad_file_is_named(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    with pytest.raises(convjit.InvalidError, match=cause):
        convjit.onnx.problems("bad")


def test_an_unknown_dimension_is_named():
    with pytest.raises(convjit.InvalidError, match="no dimension 'bach'; it has batch"):
        convjit.onnx.problems(model_of([], ("batch", 4, 8, 8)), {"bach": 1})
