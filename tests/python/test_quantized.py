"""Models as ONNX Runtime's static quantizer writes them."""

import copy
import itertools
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import convjit
from convjit.command import BUNDLED
from onnx_graphs import RandomGraph, Writer, in_onnxruntime
from support import assert_close, cases, normal

X = normal(2, 3, 24, 24)


def quantized(file, x, **keys):
    class Samples(quantization.CalibrationDataReader):
        def __init__(self):
            self.left = [{"x": x}]

        def get_next(self):
            return self.left.pop() if self.left else None

    onnx.save(onnx.shape_inference.infer_shapes(onnx.load_from_string(file)), "real.onnx")
    quantization.quantize_static("real.onnx", "net.onnx", Samples(), **keys)
    return Path("net.onnx").read_bytes()


def convolution(write, x, channels, filters, kernel, groups=1, **keys):
    w = write.weights(filters, channels // groups, kernel, kernel, scale=(channels / groups * kernel**2) ** -0.5)
    return write("Conv", x, w, write.weights(filters, scale=0.1), pads=[kernel // 2] * 4, group=groups, **keys)


def residual_network():
    write = Writer()
    y = write("Relu", convolution(write, write.input("x", X.shape), 3, 32, 3))
    y = write("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    inner = write("Relu", convolution(write, convolution(write, y, 32, 48, 1), 48, 48, 3, 48))
    y = write("Relu", write("Add", convolution(write, inner, 48, 32, 1), y))
    y = write("Flatten", write("GlobalAveragePool", convolution(write, y, 32, 160, 3, strides=[2, 2])))
    return write.file(write("Gemm", y, write.weights(40, 160, scale=0.1), write.weights(40), transB=1))


def gated_network():
    write = Writer()
    y = convolution(write, write.input("x", X.shape), 3, 16, 3)
    y = write("Mul", y, write("Sigmoid", y))
    y = write("Concat", write("LeakyRelu", convolution(write, y, 16, 8, 1)), convolution(write, y, 16, 16, 3), axis=1)
    # An odd window has no ties, which a literal evaluation would break by its rounding errors.
    y = write("Reshape", write("AveragePool", y, kernel_shape=[3, 3], strides=[3, 3]), [2, 24, 64])
    return write.file(write("MatMul", y, write.weights(64, 40, scale=0.1)))


def with_exact_ties(file):
    """An average often lies halfway between two integers, where the rounding errors of f32 would decide for it."""
    model, nodes = onnx.load_from_string(file), []
    averages = {node.output[0] for node in model.graph.node if node.op_type.endswith(("AveragePool", "Resize"))}
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(4096), "grid"))
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] in averages:
            scale = node.input[1]
            for i, (op, *rest) in enumerate(
                [("Div", scale), ("Mul", "grid"), ("Round",), ("Div", "grid"), ("Round",), ("Mul", scale)]
            ):
                nodes.append(onnx.helper.make_node(op, [node.input[0], *rest], [f"{node.output[0]} {i}"]))
                node.input[0] = nodes[-1].output[0]
        nodes.append(copy.copy(node))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model.SerializeToString()


def distance(y, exact):
    return np.linalg.norm(y - exact) / np.linalg.norm(exact)


def layers():
    listed = subprocess.run([BUNDLED, "import", "net.onnx"], capture_output=True, text=True, check=True).stdout
    return [line for line in listed.splitlines() if "input=" in line]


@pytest.mark.parametrize("network", [residual_network, gated_network])
@pytest.mark.parametrize("form", QuantFormat)
@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_each_form_runs_on_integers(network, form, activations, per_channel):
    file = quantized(network(), X, quant_format=form, activation_type=activations, per_channel=per_channel)
    # Without VNNI, ONNX Runtime's own integer kernels saturate.
    literal = quantized(network(), X, activation_type=activations, per_channel=per_channel)
    Path("net.onnx").write_bytes(file)
    (exact,), (expected,), y = in_onnxruntime(network(), x=X), in_onnxruntime(literal, x=X), convjit.Model(file)(X)
    assert distance(y, exact) <= 1.25 * distance(expected, exact)
    if form == QuantFormat.QDQ:
        assert distance(y, expected) <= 0.2 * distance(expected, exact)
    for line in layers():
        assert not line.startswith(("conv", "maxpool")) or (" type=u8" in line or " type=s8" in line), line
        assert not line.startswith("conv") or "y.type=f32" not in line, line


def test_weights_with_a_zero_point_run_in_f32():
    keys = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    file = quantized(residual_network(), X, **keys)
    assert distance(convjit.Model(file)(X), in_onnxruntime(file, x=X)[0]) < 5e-3


@pytest.mark.parametrize(("channels", "bias"), [(64, 2**31 - 1000), (70_000, 0)])
def test_a_sum_beyond_32_bits_does_not_wrap(channels, bias):
    write, x = Writer(), np.full((1, channels, 1, 2), 255, np.float32)
    y = write("DequantizeLinear", write("QuantizeLinear", write.input("x", x.shape), 1.0), 1.0)
    w = write("DequantizeLinear", write.constant(np.full((2, channels, 1, 1), 127, np.int8)), 1.0)
    b = write("DequantizeLinear", write.constant(np.int32([bias, 0])), 1.0)
    y = convjit.Model(write.file(write("Conv", y, w, b)))(x)
    assert_close(y[0, :, 0, 0], np.array([bias, 0]) + 255 * 127 * channels)


def test_a_linear_resize_and_a_softmax_in_the_operator_form():
    write = Writer()
    y = convolution(write, write.input("x", X.shape), 3, 8, 3)
    y = write("Resize", y, "", write.constant(np.float32([1, 1, 2, 1.5])), mode="linear")
    real = write.file(write("Softmax", y, axis=1))
    file = quantized(real, X, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8)
    assert [node.op_type for node in onnx.load("net.onnx").graph.node][2:4] == ["Resize", "QLinearSoftmax"]
    assert distance(convjit.Model(file)(X), in_onnxruntime(real, x=X)[0]) < 0.03


def test_a_pretrained_network_gives_the_same_bytes_everywhere():
    rows, columns = np.indices((128, 128))
    x = np.float32([[np.sin(rows / period) + np.cos(rows * columns / period**3) for period in (5, 9, 14)]])
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    torch.onnx.export(network, (torch.from_numpy(x),), "trained.onnx", input_names=["x"], dynamo=False)
    real = Path("trained.onnx").read_bytes()
    file = quantized(real, x, per_channel=True, activation_type=QuantType.QUInt8)
    (exact,), (literal,), y = in_onnxruntime(real, x=x), in_onnxruntime(file, x=x), convjit.Model(file)(x)
    assert distance(y, exact) <= 1.25 * distance(literal, exact)
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "x86-64": "sse2",
        "avx2": "avx2",
        "avx2+vnni": "avx_vnni",
        "avx512": "avx512bw",
        "avx512+vnni": "avx512_vnni",
    }
    ways = itertools.product((isa for isa, flag in needs.items() if flag in flags), ("auto", "llvm"), (1, 2))
    results = {
        convjit.Model(file, isa=isa, backend=backend, threads=threads)(x).tobytes() for isa, backend, threads in ways
    }
    assert results == {y.tobytes()}


def test_a_residual_and_an_activation_join_an_integer_layer():
    write = Writer()

    def rounded(x, scale, zero):
        zero = write.constant(np.int8(zero))
        return write("DequantizeLinear", write("QuantizeLinear", x, scale, zero), scale, zero)

    x = normal(1, 16, 9, 9)
    y = rounded(write.input("x", x.shape), 0.03125, 5)
    w = write("DequantizeLinear", write.constant((normal(16, 16, 3, 3) * 30).astype(np.int8)), 2.0**-9)
    file = write.file(rounded(write("Relu", write("Add", write("Conv", y, w, pads=[1] * 4), y)), 0.0625, -100))
    np.testing.assert_array_equal(convjit.Model(file)(x), in_onnxruntime(file, x=x)[0])
    Path("net.onnx").write_bytes(file)
    assert any("residual.zero=5" in line and "y.zero=-100" in line and "act=relu" in line for line in layers())


@pytest.mark.parametrize("seed", cases(40, 600))
def test_a_random_quantized_graph(seed):
    graph = RandomGraph(seed)
    kind = (QuantType.QUInt8, QuantType.QInt8)[seed % 2]
    real = graph.write.file(*graph.outputs)
    try:
        file = quantized(real, graph.x, activation_type=kind, per_channel=seed % 4 < 2)
        expected = in_onnxruntime(with_exact_ties(file), x=graph.x)
    except Exception as error:
        pytest.skip(f"ONNX Runtime cannot quantize or run it: {error}")
    results = convjit.Model(file, threads=2)(graph.x)
    results = results if isinstance(results, tuple) else (results,)
    for y, literal, exact in zip(results, expected, in_onnxruntime(real, x=graph.x), strict=True):
        # A few elements near a tie go the other way.
        assert np.linalg.norm(y - literal) <= 0.5 * np.linalg.norm(literal - exact) + 1e-4 * np.linalg.norm(exact)


def test_a_kernel_takes_numpys_bytes():
    kernel = convjit.compile("conv input=1x2x2 filters=1 kernel=1 type=u8 x.zero=1 y.type=s8 bias=1")
    x, w = np.uint8([[[3, 255], [1, 255]]]), np.int8([[[-5], [-3]]])
    y = kernel(x=x, w=w, bias=np.int32([4]), scale=np.float32([0.5]))
    assert (y.dtype, y.tolist()) == (np.int8, [[[-3, -128]]])
