"""The execution provider, inside ONNX Runtime."""

import concurrent.futures
import itertools
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.quantization import QuantFormat, QuantType

import convjit
import convjit.onnxruntime
from onnx_graphs import RandomGraph, Writer, in_onnxruntime, inverted_residual
from support import ROOT, assert_close, cases, normal, python
from test_onnx_operators import FOLDERS, arrays_of
from test_quantized import quantized, residual_network

pytestmark = pytest.mark.skipif(not convjit.onnxruntime.LIBRARY.exists(), reason="the provider has not been built")
X = normal(1, 16, 40, 40)


def session(file, intra_threads=1, level=4, options=None, **keys):
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = intra_threads, level
    convjit.onnxruntime.add_provider(options, **keys)
    return onnxruntime.InferenceSession(file, options, enable_fallback=False)


def parts_in(opened, file, **inputs):
    """How many parts run in convjit. The results must be those of ONNX Runtime alone."""
    before = convjit.onnxruntime.calls()
    for got, expected in zip(opened.run(None, inputs), in_onnxruntime(file, **inputs), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert np.linalg.norm(got - expected) <= 1e-4 * max(np.linalg.norm(expected), got.size**0.5 / 10)
    return convjit.onnxruntime.calls() - before


def layer(write, x, channels=16, filters=16):
    return write("Relu", write("Conv", x, write.weights(filters, channels, 3, 3, scale=0.1), pads=[1] * 4))


def test_a_whole_network_is_one_part():
    file = inverted_residual(40)
    assert parts_in(opened := session(file), file, x=X) == 1
    assert opened.get_providers()[0] == convjit.onnxruntime.NAME


def test_a_path_through_another_operator_splits_a_part(capfd):
    write = Writer()
    first = layer(write, write.input("x", X.shape))
    file = write.file(layer(write, write("Add", layer(write, write("Softsign", first)), first)))
    assert parts_in(session(file, level=0), file, x=X) == 2
    log = capfd.readouterr().err
    assert re.search(r"convjit leaves Softsign '.+': the operator is not supported", log)
    assert re.search(r"convjit takes Conv '.*' in part 1", log)
    assert "convjit takes 7 of 8 nodes" in log


def test_a_small_part_is_left():
    write = Writer()
    file = write.file(
        write("Softsign", write("Relu", write("Conv", write.input("x", X.shape), write.weights(2, 16, 1, 1))))
    )
    assert parts_in(session(file), file, x=X) == 0
    assert parts_in(session(file, take="all"), file, x=X) == 1


def test_products_of_varying_shapes_are_left():
    for rows, parts in (("rows", 0), (64, 1)):
        write = Writer()
        file = write.file(write("MatMul", write.input("x", [rows, 512]), write.weights(512, 512)))
        assert parts_in(session(file), file, x=normal(64, 512)) == parts


def test_shapes_may_vary_in_concurrent_runs():
    write = Writer()
    y = layer(write, write.input("x", ["batch", 16, "rows", "columns"]))
    sizes = write(
        "Concat", write("Slice", write("Shape", y), [0], [2]), write("Slice", write("Shape", "x"), [2], [4]), axis=0
    )
    file = write.file(
        layer(write, write("Resize", write("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2]), "", "", sizes))
    )
    opened, inputs = session(file, 2), [normal(1 + i % 2, 16, 6 + 2 * (i % 5), 8) for i in range(40)]
    before = convjit.onnxruntime.calls()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: opened.run(None, {"x": x})[0], inputs))
    assert convjit.onnxruntime.calls() - before == len(inputs)
    for x, y in zip(inputs, results, strict=True):
        assert_close(y, in_onnxruntime(file, x=x)[0])


@pytest.mark.parametrize("count", [0, 3])
def test_the_data_may_decide_a_shape(count):
    write = Writer()
    kept = write("Compress", write.input("x", [4, 16, 12, 12]), write.input("keep", [4], bool), axis=0)
    pooled = write("Flatten", write("GlobalAveragePool", layer(write, kept, 16, 64)))
    file = write.file(write("Softmax", write("Gemm", pooled, write.weights(64, 10), write.weights(10))))
    assert parts_in(session(file, take="all"), file, x=normal(4, 16, 12, 12), keep=np.arange(4) < count) == 1


def test_an_initializer_that_is_an_input_may_be_overridden():
    write = Writer()
    model = write.model(layer(write, write.input("x", X.shape)))
    model.graph.input.append(helper.make_tensor_value_info("c0", TensorProto.FLOAT, [16, 16, 3, 3]))
    opened = session(file := model.SerializeToString())
    for given in ({}, {"c0": normal(16, 16, 3, 3)}, {}):
        assert parts_in(opened, file, x=X, **given) == 1


@pytest.mark.parametrize("flag", [False, True])
def test_a_branch_reads_the_tensors_and_constants_around_it(flag):
    write, takes_branches = Writer(), tuple(map(int, onnxruntime.__version__.split(".")[:3])) >= (1, 24, 4)
    y, w = layer(write, write.input("x", X.shape)), write.weights(16, 16, 3, 3)
    branches = {
        f"{name}_branch": helper.make_graph([node], name, [], [helper.make_empty_tensor_value_info(name)])
        for name, node in (
            ("then", helper.make_node("Conv", [y, w], ["then"], pads=[1] * 4)),
            ("else", helper.make_node("Softsign", [y], ["else"])),
        )
    }
    file = write.file(layer(write, write("Add", y, write("If", write.input("flag", [], bool), **branches))))
    assert parts_in(session(file), file, x=X, flag=np.array(flag)) == 2 + (flag and takes_branches)


@pytest.mark.parametrize(
    ("op", "more", "keys"),
    [
        ("MaxPool", [], {"kernel_shape": [3, 3], "dilations": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "VALID", "ceil_mode": 1}),
        ("Resize", [0.73], {"mode": "linear", "coordinate_transformation_mode": "align_corners"}),
        ("Resize", [1.02], {"mode": "linear"}),
        ("AveragePool", [], {"kernel_shape": [2, 2], "strides": [4, 4], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_onnxruntimes_own_meanings_hold(op, more, keys):
    write = Writer()
    more = ["", write.constant(np.float32([1, 1, *more, *more]))] if more else []
    file = write.file(write(op, layer(write, write.input("x", X.shape)), *more, **keys))
    assert parts_in(session(file), file, x=X) == 1


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_same_padding_agrees_at_any_stride(op, mode):
    for taps, stride in itertools.product((1, 2, 3), range(1, 7)):
        write, x = Writer(), X[:, :, :12, :13]
        file = write.file(
            write(op, write.input("x", x.shape), write.weights(16, 16, taps, taps), strides=[stride] * 2, auto_pad=mode)
        )
        assert parts_in(session(file, take="all"), file, x=x) == (stride <= taps + (op == "Conv"))


@pytest.mark.parametrize(
    ("op", "keys"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
@pytest.mark.parametrize("taps", [2, 3])
def test_a_window_may_overhang_a_thin_input(op, keys, taps):
    write = Writer()
    y = layer(write, write.input("x", [1, 16, "rows", 40]))
    file = write.file(write(op, y, kernel_shape=[taps] * 2, strides=[2, 2], **keys))
    assert parts_in(session(file), file, x=X[:, :, : taps - 1]) == 1


def test_half_precision_overflows_no_sooner():
    write, x = Writer(), (X * 200).astype(np.float16)
    y = write("Conv", write.input("x", x.shape, np.float16), write.constant(normal(16, 16, 3, 3).astype(np.float16)))
    file = write.file(write("Div", y, write("Sqrt", write("ReduceMean", write("Mul", y, y)))))
    parts_in(session(file, take="all"), file, x=x)
    assert np.abs(in_onnxruntime(file, x=x)[0]).max() > 1


def test_an_initializer_of_the_sessions_options_replaces_the_files():
    write, options, x = Writer(), onnxruntime.SessionOptions(), normal(128, 256)
    file = write.file(write("MatMul", write.input("x", x.shape), name := write.weights(256, 256)))
    options.add_initializer(name, kept := onnxruntime.OrtValue.ortvalue_from_numpy(normal(256, 256) + 1))
    before = convjit.onnxruntime.calls()
    assert_close(session(file, options=options).run(None, {"x": x})[0], x @ kept.numpy())
    assert convjit.onnxruntime.calls() == before + 1


def test_one_buffer_may_be_an_input_and_an_output():
    write = Writer()
    file = write.file(name := layer(write, write.input("x", X.shape)))
    opened, both, before = (
        session(file),
        onnxruntime.OrtValue.ortvalue_from_numpy(X.copy()),
        convjit.onnxruntime.calls(),
    )
    binding = opened.io_binding()
    binding.bind_ortvalue_input("x", both)
    binding.bind_ortvalue_output(name, both)
    opened.run_with_iobinding(binding)
    assert_close(both.numpy(), in_onnxruntime(file, x=X)[0])
    assert convjit.onnxruntime.calls() == before + 1


def test_a_session_that_saves_its_providers_code_still_runs(capfd):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("ep.context_enable", "1")
    Path("net.onnx").write_bytes(file := inverted_residual(40))
    assert parts_in(session("net.onnx", level=2, options=options), file, x=X) == 0
    assert "ep.context_enable" in capfd.readouterr().err


@pytest.mark.parametrize("form", QuantFormat)
@pytest.mark.parametrize(("weights", "parts"), [(QuantType.QInt8, 1), (QuantType.QUInt8, 0)])
def test_a_quantized_model_is_taken_if_it_runs_on_integers(form, weights, parts):
    x = normal(2, 3, 24, 24)
    file = quantized(residual_network(), x, quant_format=form, activation_type=QuantType.QUInt8, weight_type=weights)
    before = convjit.onnxruntime.calls()
    (y,) = session(file).run(None, {"x": x})
    assert convjit.onnxruntime.calls() - before == parts
    assert not parts or np.array_equal(y, convjit.Model(file)(x))


def test_a_node_that_is_left_keeps_its_quantizers(capfd):
    write, x = Writer(), normal(1, 16, 24, 24)
    y = layer(write, write.input("x", x.shape))
    y = write("Conv", y, write.weights(16, 16, 1, 1), strides=[4, 4], auto_pad="SAME_UPPER")
    session(quantized(write.file(y), x, activation_type=QuantType.QUInt8), level=0)
    left = re.findall(r"convjit leaves (\w+) .*: the node that it converts for is left", capfd.readouterr().err)
    assert sorted(left) == ["DequantizeLinear", "DequantizeLinear", "QuantizeLinear"]


@pytest.mark.parametrize("threads", [1, 2])
def test_it_plans_for_the_sessions_threads_and_starts_none(threads, capfd):
    # A thread that the system holds up is not counted, so there are three tries.
    for opened in (session(inverted_residual(40), threads, level=0) for _ in range(3)):
        before = set(os.listdir("/proc/self/task"))
        opened.run(None, {"x": X})
        assert set(os.listdir("/proc/self/task")) <= before
    assert max(map(int, re.findall(r" threads=(\d+)", capfd.readouterr().err))) == min(threads, os.cpu_count())


def test_options_and_records_reach_the_library(capfd):
    record = (ROOT / "tests/tune/format1.jsonl").read_text().splitlines()[0]
    Path("db").write_text(f"{record}\nnot a record\n")
    session(inverted_residual(40), level=0, db=Path("db"), backend="llvm", fallback=False).run(None, {"x": X})
    log = capfd.readouterr().err
    assert "db:2" in log
    assert "backend=llvm" in log


@pytest.mark.parametrize(
    ("keys", "cause"), [({"treads": 2}, "treads"), ({"take": "some"}, "take=some"), ({"db": "absent"}, "absent")]
)
def test_a_wrong_option_is_named(keys, cause):
    with pytest.raises(convjit.Error, match=cause):
        convjit.onnxruntime.add_provider(onnxruntime.SessionOptions(), **keys)
    # As other languages give them.
    convjit.onnxruntime.add_provider(options := onnxruntime.SessionOptions())
    for key, value in keys.items():
        options.add_session_config_entry(f"ep.convjitexecutionprovider.{key}", str(value))
    with pytest.raises(Exception, match=cause):
        onnxruntime.InferenceSession(inverted_residual(8), options, enable_fallback=False)


def test_a_wrong_shape_comes_back_as_a_status():
    write = Writer()
    opened = session(write.file(write("Conv", write.input("x", [1, 16, "rows", 40]), write.weights(16, 16, 3, 3))))
    with pytest.raises(InvalidArgument, match="Conv"):
        opened.run(None, {"x": X[:, :, :2]})
    assert opened.run(None, {"x": X})[0].shape == (1, 16, 38, 38)


def test_the_user_is_told_if_providers_replace_it():
    options = onnxruntime.SessionOptions()
    convjit.onnxruntime.add_provider(options)
    with pytest.warns(UserWarning, match="providers"):
        onnxruntime.InferenceSession(inverted_residual(8), options, providers=["CPUExecutionProvider"])


def test_sessions_leave_no_memory_behind():
    script = f"""
import ctypes, onnxruntime, numpy as np, convjit.onnxruntime
class Heap(ctypes.Structure):
    _fields_ = [(f"field{{i}}", ctypes.c_size_t) for i in range(10)]
heap = ctypes.CDLL(None).mallinfo2
heap.restype = Heap
def used_after(count):
    for _ in range(count):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        convjit.onnxruntime.add_provider(options, threads=1)
        onnxruntime.InferenceSession("net.onnx", options).run(None, {{"x": np.ones({X.shape}, "f")}})
    return heap().field4 + heap().field7
first = used_after(50)
print(used_after(1000) - first, convjit.onnxruntime.calls())
"""
    Path("net.onnx").write_bytes(inverted_residual(40))
    growth, calls = map(int, python("-c", script).stdout.split())
    assert calls == 1050
    assert growth < 16 * 1000  # less than the smallest allocation for each session


@pytest.mark.parametrize("seed", cases(100, 2000))
def test_a_random_graph_with_foreign_nodes(seed):
    graph = RandomGraph(seed)
    for number, node in enumerate(graph.write.nodes):
        if node.op_type in ("Relu", "Tanh", "Abs", "Neg") and (seed + number) % 2:
            node.op_type = "Softsign"
    file = graph.write.file(*graph.outputs)
    parts_in(session(file, take="all", threads=1), file, x=graph.x)


def passes(folder, open_session):
    model = onnx.load(folder / "model.onnx")
    constants = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in constants]
    results = open_session(folder / "model.onnx").run(None, dict(zip(names, arrays_of(folder, "input"), strict=True)))
    for got, expected in zip(results, arrays_of(folder, "output"), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, *((4e-3, 1e-3) if got.dtype == np.float16 else (1e-3, 1e-7)))


def test_each_of_onnxs_cases_that_passes_alone_still_passes():
    quiet, failures, before = onnxruntime.SessionOptions(), {}, convjit.onnxruntime.calls()
    quiet.intra_op_num_threads, quiet.log_severity_level = 1, 4
    for folder in FOLDERS:
        try:
            passes(folder, lambda path: onnxruntime.InferenceSession(path, quiet, enable_fallback=False))
        except Exception:
            continue
        try:
            passes(folder, lambda path: session(path, take="all", threads=1))
        except Exception as error:
            failures[folder.name] = str(error)[:300]
    assert not failures
    assert convjit.onnxruntime.calls() - before > 500


def test_the_example_in_cxx():
    home = Path(os.environ.get("ONNXRUNTIME_HOME", ROOT / "build/onnxruntime"))
    headers = next(home.rglob("onnxruntime_cxx_api.h")).parent
    linking = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lonnxruntime"]
    subprocess.run(["c++", "-std=c++20", "-isystem", headers, ROOT / "examples/provider.cpp", *linking], check=True)
    Path("net.onnx").write_bytes(file := inverted_residual(40))
    ended = subprocess.run(["./a.out", convjit.onnxruntime.LIBRARY, "net.onnx"], capture_output=True, text=True)
    assert "convjit takes 6 of 6 nodes" in ended.stderr
    assert float(ended.stdout.split()[-1]) == pytest.approx(in_onnxruntime(file, x=np.ones_like(X))[0].flat[0], 1e-4)
