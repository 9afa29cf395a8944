"""Ordinary things that people do to PyTorch models, each of which must give eager's result."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import convjit
import convjit.torch
from convjit.torch import backend
from convjit.torch.tensors import math_for
from support import assert_close, compiled

pytestmark = pytest.mark.usefixtures("fresh_graphs")


def misaligned(tensor):
    raw = bytearray(b"\0" + tensor.detach().numpy().tobytes())
    return torch.frombuffer(raw, dtype=tensor.dtype, offset=1).view(tensor.shape)


def test_a_checkpointed_block_keeps_its_statistics_and_gradients():
    block = nn.Sequential(nn.Conv2d(4, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU()).double()
    twin, x = copy.deepcopy(block), torch.randn(2, 4, 8, 8, dtype=torch.float64)
    compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x).square().sum().backward()
    y = checkpoint(twin, x, use_reentrant=False)
    once = twin[1].running_mean.clone()  # eager updates it again when it recomputes
    y.square().sum().backward()
    assert_close(block[0].weight.grad, twin[0].weight.grad, 1e-10)
    assert any(torch.allclose(block[1].running_mean, mean) for mean in (once, twin[1].running_mean))


class Masked(nn.Conv2d):
    def forward(self, x):
        self.weight.data *= torch.arange(9).view(3, 3) < 4
        return super().forward(x)


class Decaying(nn.Conv2d):
    def forward(self, x):
        y = super().forward(x)
        with torch.no_grad():
            self.weight.mul_(0.5)
            x.zero_()
        return y


class Streaming(nn.Conv2d):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.register_buffer("past", torch.zeros(1, 4, 6, 6))

    def forward(self, x):
        self.past[..., :-1] = self.past[..., 1:].clone()
        shifted = self.past.relu()
        self.past[..., -1] = x[..., 0]
        return super().forward(self.past), shifted


@pytest.mark.parametrize("kind", [Masked, Decaying, Streaming])
@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_a_layer_may_change_its_weights_its_buffers_and_its_input(kind, freeze):
    layer = kind(4, 4, 3).eval()
    twin, fast = copy.deepcopy(layer), compiled(layer, options={"freeze": freeze})
    for _ in range(3):
        x = torch.randn(1, 4, 6, 6)
        same = x.clone()
        torch.testing.assert_close((fast(x), x, layer.state_dict()), (twin(same), same, twin.state_dict()))


@pytest.mark.filterwarnings("ignore:convjit leaves a whole graph")
def test_a_layer_may_mask_its_weights_while_it_learns():
    layer, x = Masked(4, 4, 3), torch.randn(1, 4, 6, 6)
    twin = copy.deepcopy(layer)
    for run in (compiled(layer), twin):
        run(x).square().sum().backward()
    torch.testing.assert_close((layer.weight, layer.weight.grad), (twin.weight, twin.weight.grad))


def test_a_graph_that_cannot_be_traced_runs_in_eager_mode(monkeypatch):
    monkeypatch.setattr(backend, "rewrite", lambda *_, **__: 1 / 0)
    layer, x = nn.Conv2d(4, 4, 3), torch.randn(1, 4, 6, 6)
    with pytest.warns(RuntimeWarning, match="tracing it gave ZeroDivisionError"):
        assert torch.equal(compiled(layer)(x), layer(x))
    assert convjit.torch.report().left == {"a whole graph (ZeroDivisionError: division by zero)": 1}


@pytest.mark.parametrize("adds", [False, True])
@torch.no_grad()
def test_inputs_may_come_to_share_memory(adds):
    def step(earlier, later, ring, w):
        y = functional.conv2d(earlier, w, padding=1)
        ring[0] = later
        return y + later if adds else y

    fast, (x, later), ring, w = (
        compiled(step),
        torch.randn(2, 1, 4, 6, 6),
        torch.randn(3, 1, 4, 6, 6),
        torch.randn(4, 4, 3, 3),
    )
    fast(x.clone(), later.clone(), ring.clone(), w)
    twin = ring.clone()
    assert_close(fast(ring[0], later, ring, w), step(twin[0], later, twin, w))
    assert torch.equal(ring, twin)


@pytest.mark.parametrize("learns", [False, True])
def test_tensors_may_lie_at_odd_addresses(learns):
    layer, x = nn.Sequential(nn.Conv1d(4, 8, 3), nn.MaxPool1d(2)), torch.randn(1, 4, 50)
    expected = layer(x)
    for parameter in layer.parameters():
        parameter.data = misaligned(parameter)
    with torch.set_grad_enabled(learns):
        y = compiled(layer)(misaligned(x).requires_grad_(learns))
        assert_close(y, expected)
        for each in (x, misaligned(x), misaligned(x).numpy()):
            assert_close(convjit.max_pool1d(each, 2), functional.max_pool1d(x, 2))
    if learns:
        y.sum().backward()
        assert layer[0].weight.grad.any()


@pytest.mark.parametrize(
    "layer",
    [nn.AdaptiveAvgPool2d((0, 3)), nn.AdaptiveMaxPool2d((2, 0)), nn.AvgPool2d(2, divisor_override=-2)],
    ids=str,
)
@torch.no_grad()
def test_what_only_pytorch_takes_stays_with_it(layer):
    x = torch.randn(1, 2, 6, 6)
    torch.testing.assert_close(compiled(layer)(x), layer(x))


@torch.no_grad()
def test_modes_are_taken_and_unknown_options_are_named():
    layer, x = nn.Conv2d(4, 4, 3), torch.randn(1, 4, 6, 6)
    assert_close(compiled(layer, mode="max-autotune")(x), layer(x))
    for options, message in [({"freez": True}, "no option 'freez'"), ({"freeze": "no"}, "neither True nor False")]:
        with pytest.raises(Exception, match=message):
            compiled(layer, options=options)(x)


def test_tf32_is_allowed_where_pytorch_allows_it(monkeypatch):
    for allowed in (True, False):
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
        assert (math_for(0), math_for(-1)) == ("tf32" if allowed else "fast", "fast")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    convjit.configure(math="strict")
    assert math_for(0) == "strict"


@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize(
    "causal",
    [
        lambda x, w: functional.conv1d(functional.pad(x, (2, 0)), w),
        lambda x, w: functional.conv1d(x, w, padding=2)[..., :-2],
    ],
)
def test_a_layer_that_pads_its_past_ignores_its_future(causal, learns):
    x, w, fast = torch.randn(1, 32, 200), torch.randn(32, 32, 3, requires_grad=True), compiled(causal)
    other = torch.cat([x[..., :99], torch.randn(1, 32, 101)], -1)
    with torch.set_grad_enabled(learns):
        assert torch.equal(fast(x, w)[..., :99], fast(other, w)[..., :99])
        assert_close(fast(x, w), causal(x, w))


@pytest.mark.parametrize("pad", [(1, 2, 0, 3), (2, 0), (-1, 1), (0, 0, 0, 0, 1, 1)])
@pytest.mark.parametrize("value", [0.0, 1.0])
@torch.no_grad()
def test_padding_before_a_convolution(pad, value):
    w = torch.randn(5, 4 + sum(pad[4:]), 3, 2)

    def run(x):
        return functional.conv2d(functional.pad(x, pad, value=value), w, padding=(1, 0), stride=2)

    x = torch.randn(2, 4, 7, 9)
    assert_close(compiled(run)(x), run(x))


@pytest.mark.parametrize(
    ("axes", "keys"),
    [
        *[(2, {"mode": mode, "scale_factor": 1.7}) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")],
        (2, {"mode": "bilinear", "size": (5, 9), "antialias": True}),
        (1, {"mode": "linear", "size": 11, "align_corners": True}),
        (3, {"mode": "trilinear", "scale_factor": (1.0, 2.0, 2.0)}),
    ],
)
def test_resizing_stays_one_operator_at_any_size(axes, keys):
    def grow(x):
        return functional.interpolate(x, **keys)

    fast = compiled(grow, dynamic=True)
    for side in (6, 7):
        x = torch.randn(2, 4, *[side] * axes, requires_grad=True)
        got, expected = fast(x), grow(x)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (got, expected)))
    left = [name for name in convjit.torch.report().left.elements() if not name.startswith("sym_")]
    assert len(left) == 2
    assert all("upsample" in name for name in left)


def test_other_back_ends_keep_their_decompositions():
    kernels = dict(torch.ops.aten.upsample_nearest2d.vec.py_kernels)
    compiled(lambda x: functional.interpolate(x, scale_factor=2))(torch.randn(1, 2, 3, 3))
    assert torch.ops.aten.upsample_nearest2d.vec.py_kernels == kernels


def test_dropout_draws_what_eager_draws():
    model, x = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Flatten(), nn.Dropout()), torch.randn(2, 4, 5, 5)
    fast = compiled(model)
    fast(x)
    results = [torch.manual_seed(1) and run(x) for run in (fast, model)]
    torch.testing.assert_close(*results)


def assign_rows(y):
    for row in range(3):
        y[:, :, row] = y[:, :, row + 1].sigmoid()
        y[:, 1:3, 2:4, 1:5] += 1
    return y.tanh_()


def keep_the_old_value(y):
    old = y.view(-1)[:7] * 1
    kept = y.clone()
    y[..., 1:] = kept[..., :-1]
    return y.exp(), kept, old


def read_a_view_afterwards(y):
    view = y[:, :2]
    return y.exp().sin(), view + 1, y.transpose(2, 3) * y


def broadcast_and_promote(y):
    y[:, 0] = 3
    y[1].copy_(1.5)
    y[:, 1:3] = y[:, 3:].double()
    return y.mean((2, 3), keepdim=True) + y, y.neg() > 0, y[:, :1].expand(-1, 4, -1, -1).abs()


@pytest.mark.parametrize("tail", [assign_rows, keep_the_old_value, read_a_view_afterwards, broadcast_and_promote])
@pytest.mark.parametrize("learns", [False, True])
def test_writing_in_place_changes_no_result(tail, learns):
    layer, x = nn.Conv2d(4, 4, 3), torch.randn(2, 4, 8, 8)

    def run(x):
        return torch.utils._pytree.tree_leaves(tail(layer(x)))

    with torch.set_grad_enabled(learns):
        got, expected = compiled(run)(x), run(x)
    torch.testing.assert_close(got, expected)
    if learns:
        torch.testing.assert_close(*(torch.autograd.grad(y[0].sum(), layer.weight) for y in (got, expected)))


@torch.no_grad()
def test_assignments_to_slices_copy_no_whole_tensor():
    layer, x, cache = nn.Conv2d(4, 4, 1), torch.randn(1, 4, 64, 64), torch.zeros(64, 4, 64, 64)

    def run(x, cache):
        cache.mul_(0.5)
        cache[5] = assign_rows(layer(x))[0]
        cache[7:9, :, 3:5, 1:4] = 2
        cache.index_add_(0, torch.tensor([1]), x)

    fast = compiled(run)
    fast(x, cache)
    with torch.profiler.profile(profile_memory=True) as profile:
        fast(x, cache)
    assert sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) < 1.5 * x.nbytes
    twin = torch.zeros_like(cache)
    for _ in range(2):
        run(x, twin)
    assert_close(cache, twin)


@pytest.mark.parametrize("place", range(3))
def test_a_masked_array_is_refused_in_any_place(place):
    arrays = [np.ones(shape, "f") for shape in [(1, 2, 5), (3, 2, 2), 3]]
    convjit.conv1d(*arrays)
    arrays[place] = np.ma.masked_equal(arrays[place], 0)
    with pytest.raises(convjit.InvalidError, match="mask"):
        convjit.conv1d(*arrays)


@pytest.mark.parametrize(
    "transform",
    [torch.vmap, torch.func.grad, torch.func.jacrev, torch.func.jacfwd, torch.func.functionalize],
    ids=lambda transform: transform.__name__,
)
def test_the_functions_say_that_they_have_no_transforms(transform):
    x, w = torch.randn(3, 2, 5), torch.randn(4, 2, 3)
    for like_it in (x, x[0]):
        convjit.conv1d(like_it, w)
    with pytest.raises(convjit.UnsupportedError, match=r"torch.func|forward-mode"):
        transform(lambda x: convjit.conv1d(x, w).sum())(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_the_functions_refuse_a_trace_that_would_miss_them():
    with pytest.raises(convjit.UnsupportedError, match="trace"):
        torch.jit.trace(lambda x: convjit.max_pool1d(x, 2), torch.randn(1, 2, 6))


def test_the_functions_follow_autocast():
    x, w = torch.randn(2, 8, 9, 9), torch.randn(6, 8, 3, 3, requires_grad=True)
    with torch.autocast("cpu"):
        got, expected = (own.avg_pool2d(own.conv2d(x, w), 2) for own in (convjit, functional))
    assert got.dtype == expected.dtype == torch.bfloat16
    assert_close(got.float(), expected.detach().float().numpy(), 1e-2)
    assert_close(*(torch.autograd.grad(y.sum(), w)[0] for y in (got, expected)), 1e-2)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.bfloat16, 3e-2), (torch.float16, 4e-3)])
def test_a_compiled_model_follows_autocast(dtype, bound):
    layers = nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.SiLU(), nn.AvgPool2d(2), nn.Conv2d(32, 8, 1)
    model, x = nn.Sequential(*layers), torch.randn(4, 3, 16, 16)
    exact, weights = model(x), [model[0].weight, model[4].weight]
    seed = torch.randn_like(exact)
    gradients = torch.autograd.grad(exact, weights, seed)
    with torch.autocast("cpu", dtype):
        got = compiled(model)(x)
    assert got.dtype == dtype
    assert_close(got.float(), exact, bound)
    for ours, theirs in zip(torch.autograd.grad(got.float(), weights, seed), gradients, strict=True):
        assert_close(ours, theirs, bound)
    with torch.no_grad(), torch.autocast("cpu", dtype):
        inferred = compiled(model.eval())(x)
    assert_close(inferred.float(), model(x), bound)
    report = convjit.torch.report()
    assert report.taken["convolution_backward"] == 2
    assert not any("conv" in name or "pool" in name for name in report.left)
