"""Whole graphs, in which layouts, fusion and the planning of memory meet."""

import json

import numpy as np
import pytest

import convjit
from onnx_graphs import RandomGraph, Writer, in_onnxruntime
from support import assert_close, cases, normal, python


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("seed", cases(400, 6000))
def test_a_random_graph_gives_onnxruntimes_results_fused_or_not(seed):
    graph = RandomGraph(seed)
    options = {0: "backend=interpreter", 1: "backend=llvm", 2: "backend=interpreter isa=avx2"}.get(seed % 10, "")
    # With every tensor an output, none can be fused away.
    for outputs in (graph.outputs, list(graph.shapes)):
        file = graph.write.file(*outputs)
        results = as_tuple(convjit.Model(file, options, threads=1 + seed % 3)(graph.x))
        for name, got, expected in zip(outputs, results, in_onnxruntime(file, x=graph.x), strict=True):
            assert got.shape == expected.shape, name
            assert np.linalg.norm(got - expected) <= 1e-4 * max(np.linalg.norm(expected), got.size**0.5 / 10), name


def layers_of(write, *outputs):
    with open("net.onnx", "wb") as file:
        file.write(write.file(*outputs))
    report = json.loads(python("-m", "convjit", "bench", "net.onnx", "--json", "--seconds", 0).stdout)
    return [result["problem"] for result in report["results"]], report


def batch_norm(write, x, channels):
    return write("BatchNormalization", x, *(write.weights(channels, scale=0.1, shift=1) for _ in range(4)))


def test_a_residual_block_is_two_convolutions():
    write = Writer()
    x = write.input("x", [1, 16, 8, 8])
    y = write("Conv", write("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1]), write.weights(16, 16, 3, 3))
    y = batch_norm(write, y, 16)
    y = write("Conv", write("Mul", y, write("Sigmoid", y)), write.weights(16, 16, 1, 1))
    first, second = layers_of(write, write("Relu", write("Add", x, batch_norm(write, y, 16))))[0]
    assert all(key in first for key in ("pad=1", "bias=1", "act=silu", "w.constant=1"))
    assert all(key in second for key in ("bias=1", "residual=1", "act=relu"))


def test_a_series_of_concatenations_copies_nothing():
    write = Writer()
    features = [write("Conv", write.input("x", [1, 8, 6, 6]), write.weights(16, 8, 1, 1))]
    for _ in range(3):
        features.append(write("Conv", write("Concat", *features, axis=1), write.weights(16, 16 * len(features), 1, 1)))
    layers = layers_of(write, write("Conv", write("Concat", *features, axis=1), write.weights(8, 64, 1, 1)))[0]
    assert [layer.split()[0] for layer in layers] == 5 * ["conv"]


def test_what_follows_a_concatenation_joins_each_of_its_layers():
    write, x = Writer(), normal(1, 16, 6, 6)
    halves = write("Split", write.input("x", x.shape), axis=1, num_outputs=2, count=2)
    y = write("Concat", *(write("Conv", half, write.weights(8, 8, 1, 1)) for half in halves), axis=1)
    y = write("Relu", write("Add", batch_norm(write, y, 16), "x"))
    layers = layers_of(write, y)[0]
    assert len(layers) == 2
    assert all("bias=1 residual=1 act=relu" in layer for layer in layers)
    assert_close(convjit.Model(write.file(y))(x), in_onnxruntime(write.file(y), x=x)[0])


def test_linear_layers_between_transposes_are_convolutions_with_epilogues():
    write = Writer()
    x = write("Conv", write.input("x", [1, 8, 6, 6]), write.weights(16, 8, 1, 1))
    y = write(
        "Add", write.weights(32), write("MatMul", write("Transpose", x, perm=[0, 2, 3, 1]), write.weights(16, 32))
    )
    y = write("Mul", write("Mul", y, write("Add", write("Erf", write("Div", y, 2**0.5)), 1.0)), 0.5)
    y = write(
        "Mul", write.weights(16, 1, 1), write("Transpose", write("MatMul", y, write.weights(32, 16)), perm=[0, 3, 1, 2])
    )
    _, first, second = layers_of(write, write("Add", y, x))[0]
    assert "bias=1 act=gelu" in first
    assert "residual=1" in second


def test_a_chain_takes_the_scratch_of_two_tensors():
    write = Writer()
    y = write.input("x", [1, 16, 64, 64])
    for _ in range(8):
        y = write("MaxPool", y, kernel_shape=[1, 1])
    assert 2 <= layers_of(write, y)[1]["scratch_bytes"] / (16 * 64 * 64 * 4) < 2.5


@pytest.mark.parametrize(("dtype", "bound"), [(np.float64, 1e-12), (np.float16, 4e-3)])
def test_other_types(dtype, bound):
    torch = pytest.importorskip("torch")
    x, w, scale = (normal(*shape).astype(dtype) for shape in ((2, 8, 5, 5), (16, 8, 3, 3), (16,)))
    write = Writer(dtype=dtype)
    y = write("Conv", write.input("x", x.shape), write.constant(w / 8))
    y = write("GroupNormalization", y, write.constant(scale), write.constant(scale), num_groups=4, epsilon=2**-10)
    got = convjit.Model(write.file(write("Softmax", write("Mish", y), axis=1)))(x)
    x, w, scale = (torch.tensor(array.astype(float)) for array in (x, w / 8, scale))
    functional = torch.nn.functional
    assert got.dtype == dtype
    assert_close(
        got, functional.mish(functional.group_norm(functional.conv2d(x, w), 4, scale, scale, 2**-10)).softmax(1), bound
    )


@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_a_factor_is_not_folded_into_weights_that_cannot_hold_it(factor):
    write, x = Writer(dtype=np.float16), (normal(1, 8, 4) * (100 if factor < 1 else 1e-3)).astype(np.float16)
    w = (normal(8, 8, 1) * (0.01 if factor < 1 else 10)).astype(np.float16)
    y = write("Mul", write("Conv", write.input("x", x.shape), write.constant(w)), factor)
    assert_close(convjit.Model(write.file(y))(x), w[..., 0].astype(float) @ x * float(np.float16(factor)), 2e-3)


def special_numbers(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        1e-30,
        1e-5,
        0.3,
        0.5,
        1,
        1.5,
        2,
        3,
        20,
        88.5,
        100,
        1e6,
        info.max,
        np.inf,
        np.nan,
    ]
    return np.array(sizes + [-size for size in sizes], dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "op", ["Exp", "Log", "Erf", "Sin", "Cos", "Floor", "Ceil", "Round", "Softplus", "Elu", "Pow", "Min"]
)
@np.errstate(all="ignore")
def test_functions_are_right_over_the_whole_range(op, dtype):
    special = pytest.importorskip("scipy.special")
    x = special_numbers(dtype)
    x = x[~(np.isfinite(x) & (abs(x) > 2**30))] if op in ("Sin", "Cos") else x
    inputs = [x[:, None], x] if op in ("Pow", "Min") else [x]
    exact = {"Erf": special.erf, "Softplus": lambda x: np.logaddexp(x, 0), "Pow": np.power, "Min": np.minimum}
    exact["Elu"] = lambda x: np.where(x > 0, x, np.expm1(x))
    expected = (exact.get(op) or getattr(np, op.lower()))(*(array.astype(float) for array in inputs)).astype(dtype)
    write = Writer(dtype=dtype)
    got = convjit.Model(write.file(write(op, *(write.input(f"x{i}", array.shape) for i, array in enumerate(inputs)))))(
        *inputs
    )
    np.testing.assert_allclose(got, expected, 2e-5 if dtype == np.float32 else 1e-12, np.finfo(dtype).tiny)


def test_a_cast_rounds_even_where_it_could_be_fused():
    write, x = Writer(), normal(100) * 300
    write.input("x", [100])
    there_and_back = [write("Add", write("Cast", write("Cast", "x", to=to), to=1), 1.0) for to in (10, 7, 9)]
    for got, dtype in zip(convjit.Model(write.file(*there_and_back))(x), (np.float16, np.int64, bool), strict=True):
        assert (got == x.astype(dtype).astype(np.float32) + 1).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_every_reader_of_a_tensor_sees_the_same_numbers(dtype):
    write, x = Writer(dtype=dtype), normal(8, 10).astype(dtype)
    a = write("Mul", write.input("x", x.shape), 0.3)
    b = write("Mul", "x", 0.3)
    c = write("Mul", "x", 0.3)
    outputs = [
        write("ArgMax", a, axis=1, keepdims=0),
        write("Cast", write("Equal", b, write("ReduceMax", b, [1])), to=7),
        write("Pow", write("Sub", write("ReduceMax", c, [1]), c), 1.5),
    ]
    best, one_hot, gaps = convjit.Model(write.file(*outputs))(x)
    assert (best == (x * dtype(0.3)).argmax(1)).all()
    assert (one_hot[range(8), best] == 1).all()
    assert (gaps[range(8), best] == 0).all()


def test_f32_is_rounded_before_it_becomes_an_integer():
    write = Writer()
    y = write("Cast", write("Mul", write.input("x", [2]), 10.0), to=7)
    assert convjit.Model(write.file(y))(np.float32([0.7, 0.9])).tolist() == [7, 9]


@pytest.mark.parametrize("backend", ["auto", "llvm", "interpreter"])
def test_long_integers_keep_their_bits_when_they_move(backend):
    write, x = Writer(), np.random.default_rng(1).integers(-(2**63), 2**63, (19, 21))
    both = write("Concat", write.input("x", x.shape, np.int64), write.constant(x[:1]), axis=0)
    outputs = (
        write("Gather", write("Transpose", both), [3, 0, 1]),
        write("Identity", write.constant(np.int64(2**63 - 1))),
    )
    moved, most = convjit.Model(write.file(*outputs), backend=backend)(x)
    assert (moved == np.concatenate([x, x[:1]]).T[[3, 0, 1]]).all()
    assert most == 2**63 - 1


@pytest.mark.parametrize(
    ("x", "expected"),
    [(np.float32([300, -5, np.nan, 7.9]), [255, 0, 0, 7]), (np.int64([300, -5, 256, 7]), [44, 251, 0, 7])],
)
def test_a_cast_out_of_range_is_the_same_for_constants(x, expected):
    write = Writer()
    outputs = (write("Cast", given, to=2) for given in (write.input("x", [4], x.dtype), write.constant(x)))
    assert np.array_equal(convjit.Model(write.file(*outputs))(x), [expected, expected])


@pytest.mark.parametrize("backend", ["auto", "llvm", "interpreter"])
def test_i32_goes_in_and_comes_out(backend):
    write, x = Writer(), np.random.default_rng(1).integers(-(2**31), 2**31, (19, 21), np.int32)
    write.input("x", x.shape, np.int32)
    outputs = (
        write("Transpose", "x"),
        write("Cast", write("ArgMax", "x", axis=1), to=6),
        write("Cast", write.input("long", x.shape, np.int64), to=6),
        write("Cast", write("Cast", "x", to=11), to=6),
        write("Max", "x", write.constant(np.int32(-7))),
    )
    file, long = write.file(*outputs), x.astype(np.int64) * 1001
    for got, expected in zip(
        convjit.Model(file, backend=backend)(x, long), in_onnxruntime(file, x=x, long=long), strict=True
    ):
        assert got.dtype == np.int32
        assert np.array_equal(got, expected)


@pytest.mark.parametrize("seed", cases(6, 150))
def test_every_step_is_a_line_that_compiles(seed):
    graph = RandomGraph(seed)
    steps = layers_of(graph.write, *graph.outputs)[0]
    assert set(python("-m", "convjit", "import", "net.onnx").stdout.splitlines()) == set(steps)
    for line in steps:
        assert convjit.compile(line).problem == line


def test_a_root_broadcasts_and_a_scaled_product_does_not_overflow():
    write, x = Writer(dtype=np.float16), np.full((2, 64), 100, np.float16)
    outputs = (
        write("Pow", write.input("x", x.shape), write.constant(np.float16([[[0.5]]]))),
        write("Gemm", "x", "x", transB=1, alpha=0.001),
    )
    root, product = convjit.Model(write.file(*outputs))(x)
    assert np.array_equal(root, x[None] / 10)
    assert (product == 640).all()


def test_bytes_go_in_and_classes_come_out():
    write, image = Writer(), np.random.default_rng(1).integers(0, 256, (1, 9, 7, 3), np.uint8)
    x = write(
        "Transpose",
        write("Div", write("Cast", write.input("x", image.shape, np.uint8), to=1), 255.0),
        perm=[0, 3, 1, 2],
    )
    classes = write("ArgMax", write("Conv", x, write.weights(21, 3, 3, 3)), axis=1, keepdims=0)
    file = write.file(classes, write("Cast", classes, to=2))
    for got, expected in zip(convjit.Model(file)(image), in_onnxruntime(file, x=image), strict=True):
        assert got.dtype == expected.dtype
        assert (got == expected).all()


def test_a_norm_is_accurate_far_from_zero():
    write, x = Writer(), normal(1, 4, 300, 300) + 1000
    y = write(
        "InstanceNormalization",
        write.input("x", x.shape),
        write.constant(np.ones(4, "f")),
        write.constant(np.zeros(4, "f")),
    )
    exact = x.astype(float)
    assert_close(
        convjit.Model(write.file(y))(x),
        (exact - exact.mean((2, 3), keepdims=True)) / exact.std((2, 3), keepdims=True),
        1e-3,
    )
