"""`convjit.Model` and the command as users meet them: files, shapes, calls and errors."""

import concurrent.futures
import json
import os
import platform
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

import convjit
from onnx_graphs import Writer, in_onnxruntime, inverted_residual
from support import assert_close, cases, channels_last, compiled_problems, normal, python

X = normal(2, 8, 9, 10)


def network(shape=("batch", 8, "rows", "columns")):
    write = Writer()
    y = write("Relu", write("Conv", write.input("input.1", shape), write.weights(80, 8, 3, 3), write.weights(80)))
    y = write("Resize", y, "", write.constant(np.float32([1, 1, 2, 2])), mode="linear")
    return write.model(write("Conv", y, write.weights(64, 80, 1, 1)))


def expected(x, model=None):
    return in_onnxruntime((model or network()).SerializeToString(), **{"input.1": x})[0]


def command(*words):
    return python("-m", "convjit", *words)


def test_a_model_is_a_path_or_bytes_and_takes_any_shape():
    onnx.save(network(), "net.onnx")
    for source in ("net.onnx", Path("net.onnx"), Path("net.onnx").read_bytes()):
        model = convjit.Model(source)
        assert model.inputs == (("input.1", "float32", (None, 8, None, None)),)
        for x in (X, X[:1, :, :5], X[:0], channels_last(X), X[..., ::-1]):
            assert_close(model(x), expected(x) if len(x) else np.empty((0, 64, 14, 16)))


def test_the_result_belongs_to_the_inputs_library():
    model = convjit.Model(network().SerializeToString())
    assert isinstance(model(torch.tensor(X)), torch.Tensor)
    assert_close(model(torch.tensor(X).to(memory_format=torch.channels_last)), expected(X))


def test_inputs_come_in_order_or_by_name_and_outputs_in_a_tuple():
    write = Writer()
    difference = write("Sub", write.input("a", [3]), write.input("self", []))
    model, a, b = convjit.Model(write.file(difference, "a", difference)), normal(3), np.array(2, "f")
    for results in (model(a, b), model(a, self=b), model(self=b, a=a)):
        assert np.array_equal(results, [a - 2, a, a - 2])
    for arguments, named in [((a,), {}), ((a, b, b), {}), ((a, b), {"a": a}), ((a,), {"c": b})]:
        with pytest.raises(TypeError, match=r"inputs are \['a', 'self'\]"):
            model(*arguments, **named)


def test_hundreds_of_inputs():
    write, arrays = Writer(), list(normal(300, 4))
    model = convjit.Model(write.file(write("Sum", *(write.input(f"x{i}", [4]) for i in range(300)))))
    assert_close(model(*arrays), np.sum(arrays, 0, float))


def test_new_shapes_share_the_packed_weights():
    model = convjit.Model(network().SerializeToString(), threads=1)
    convjit.reset_statistics()
    convjit.enable_statistics()
    for columns in (40, 41, 47):
        model(normal(1, 8, 40, columns))
    convjit.enable_statistics(False)
    kernels = [kernel for kernel in convjit.statistics().kernels if kernel.calls]
    assert len(kernels) == 3
    assert sum(any(stage.is_preparation and stage.calls for stage in kernel.stages) for kernel in kernels) == 1


def test_constants_that_follow_the_length_share_the_packed_weights():
    write = Writer()
    x, table, end = write.input("x", [1, 32, "length"]), write.weights(1, 32, 500), write("Shape", "x", start=2)
    stretched = write("Resize", table, "", "", write("Shape", x), mode="linear")
    y = write("Sum", x, write("Slice", table, [0], end, [2]), write("Tanh", stretched))
    y = write("Conv", y, write.weights(500, 32, 1))
    file = write.file(y, write("MatMul", x, write("Slice", write.weights(500, 40), [0], end)))
    model = convjit.Model(file)
    for x in (normal(1, 32, length) for length in (200, 201, 250, 333)):
        for got, want in zip(model(x), in_onnxruntime(file, x=x), strict=True):
            assert_close(got, want)
    assert len({kernel.packed_id for kernel in model._kernels.values()}) == 1


def test_images_of_many_sizes_share_a_few_packings():
    write = Writer()
    y = write.input("x", [1, 32, "rows", "columns"])
    for _ in range(4):
        y = write(
            "MaxPool", write("Conv", y, write.weights(32, 32, 3, 3), pads=[1] * 4), kernel_shape=[2, 2], strides=[2, 2]
        )
    model = convjit._core.Model.parse(write.file(y))
    sizes = [(40, 40), *((rows, columns) for rows in range(24, 64, 7) for columns in range(24, 64, 9))]
    assert len({model.compile([(1, 32, *size)], "threads=1").packed_id for size in sizes}) == 1


@pytest.mark.parametrize("seed", cases(40, 600))
def test_a_layer_whose_length_varies_is_right_in_chunks(seed):
    choose, write = random.Random(seed).choice, Writer(seed=seed)
    groups, kernel, stride, dilation = (
        choose([1, 1, 2]),
        choose([1, 2, 3, 7, 16]),
        choose([1, 1, 2, 5]),
        choose([1, 1, 4]),
    )
    channels, filters = groups * choose([1, 3, 16]), groups * choose([1, 2, 16])
    keys = {
        "group": groups,
        "strides": [stride],
        "dilations": [dilation],
        "pads": [choose([0, 1, 6, 30]) for _ in "ab"],
    }
    x = write.input("x", ["batch", channels, "length"])
    if choose([False, True]):
        op, shape = "ConvTranspose", (channels, filters // groups, kernel)
        keys["output_padding"] = [choose(range(stride))]
    else:
        op, shape = "Conv", (filters, channels // groups, kernel)
    y = write(op, x, write.weights(*shape), write.weights(filters), **keys)
    if choose([False, True]):
        y = write("Relu", write("Add", write("Conv", y, write.weights(filters, filters, 3), pads=[1, 1]), y))
    file = write.file(y)
    model = convjit.Model(file)
    for length in (70, *(choose(range(71, 700)) for _ in range(4))):
        x = normal(choose([1, 2]), channels, length)
        assert_close(model(x), in_onnxruntime(file, x=x)[0])


def test_a_new_length_compiles_no_layer():
    write = Writer()
    y = write("Conv", write.input("x", [1, 20, "length"]), write.weights(24, 20, 7), pads=[9, 9], dilations=[3])
    model = convjit.Model(write.file(write("ConvTranspose", y, write.weights(24, 2, 4), strides=[2], pads=[1, 1])))
    for length in (400, 401):
        model(normal(1, 20, length))
    with compiled_problems() as problems:
        for length in range(402, 700, 17):
            model(normal(1, 20, length))
    assert {problem.split()[0] for problem in problems} == {"model", "map"}


def test_loops_that_differ_only_in_their_arithmetic_are_not_confused():
    x = np.float32([1e8, 3])
    for element, results in [(TensorProto.FLOAT, [0, 1]), (TensorProto.DOUBLE, [1, 1])]:
        write = Writer(dtype=helper.tensor_dtype_to_np_dtype(element))
        y = write("Cast", write.input("x", [2], np.float32), to=element)
        y = write("Cast", write("Sub", write("Add", y, 1.0), y), to=TensorProto.FLOAT)
        assert convjit.Model(write.file(y))(x).tolist() == results


def test_strict_math_is_an_option_of_models_alone():
    with compiled_problems() as problems:
        assert_close(convjit.Model(network().SerializeToString(), math="strict")(X), expected(X))
    assert [" math=strict" in problem for problem in problems if problem.startswith("conv")] == [True, True]
    with pytest.raises(convjit.InvalidError, match="is for a model"):
        convjit.compile("conv input=1x1x3 filters=1 kernel=1", math="strict")


def test_shapes_that_pick_other_weights_do_not_share_them():
    write = Writer()
    k = write("Shape", write.input("k", ["k"]))
    a, b = (write("Mul", write.weights(96, 48), 2.0) for _ in range(2))
    w = write("Concat", write("Slice", a, [0], k), write("Slice", b, k, [96]), axis=0)
    file, x = write.file(write("MatMul", write.input("x", [4, 96]), w)), normal(4, 96)
    model = convjit.Model(file)
    for k in (np.zeros(length, "f") for length in (96, 0, 40, 96)):
        assert_close(model(k, x), in_onnxruntime(file, k=k, x=x)[0])


def test_many_threads_may_call_one_model():
    model, inputs = convjit.Model(network().SerializeToString()), [normal(1, 8, 6, 5 + i % 5) + i for i in range(40)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for x, y in zip(inputs, list(pool.map(model, inputs)), strict=True):
            assert_close(y, expected(x))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.astype(float), "'input.1' is of float64, but the model takes float32"),
        (X[0], r"has the shape 8x9x10, but the model takes \(batch, 8, rows, columns\)"),
        (X[:, :, :2], "Conv 't0.0'"),
    ],
)
def test_a_bad_input_is_named(x, message):
    with pytest.raises(convjit.InvalidError, match=message):
        convjit.Model(network().SerializeToString())(x)


def test_a_symbol_has_one_meaning():
    write = Writer()
    model = convjit.Model(write.file(write("Add", write.input("a", ["n"]), write.input("b", ["n"]))))
    with pytest.raises(convjit.InvalidError, match="'n' is 1 in the input 'b', but was 3"):
        model(normal(3), normal(1))


def test_every_node_that_cannot_run_is_named_at_once():
    write = Writer()
    y = write("Det", write("Hardmax", write.input("x", ["n", "n"])))
    write("NonZero", "x")  # which no output needs
    with pytest.raises(convjit.UnsupportedError, match=r"(?s)^2 of .*Hardmax 't0.0', Det 't1.0'$"):
        convjit.Model(write.file(y))
    write = Writer()
    outputs = (
        write("Reshape", write.input("x", [4]), write.input("shape", [2], np.int64)),
        write("Softmax", "x", axis=3),
    )
    with pytest.raises(convjit.Error, match=r"(?s)'shape' must follow from the constants.*Reshape.*no axis 3.*Softmax"):
        convjit.Model(write.file(*outputs))


def test_a_file_that_is_cut_short_anywhere_is_refused():
    write = Writer()
    file = write.file(write("Conv", write.input("x", [1, 2, 3]), write.weights(2, 2, 1), strides=[1]))
    for length in range(len(file)):
        with pytest.raises(convjit.InvalidError, match=r"cut short|not an ONNX model"):
            convjit.Model(file[:length])


def damaged(change):
    model = network()
    change(model.graph)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (damaged(lambda graph: graph.node[0].input.__setitem__(0, "t1.0")), "has a cycle through"),
        (damaged(lambda graph: graph.node[1].input.__setitem__(0, "lost")), "nothing in the model gives 'lost'"),
        (damaged(lambda graph: graph.node[1].output.__setitem__(0, "t0.0")), "two tensors named 't0.0'"),
        (damaged(lambda graph: graph.initializer[0].dims.append(2)), "'c0': it has 23040 bytes, but .* takes 46080"),
        (damaged(lambda graph: graph.initializer[0].dims.append(2**50)), "'c0': .* limit of 2\\^40"),
        (damaged(lambda graph: graph.initializer[0].dims.append(-1)), "'c0': .* negative extent"),
        (damaged(lambda graph: graph.output.pop()), "no output"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\3\4archive/data.pkl", "export the model to ONNX"),
        (b"<!DOCTYPE html>", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_inconsistent_file_gets_its_cause(file, message):
    with pytest.raises(convjit.Error, match=message):
        convjit.Model(file)


def test_nodes_may_come_in_any_order():
    assert_close(convjit.Model(damaged(lambda graph: graph.node.reverse()))(X), expected(X))


@pytest.mark.parametrize("is_one_file", [False, True])
def test_external_data(is_one_file):
    os.mkdir("folder")
    onnx.save(
        network(), "folder/net.onnx", save_as_external_data=True, all_tensors_to_one_file=is_one_file, location="w"
    )
    assert_close(convjit.Model("folder/net.onnx")(X), expected(X))
    with pytest.raises(convjit.InvalidError, match="must be given by its path"):
        convjit.Model(Path("folder/net.onnx").read_bytes())
    os.truncate("folder/w" if is_one_file else "folder/c0", 100)
    with pytest.raises(convjit.InvalidError, match="cut short"):
        convjit.Model("folder/net.onnx")


@pytest.mark.parametrize("location", ["../secret", "{here}/secret", "link", "../folder2/secret"])
def test_external_data_cannot_lie_outside_the_folder(location, tmp_path):
    for folder in ("folder", "folder2"):
        os.mkdir(folder)
    model = network()
    tensor = model.graph.initializer[0]
    for path in ("secret", "folder2/secret"):
        Path(path).write_bytes(tensor.raw_data)
    os.symlink("../secret", "folder/link")
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.format(here=tmp_path))
    Path("folder/net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(convjit.InvalidError, match="outside the model's folder"):
        convjit.Model("folder/net.onnx")


def test_local_functions_take_attributes_and_may_nest_but_not_recur():
    def function(name, op, domain, **defaults):
        node = helper.make_node(op, ["a"], ["b"], domain=domain)
        node.attribute.add(name="alpha", ref_attr_name="alpha", type=onnx.AttributeProto.FLOAT)
        protos = [helper.make_attribute(*item) for item in defaults.items()]
        return helper.make_function("own", name, ["a"], ["b"], [node], [helper.make_opsetid("", 21)], [], protos)

    write, x = Writer(), normal(9)
    model = write.model(
        write("Outer", write.input("x", [9]), domain="own", alpha=0.5), write("Outer", "x", domain="own")
    )
    model.functions.extend([function("Outer", "Inner", "own"), function("Inner", "LeakyRelu", "", alpha=0.25)])
    assert np.array_equal(convjit.Model(model.SerializeToString())(x), [np.maximum(x, x / 2), np.maximum(x, x / 4)])
    model.functions[1].CopyFrom(function("Inner", "Outer", "own"))
    with pytest.raises(convjit.InvalidError, match="calls itself"):
        convjit.Model(model.SerializeToString())


def test_the_command_runs_a_model_on_files():
    onnx.save(network(), "net.onnx")
    np.save("x.npy", X)
    ended = command("run", "net.onnx", "--in", "input.1=x.npy", "--out", "t3.0=y.npy")
    assert ended.returncode == 0, ended.stderr
    assert_close(np.load("y.npy"), expected(X))
    assert "leaves the shape of its input 'input.1' open" in command("run", "net.onnx").stderr
    assert "none of input.1" in command("run", "net.onnx", "--shape", "x=1").stderr


def test_the_command_shows_a_graph_whose_names_stay_text():
    model = network([1, 8, 9, 9])
    model.graph.node[0].name = model.graph.node[1].name = 'a"]; b\\'
    onnx.save(model, "net.onnx")
    lines = command("show", "net.onnx", "--as", "dot").stdout.splitlines()
    assert [line.strip() for line in lines if "->" in line] == ["n0 -> n1;", "n1 -> n2;", "n2 -> n3;"]
    assert all(line.replace("\\\\", "").replace('\\"', "").count('"') == 2 for line in lines if "label" in line)
    assert "run resample" in command("show", "net.onnx", "--as", "ir").stdout


PROGRAM = """#include <stdio.h>
#include <stdlib.h>
#include "net.h"
int main(void) {
  void *x = malloc(NET_RUN_INPUT_1_BYTES), *y = malloc(NET_RUN_INT___BYTES);
  void *packed = aligned_alloc(64, NET_RUN_PACKED_BYTES), *scratch = aligned_alloc(64, NET_RUN_SCRATCH_BYTES);
  if (fread(x, NET_RUN_INPUT_1_BYTES, 1, stdin) != 1 || net_run_prepare(packed, scratch, NULL, NULL) != 0) return 1;
  return net_run(x, y, packed, scratch, NULL, NULL) || fwrite(y, NET_RUN_INT___BYTES, 1, stdout) != 1;
}
"""


@pytest.mark.parametrize("targets", ["avx512,avx2,x86-64", "x86-64"] if platform.machine() == "x86_64" else ["aarch64"])
def test_a_generated_library_runs_the_model_with_libc_alone(targets):
    model = network()
    model.graph.output[0].name = model.graph.node[-1].output[0] = "int*/"
    onnx.save(model, "net.onnx")
    ended = command(
        "aot",
        "net.onnx",
        "--shape",
        "input.1=2x8x9x10",
        "--name",
        "net",
        "--target",
        targets,
        "--threads",
        2,
        "-o",
        ".",
    )
    assert ended.returncode == 0, ended.stderr
    Path("main.c").write_text(PROGRAM)
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "libnet.a", "-nodefaultlibs", "-lc"], check=True)
    y = subprocess.run("./a.out", input=X.tobytes(), capture_output=True, check=True).stdout
    assert_close(np.frombuffer(y, "f"), expected(X).ravel())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are of x86")
def test_a_generated_library_has_one_copy_of_the_code_of_its_strips():
    Path("net.onnx").write_bytes(inverted_residual(256))
    assert command("aot", "net.onnx", "--name", "net", "--target", "avx2,x86-64", "-o", ".").returncode == 0
    assert "times" in command("show", "net.onnx", "--isa", "avx2", "--cpu", "generic", "--threads", 1).stdout
    assert Path("libnet.a").stat().st_size < 300_000
    Path("main.c").write_text(re.sub(r"INPUT_1_BYTES|INT___BYTES", "X_BYTES", PROGRAM))
    subprocess.run(["cc", "main.c", "libnet.a"], check=True)
    x = normal(1, 16, 256, 256)
    y = subprocess.run("./a.out", input=x.tobytes(), capture_output=True, check=True).stdout
    assert_close(np.frombuffer(y, "f"), in_onnxruntime(inverted_residual(256), x=x)[0].ravel())


def test_tuning_a_model_serves_the_layers_that_it_runs():
    onnx.save(network([1, 8, 9, 9]), "net.onnx")
    lines = command("import", "net.onnx").stdout.splitlines()
    ended = command("tune", "net.onnx", "--db", "db", "--budget", "3s", "--threads", 1)
    assert ended.returncode == 0, ended.stderr
    records = [json.loads(line) for line in Path("db").read_text().splitlines()]
    assert {record["problem"] for record in records} == set(lines)
    for record in records:
        is_layer = record["problem"].startswith("conv")
        record["tuned"]["schedule"] = "plain:terms=77,tasks=1" if is_layer else "sweep:elements=77,tasks=1"
    Path("db").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert command("show", "net.onnx", "--db", "db", "--threads", 1).stdout.count("=77,tasks") == len(lines) == 4


@pytest.mark.parametrize("has_shapes", [False, True])
def test_import_and_tune_take_a_model_that_runs_only_in_part(has_shapes):
    write = Writer()
    first = write("Relu", write("Conv", write.input("x", ["n", 4, 9]), write.weights(8, 4, 3)))
    second = write("MaxPool", write("Hardmax", first), kernel_shape=[2])
    captured = write("AveragePool", "x", kernel_shape=[4])
    body = [helper.make_node("Neg", [captured], ["inner"])]
    branch = helper.make_graph(body, "branch", [], [helper.make_empty_tensor_value_info("inner")])
    model = write.model(second, write("If", write.input("flag", [], bool), then_branch=branch, else_branch=branch))
    onnx.save(onnx.shape_inference.infer_shapes(model) if has_shapes else model, "net.onnx")
    ended = command("import", "net.onnx", "--shape", "x=2x4x9")
    lines = ended.stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["conv", *["maxpool"] * has_shapes, "avgpool"]
    assert "act=relu" in lines[0]
    assert "the operator is not supported: Hardmax 't2.0', If 't5.0'" in ended.stderr
    assert ("is unknown, or its type is not supported: MaxPool" in ended.stderr) != has_shapes
    tuned = command("tune", "net.onnx", "--shape", "x=2x4x9", "--db", "db", "--budget", "3s", "--dry-run", "--json")
    assert {job["problem"] for job in json.loads(tuned.stdout)["results"]} == set(lines)
    assert "Hardmax" in tuned.stderr
