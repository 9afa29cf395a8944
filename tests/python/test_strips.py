"""Steps of a model that take turns on strips of rows."""

import json
import random

import numpy as np
import pytest

import convjit
from onnx_graphs import RandomGraph, Writer, inverted_residual
from support import assert_close, cases, normal, python


def assert_strips_change_nothing(file, x, rows, options=""):
    whole, cut = (convjit.Model(file, options, schedule=f"strips:rows={height}")(x) for height in (0, rows))
    for got, expected in zip(*((y if isinstance(y, tuple) else (y,)) for y in (cut, whole)), strict=True):
        assert np.linalg.norm(got - expected) <= 1e-4 * max(np.linalg.norm(expected), got.size**0.5 / 10)


@pytest.mark.parametrize("seed", cases(300, 4000))
def test_a_random_graph_gives_the_same_on_strips(seed):
    graph = RandomGraph(seed)
    options = "backend=interpreter" if seed % 10 == 0 else f"threads={1 + seed % 2}"
    assert_strips_change_nothing(graph.write.file(*graph.outputs), graph.x, 1 + seed % 7, options)


@pytest.mark.parametrize("seed", cases(150, 2000))
def test_any_windows_give_the_same_on_strips(seed):
    choose, write = random.Random(seed).choice, Writer(seed=seed)
    x = normal(choose([1, 1, 3]), 8, choose(range(500, 540)), 1)
    y = write.input("x", x.shape)
    for _ in range(3):
        op, kernel = choose(["Conv", "Conv", "MaxPool", "AveragePool"]), choose([1, 2, 3, 5])
        keys = {"kernel_shape": [kernel, 1], "strides": [choose([1, 1, 2, 3]), 1], "dilations": [choose([1, 1, 2]), 1]}
        most = kernel + 2 if op == "Conv" else kernel
        keys["pads"] = [choose(range(most)), 0, choose(range(most)), 0]
        keys |= {} if op == "Conv" else {"ceil_mode": choose([0, 1])}
        keys |= {"count_include_pad": choose([0, 1])} if op == "AveragePool" else {}
        y = write(op, y, *([write.weights(8, 8, kernel, 1)] if op == "Conv" else []), **keys)
    assert_strips_change_nothing(write.file(y), x, choose([1, 2, 5, 16]))


def bench(file, *options):
    with open("net.onnx", "wb") as saved:
        saved.write(file)
    return json.loads(python("-m", "convjit", "bench", "net.onnx", "--json", "--seconds", 0, *options).stdout)


def test_the_cost_model_keeps_large_tensors_out_of_memory():
    options = ("--threads", 1, "--cpu", "generic")
    large, small = (bench(inverted_residual(side), *options) for side in (256, 8))
    assert large["scratch_bytes"] < 1.2 * 96 * 256 * 256 * 4  # whole layers would need two of these tensors
    assert max(result["calls"] for result in large["results"]) > 1
    assert max(result["calls"] for result in small["results"]) == 1


def test_steps_that_take_a_tensor_in_different_orders_stay_whole():
    write = Writer()
    y = write("Transpose", write("Erf", write.input("x", [64, 49, 64, 32])), perm=[1, 0, 2, 3])
    y = write("Transpose", write("Softmax", y, axis=2), perm=[0, 2, 3, 1])
    assert len(bench(write.file(write("Erf", y)), "--threads", 1, "--cpu", "generic")["results"]) < 16


def test_strips_share_their_layers_filter():
    sizes = [bench(inverted_residual(40), "--schedule", f"strips:rows={rows}")["packed_bytes"] for rows in (0, 6)]
    assert sizes[1] < 1.5 * sizes[0]


def test_a_prologue_and_a_global_pool_join_their_layer():
    write, x = Writer(), normal(1, 64, 64, 16)
    y = write(
        "Relu", write("Mul", write("Transpose", write.input("x", x.shape), perm=[0, 3, 1, 2]), write.weights(16, 1, 1))
    )
    y = write("Conv", y, write.weights(32, 16, 1, 1))
    file = write.file(write("GlobalAveragePool", write("Erf", y)))
    report = bench(file, "--schedule", "strips:rows=8", "--threads", 1)
    steps = [(result["problem"].split()[0], result["calls"]) for result in report["results"]]
    assert steps == [("map", 8), ("conv", 8), ("sum", 8), ("sum", 1)]
    assert report["scratch_bytes"] < x.nbytes
    assert_strips_change_nothing(file, x, 8)


def test_an_epilogue_follows_its_layers_rows_into_an_output():
    write = Writer()
    y = write("Erf", write("Conv", write.input("x", [1, 16, 64, 64]), write.weights(32, 16, 1, 1)))
    results = bench(write.file(y), "--schedule", "strips:rows=8")["results"]
    assert [result["calls"] for result in results] == [8, 8]


def test_import_lists_the_strips_of_the_given_processor():
    options = ("--threads", 1, "--cpu", "generic")
    steps = {result["problem"] for result in bench(inverted_residual(256), *options)["results"]}
    assert set(python("-m", "convjit", "import", "net.onnx", *options).stdout.splitlines()) == steps


def test_a_causal_layer_stays_whole():
    write, x = Writer(), normal(1, 32, 96)
    y = write("Conv", write("Erf", write.input("x", x.shape)), write.weights(32, 32, 3), pads=[2, 0])
    model, changed = convjit.Model(write.file(write("Erf", y)), schedule="strips:rows=24"), x.copy()
    changed[..., 50:] += 1
    assert np.array_equal(model(x)[..., :50], model(changed)[..., :50])


def test_a_later_shape_may_have_other_strips():
    model = convjit.Model(inverted_residual("side"), schedule="strips:rows=12")
    for side in (10, 18, 13):
        x = normal(1, 16, side, side)
        assert_close(model(x), convjit.Model(inverted_residual(side), schedule="strips:rows=0")(x))


def test_another_schedule_is_refused():
    with pytest.raises(ValueError, match="a model's schedule is strips:rows=N"):
        convjit.Model(inverted_residual(8), schedule="direct:tile=4")
