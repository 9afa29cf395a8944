"""On a real GPU, which `./dev gpu` asks for. test_cuda.py has what the simulated driver can show."""

import copy
import os

import pytest
import torch
from torch import nn
from torch.nn import functional

import convjit
import convjit.torch
from random_calls import expected_outcome, outcome, random_call
from support import assert_close, cases, compiled, in_torch, normal
from test_backend import network

pytestmark = [
    pytest.mark.skipif(not os.environ.get("CONVJIT_TEST_GPU"), reason="it needs a GPU"),
    pytest.mark.usefixtures("fresh_graphs"),
]
X, W = normal(2, 16, 9, 8), normal(32, 16, 3, 3)


@pytest.fixture(autouse=True)
def _no_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee")


def on_gpu(tensor):
    tensor = torch.as_tensor(tensor)
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda").copy_(tensor)


def keep_busy():
    """For some milliseconds on the current stream, so that work on a wrong one would come too early."""
    torch.cuda._sleep(50_000_000)


@pytest.mark.parametrize("seed", cases(14, 280))
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_results_and_gradients_are_pytorchs(seed):
    dtype, bound = (torch.float64, 1e-12) if seed % 2 else (torch.float32, 2e-5)
    call = random_call(seed, dtype)
    there = call._replace(tensors=[on_gpu(tensor) for tensor in call.tensors])
    for got, wanted in zip(outcome(getattr(convjit, call.name), there), expected_outcome(call), strict=True):
        assert got.is_cuda
        assert_close(got, wanted, bound if got.is_floating_point() else 0)


@torch.no_grad()
def test_tf32_is_used_only_where_pytorch_allows_it(monkeypatch):
    x, w = normal(8, 64, 28, 28), normal(64, 64, 3, 3)
    fast, expected = compiled(lambda x, w: functional.conv2d(x, w)), in_torch("conv2d", x, w)
    assert_close(fast(on_gpu(x), on_gpu(w)), expected)
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", "tf32")
    assert 2e-5 < (fast(on_gpu(x), on_gpu(w)).cpu() - expected).norm() / expected.norm() < 2e-3
    assert_close(convjit.conv2d(on_gpu(x), on_gpu(w)), expected)


@pytest.mark.parametrize(("key", "dtype"), [("type=f16", torch.float16), ("math=tf32", torch.float32)])
def test_the_longest_sum_of_the_tensor_cores_is_accurate(key, dtype):
    # They round sums toward zero, so on positive data the errors add up.
    schedule = "gemm:matrix=1,rows=64,columns=64,depth=32,warp_rows=32,warp_columns=32,parts=1,packed=0"
    kernel = convjit.compile(
        f"conv input=1x78000x64 filters=64 kernel=1 layout=nhwc {key}", backend="cuda", schedule=schedule
    )
    x, w = (torch.rand(64, 1, device="cuda").add(0.5).mul(0.25).to(dtype).repeat(1, 78000) for _ in range(2))
    errors = kernel(x.T[None], w[..., None])[0] / (w.double() @ x.double().T) - 1
    assert errors.abs().max() < 1e-2


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float16, 2e-3), (torch.bfloat16, 1e-2)])
def test_autocast(dtype, bound):
    with torch.autocast("cuda", dtype):
        y = convjit.conv2d(on_gpu(X), on_gpu(W))
    assert y.dtype == dtype
    assert_close(y.float(), in_torch("conv2d", X, W), bound)


def test_work_follows_the_current_stream():
    x, w, late = on_gpu(X), on_gpu(W), torch.zeros(X.shape, device="cuda")
    convjit.conv2d(late, w)  # compiles
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        assert_close(convjit.conv2d(late.copy_(x), w), in_torch("conv2d", X, W))


def test_cupys_arrays_follow_its_streams():
    cupy = pytest.importorskip("cupy")
    x, w, late = cupy.asarray(X), cupy.asarray(W), cupy.zeros(X.shape, "f")
    convjit.conv2d(late, w)
    with cupy.cuda.Stream(non_blocking=True) as stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        late[...] = 0 * x
        keep_busy()
        late[...] = x
        y = convjit.conv2d(late, w)
        assert isinstance(y, cupy.ndarray)
        assert_close(y.get(), in_torch("conv2d", X, W))


def test_jaxs_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    y = convjit.conv2d(jax.numpy.asarray(X), jax.numpy.asarray(W))
    assert isinstance(y, jax.Array)
    assert_close(y, in_torch("conv2d", X, W))


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_a_compiled_model_follows_its_weights(freeze):
    model, x = network().eval().cuda(), torch.randn(2, 3, 20, 18, device="cuda")
    fast = compiled(model, options={"freeze": freeze})
    for _ in range(2):
        assert_close(fast(x), model(x))
        model[0].weight.neg_()
    assert "convolution" not in convjit.torch.report().left


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_a_compiled_model_is_captured_in_a_graph(freeze):
    model, x = network().eval().cuda(), torch.randn(2, 3, 20, 18, device="cuda")
    fast, graph = compiled(model, options={"freeze": freeze}), torch.cuda.CUDAGraph()
    fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    for _ in range(2):
        x.normal_()
        fast(-x)  # must leave the graph's memory alone
        graph.replay()
        assert_close(y, model(x))


@pytest.mark.parametrize("is_packed", [False, True])
@torch.no_grad()
def test_a_graph_keeps_its_frozen_filters(is_packed):
    model, x = network().eval().cuda(), torch.randn(2, 3, 20, 18, device="cuda")
    fast, graph, expected = compiled(model, options={"freeze": True}), torch.cuda.CUDAGraph(), model(x)
    fast(x)
    if not is_packed:
        convjit.torch.forget_filters()
    with torch.cuda.graph(graph):
        y = fast(x)
    assert_close(fast(x), expected)
    convjit.torch.forget_filters()
    _litter = [torch.full([size], torch.nan, device="cuda") for size in (128, 4096) for _ in range(512)]
    graph.replay()
    assert_close(y, expected)


@torch.no_grad()
def test_a_compiled_model_runs_on_two_streams_at_once():
    model = network().eval().cuda()
    fast, inputs = compiled(model, options={"freeze": True}), torch.randn(2, 2, 3, 20, 18, device="cuda")
    fast(inputs[0])
    model[0].weight.neg_()  # the first stream packs it, and the second must not read it before
    torch.cuda.synchronize()
    results = []
    for x in inputs:
        with torch.cuda.stream(torch.cuda.Stream()):
            if not results:
                keep_busy()
            results.append(fast(x))
    torch.cuda.synchronize()
    for x, y in zip(inputs, results, strict=True):
        assert_close(y, model(x))


def test_a_model_follows_the_current_stream_and_is_captured():
    onnx_graphs = pytest.importorskip("onnx_graphs")
    model, x = convjit.Model(onnx_graphs.inverted_residual(12)), normal(1, 16, 12, 12)
    late, graph = torch.zeros(x.shape, device="cuda"), torch.cuda.CUDAGraph()
    model(late)
    with torch.cuda.graph(graph):
        y = model(late)
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        assert_close(model(late.copy_(on_gpu(x))), model(x))
    graph.replay()
    assert_close(y, model(x))


def test_a_compiled_model_has_eagers_gradients():
    model, x = network().double().cuda(), torch.randn(2, 3, 20, 18, device="cuda", dtype=torch.float64)
    twin = copy.deepcopy(model)
    for run in (compiled(model), twin):
        functional.cross_entropy(run(x), torch.arange(2, device="cuda")).backward()
    for ours, theirs in zip(model.modules(), twin.modules(), strict=True):
        if isinstance(ours, nn.Conv2d):
            assert_close(ours.weight.grad, theirs.weight.grad, 1e-9)
