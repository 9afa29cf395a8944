"""Whole models on the simulated driver."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from onnxruntime.quantization import QuantType

import convjit
import convjit.torch
from convjit.torch import tensors
from onnx_graphs import RandomGraph, Writer, in_onnxruntime
from support import IS_FULL, assert_close, cases, compiled, normal, python
from test_backend import network
from test_cuda import CUDA, Disguised
from test_onnx_operators import FOLDERS, outcome
from test_quantized import X, quantized, residual_network


def downloaded(tensor):
    view = convjit._core.View(tensor)
    shape, _, dtype, _ = view.description
    array, context = np.empty(shape, dtype), ctypes.c_void_p()
    driver = ctypes.CDLL(os.environ["CONVJIT_CUDA_DRIVER"])
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxPushCurrent_v2(context) == 0
    places = map(ctypes.c_size_t, (array.ctypes.data, view.address, array.nbytes))
    assert array.size == 0 or driver.cuMemcpyDtoH_v2(*places) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    return array


def on_gpu(file, /, **inputs):
    if not inputs:
        raise convjit.UnsupportedError("no input names the device")
    results = convjit.Model(file)(**{name: Disguised(x.copy(), CUDA) for name, x in inputs.items()})
    return tuple(map(downloaded, results if isinstance(results, tuple) else (results,)))


@pytest.mark.parametrize("seed", cases(6, 150))
def test_a_random_graph_gives_onnxruntimes_results(seed):
    graph = RandomGraph(seed)
    file = graph.write.file(*graph.outputs)
    for got, expected in zip(on_gpu(file, x=graph.x), in_onnxruntime(file, x=graph.x), strict=True):
        assert got.shape == expected.shape
        assert np.linalg.norm(got - expected) <= 1e-4 * max(np.linalg.norm(expected), got.size**0.5 / 10)


@pytest.mark.parametrize("folder", FOLDERS[:: 2 if IS_FULL else 30], ids=lambda folder: folder.name)
def test_an_operator_gives_the_cpus_results(folder):
    expected = outcome(folder, False)
    if isinstance(expected, convjit.UnsupportedError):
        pytest.skip(str(expected))
    results = outcome(folder, False, on_gpu)
    if str(results) == "no input names the device":
        pytest.skip(str(results))
    for got, wanted in zip(results, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, *((4e-3, 1e-3) if got.dtype == np.float16 else (1e-3, 1e-6)))


def test_a_quantized_model_gives_the_cpus_bytes():
    file = quantized(residual_network(), X, per_channel=True, activation_type=QuantType.QUInt8)
    assert on_gpu(file, x=X)[0].tobytes() == convjit.Model(file)(X).tobytes()


def test_tf32_leaves_matrix_products_alone():
    write, x = Writer(), normal(64, 128)
    w = normal(128, 128)
    file = write.file(write("MatMul", write.input("x", x.shape), write.constant(w)))
    assert_close(downloaded(convjit.Model(file, math="tf32")(Disguised(x, CUDA))), x @ w)


def test_tensor_maps_follow_the_inputs_of_a_graph():
    write, inputs = Writer(), list(normal(2, 1, 16, 16, 128))
    h = write("Transpose", write.input("x", inputs[0].shape), perm=[0, 3, 1, 2])
    file = write.file(write("Conv", h, write.constant(normal(128, 128, 3, 3)), pads=[1] * 4))
    Path("net.onnx").write_bytes(file)
    options = "--backend", "cuda", "--math", "tf32"
    assert "matrix=2" in python("-m", "convjit", "bench", "net.onnx", *options, "--json", "--seconds", 0).stdout
    model = convjit.Model(file, backend="cuda", math="tf32")
    for x in inputs:
        (expected,) = in_onnxruntime(file, x=x)
        assert np.linalg.norm(downloaded(model(Disguised(x, CUDA))) - expected) <= 1e-3 * np.linalg.norm(expected)


def test_inputs_in_the_wrong_place_are_named():
    with pytest.raises(convjit.InvalidError, match="the inputs are on the CPU, but the options name GPU 0"):
        convjit.Model(residual_network(), backend="cuda")(X)
    with pytest.raises(convjit.InvalidError, match="has to be contiguous"):
        convjit.Model(residual_network())(Disguised(X.swapaxes(2, 3), CUDA))


def test_the_command_lists_the_layers():
    Path("net.onnx").write_bytes(residual_network())
    ended = python("-m", "convjit", "bench", "net.onnx", "--backend", "cuda", "--json", "--seconds", 0)
    report = json.loads(ended.stdout)
    assert report["processor"] == "simulated GPU"
    assert [layer["problem"].split()[0] for layer in report["results"]].count("conv") == 6


def test_a_prologue_in_f64():
    write, x, w = Writer(dtype=np.float64), normal(1, 4, 5, 5).astype(np.float64), normal(4, 4, 1, 1).astype(np.float64)
    file = write.file(write("Conv", write("Sin", write.input("x", x.shape)), write.constant(w)))
    np.testing.assert_allclose(on_gpu(file, x=x)[0], np.einsum("nchw,kc->nkhw", np.sin(x), w[..., 0, 0]), atol=1e-13)
    Path("net.onnx").write_bytes(file)
    assert (
        "prologue="
        in python("-m", "convjit", "bench", "net.onnx", "--backend", "cuda", "--json", "--seconds", 0).stdout
    )


def test_a_norm_or_a_gate_before_a_layer_is_its_prologue():
    write, x = Writer(), normal(2, 16, 9, 9)

    def layer(h, kernel):
        return write("Conv", h, write.constant(normal(16, 16, kernel, kernel) / 8), pads=[kernel // 2] * 4)

    h = layer(write.input("x", x.shape), 1)
    statistics = [write.constant(np.abs(normal(16)) + i) for i in range(4)]
    h = write("Add", h, layer(write("Relu", write("BatchNormalization", h, *statistics)), 3))
    file = write.file(layer(write("Mul", write("Sigmoid", write("GlobalAveragePool", h)), h), 1))
    assert_close(on_gpu(file, x=x)[0], in_onnxruntime(file, x=x)[0])
    Path("net.onnx").write_bytes(file)
    ended = python("-m", "convjit", "bench", "net.onnx", "--backend", "cuda", "--json", "--seconds", 0)
    assert ["prologue=" in line["problem"] for line in json.loads(ended.stdout)["results"]].count(True) == 2


PROGRAM = """
#include <stdio.h>
#include "net.h"
static _Alignas(64) char packed[NET_RUN_PACKED_BYTES], scratch[NET_RUN_SCRATCH_BYTES];
static float x[2 * 3 * 24 * 24], y[2 * 40];
int cuDevicePrimaryCtxRetain(void**, int), cuCtxPushCurrent_v2(void*), cuStreamSynchronize(void*);
int main(void) {
  void* context;
  if (!fread(x, sizeof x, 1, stdin)) return 1;
  if (net_run_prepare(packed, scratch, 0) || net_run(x, y, packed, scratch, 0)) return 1;
  if (cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context) || cuStreamSynchronize(0)) return 2;
  return !fwrite(y, sizeof y, 1, stdout);
}
"""


def test_a_generated_library_runs_a_model():
    Path("net.onnx").write_bytes(residual_network())
    Path("main.c").write_text(PROGRAM)
    ended = python("-m", "convjit", "aot", "net.onnx", "--name", "net", "--target", "sm_80", "-o", ".")
    assert ended.returncode == 0, ended.stderr
    driver = Path(os.environ["CONVJIT_CUDA_DRIVER"])
    subprocess.run(["cc", "main.c", "libnet.a", driver, f"-Wl,-rpath,{driver.parent}"], check=True)
    output = subprocess.run(["./a.out"], input=X.tobytes(), capture_output=True, check=True).stdout
    assert_close(np.frombuffer(output, np.float32).reshape(2, 40), convjit.Model("net.onnx")(X))


@pytest.mark.usefixtures("fresh_graphs")
@pytest.mark.parametrize(("precision", "most"), [("ieee", 2e-5), ("tf32", 4e-3)])
@torch.no_grad()
def test_a_frozen_pytorch_model_runs_whole(monkeypatch, precision, most):
    # A PyTorch without CUDA has no such tensors, so its own pass for them.
    spec, allocator = tensors.Torch.spec, tensors.Torch.allocator
    monkeypatch.setattr(tensors.Torch, "spec", lambda self, description: spec(self, description)._replace(device=0))
    monkeypatch.setattr(tensors.Torch, "allocator", lambda self, made: allocator(self, made._replace(device=-1)))
    monkeypatch.setattr(tensors.Torch, "stream", lambda *_: None)
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", precision)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 64, 3), torch.nn.Conv2d(64, 64, 3), torch.nn.Conv2d(64, 3, 1), network()
    ).eval()
    fast, x = compiled(model, options={"freeze": True}), torch.randn(2, 3, 24, 22)
    for _ in range(2):
        assert (fast(x) - model(x)).norm() / model(x).norm() <= most
        model[0].weight.neg_()
    assert not any("conv" in name or "graph" in name for name in convjit.torch.report().left)
