"""`convjit.Model` and the command as users meet them: files, shapes, calls and errors."""

import concurrent.futures
import json
import os
import platform
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

import convjit
from onnx_graphs import Writer, in_onnxruntime
from support import assert_close, channels_last, normal, python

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
    kernels = convjit.statistics().kernels
    assert len(kernels) == 3
    assert sum(any(stage.is_preparation and stage.calls for stage in kernel.stages) for kernel in kernels) == 1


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


def test_tuning_a_model_serves_the_layers_that_it_runs():
    onnx.save(network([1, 8, 9, 9]), "net.onnx")
    lines = command("import", "net.onnx").stdout.splitlines()
    ended = command("tune", "net.onnx", "--db", "db", "--budget", "3s", "--threads", 1)
    assert ended.returncode == 0, ended.stderr
    records = [json.loads(line) for line in Path("db").read_text().splitlines()]
    assert {record["problem"] for record in records} == set(lines)
    for record in records:
        record["tuned"]["schedule"] = "plain:terms=128,tasks=1"
    Path("db").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert command("show", "net.onnx", "--db", "db", "--threads", 1).stdout.count("plain:") == len(lines) == 2
