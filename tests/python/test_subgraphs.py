"""The parts of an inference graph that run as models: each operator, and what lies between them and PyTorch's."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as f

import convjit
import convjit.torch
from convjit.torch import subgraph
from support import assert_close, cases, compiled

pytestmark = [pytest.mark.usefixtures("fresh_graphs"), pytest.mark.filterwarnings("error:convjit leaves")]

SCALE, MATRIX = torch.linspace(0.5, 2, 8).double(), torch.linspace(-1, 1, 40).view(5, 8).double()

# Each takes a tensor of 8 channels and even sides.
TAKEN = {
    "activations": lambda y: sum(g(y) for g in (f.relu, f.silu, f.hardswish, f.hardsigmoid, f.mish, f.selu, f.relu6)),
    "more activations": lambda y: f.gelu(y) + f.gelu(y, approximate="tanh") * f.elu(y, 0.7) - f.leaky_relu(y, -2),
    "softplus": lambda y: f.softplus(y * 9, threshold=3) + f.prelu(y, SCALE),
    "functions": lambda y: y.abs().sqrt().log() + y.exp().rsqrt() * y.erf() - y.tanh() / y.sigmoid() + (-y) ** 3,
    "numbers": lambda y: torch.sub(2 - y, y / 3, alpha=0.25).add(1, alpha=2) + 1 / (y * y + 1),
    "bounds": lambda y: y.clamp(max=0.3) + y.clamp(1, -1) + y.clamp_min(0.1).minimum(y.clamp_max(0).maximum(-y)),
    "softmax": lambda y: y.softmax(1) + y.log_softmax(-1),
    "reductions": lambda y: y.mean((0, 2))[:, None] + y.sum(-1, keepdim=True) + y.amax(1)[:, None],
    "group norm": lambda y: f.group_norm(y, 2, SCALE) + f.group_norm(y, 8, SCALE, -SCALE, 0.5),
    "batch norm": lambda y: f.batch_norm(y.tanh(), -SCALE, SCALE) + f.instance_norm(y),
    "layer norm": lambda y: f.layer_norm(y.movedim(1, -1), (8,), SCALE, SCALE) + f.layer_norm(y.movedim(1, -1), (8,)),
    "linear": lambda y: f.linear(y.permute(0, 2, 3, 1).contiguous(), MATRIX, SCALE[:5]).relu() @ MATRIX,
    "attention": lambda y: (y.flatten(2).mT @ y.flatten(2)).softmax(-1),
    "poolings": lambda y: f.max_pool2d(y, 3, 2, 1, ceil_mode=True) + f.avg_pool2d(y, 3, 2, 1, True, False),
    "pooling in 1-D": lambda y: f.avg_pool1d(f.max_pool1d(y.flatten(2), 3, 1, dilation=2), 4, padding=1) * 2,
    "shuffle": lambda y: y.unflatten(1, (2, 4)).transpose(1, 2).reshape(y.shape) * 2,
    "pixel shuffle": lambda y: f.pixel_unshuffle(f.pixel_shuffle(y, 2).mT, 2),
    "parts": lambda y: torch.cat([*y.chunk(3, 1)[::-1], *y.split([1, 7], 1)], 1)[:, 1::2, -3:, :-1] + y[0, 1, 2, 3],
    "halves": lambda y: y[..., y.shape[-1] // 2 :] * y[:, :1, :1, :1].expand_as(y)[..., : y.shape[-1] // 2],
    "from the end": lambda y: f.pad(y[..., -(y.shape[-1] // 2) :, : -(y.shape[-1] // 2)], (0, 9 - y.shape[-1])).exp(),
    "padding": lambda y: f.pad(f.pad(f.pad(y, (1, 2, 0, 1), "reflect"), (2, 0, 1, 1), "replicate"), (-1, 2), value=3),
    "nearest": lambda y: f.interpolate(f.interpolate(y, scale_factor=(3, 7)), scale_factor=2, mode="nearest-exact"),
    "bilinear": lambda y: f.interpolate(f.interpolate(y, (5, 1), mode="bilinear"), y.shape[2:], mode="bilinear"),
    "bicubic": lambda y: f.interpolate(y, scale_factor=1.7, mode="bicubic", align_corners=True),
}
LEFT = {
    "fractional": lambda y: f.interpolate(y, scale_factor=1.7) + f.interpolate(y, scale_factor=1.7, mode="bilinear"),
    "indices": lambda y: sum(f.max_pool2d(y, 2, return_indices=True)),
    "divisor": lambda y: f.avg_pool2d(y, 2, divisor_override=3) + f.adaptive_avg_pool2d(y, (1, 3)).sum(),
    "types": lambda y: y.sum(1, dtype=torch.float32) + (y > 0).sum(1) * torch.tensor(2),
    "other": lambda y: y.cumsum(1)[:, 1:] + f.softplus(y, 2)[:, 1:],
}


def check(function, inputs, **settings):
    fast = compiled(function, options={"freeze": True}, **settings)
    for x in inputs:
        with torch.no_grad():
            results = (torch.utils._pytree.tree_leaves(run(x)) for run in (fast, function))
            for got, expected in zip(*results, strict=True):
                assert_close(got, expected, 1e-6 if got.dtype == torch.float32 else 1e-11)
                assert got.stride() == expected.stride() or 1 in got.shape


def images(*shapes):
    return [torch.randn(batch, 3, *sides, dtype=torch.float64) for batch, *sides in shapes]


def left():
    return {name for name in convjit.torch.report().left if not name.startswith("sym_")}


@pytest.mark.parametrize("name", TAKEN)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_an_operator_is_taken_and_gives_eagers_result(name, is_dynamic):
    layer = nn.Conv2d(3, 8, 3, padding=1).double()
    check(lambda x: TAKEN[name](layer(x)), images((2, 6, 10), (3, 12, 4))[: 1 + is_dynamic], dynamic=is_dynamic)
    assert left() <= {"view", "_unsafe_view"}


@pytest.mark.parametrize("name", LEFT)
def test_what_would_mean_something_else_is_left(name):
    layer = nn.Conv2d(3, 8, 3, padding=1).double()
    check(lambda x: LEFT[name](layer(x)), images((2, 6, 10)))
    assert left()


@pytest.mark.parametrize("seed", cases(8, 150))
def test_random_mixtures_of_the_two(seed):
    choose = random.Random(seed).choice
    layers = [nn.Conv2d(8, 8, choose([1, 3]), padding="same").double() for _ in range(3)]
    steps = [
        *(lambda a, b, layer=layer: layer(a) for layer in layers * 2),
        lambda a, b: a + b,
        lambda a, b: a.tanh() * b.mean((2, 3), keepdim=True),
        lambda a, b: a.mT,
        lambda a, b: a.view_as(a),
        lambda a, b: a.flip(1) - b,
        lambda a, b: torch.cat([a, b], 1)[:, 3:11],
        lambda a, b: a.sin().add_(b),
        lambda a, b: a.sigmoid().reshape(b.shape[0], -1).cumsum(1).view(b.shape),
    ]
    plan = [(choose(steps), choose([1, 1, 2, 3]), choose([1, 2, 4]), choose([False] * 4 + [True])) for _ in range(12)]

    def run(x):
        tensors, outputs = [x] * 4, []
        for step, first, second, is_output in plan:
            tensors.append(step(tensors[-first], tensors[-second]))
            outputs += [tensors[-1]] * is_output
        return *outputs, tensors[-1]

    form = choose([torch.contiguous_format, torch.channels_last])
    inputs = [torch.randn(n, 8, side, side, dtype=torch.float64).to(memory_format=form) for n, side in ((2, 5), (3, 7))]
    fast = compiled(run)
    for x in inputs:
        with torch.no_grad():
            torch.testing.assert_close(fast(x), run(x))


@torch.no_grad()
def test_outputs_share_memory_as_they_do_in_eager_mode():
    layer, x = nn.Conv2d(3, 8, 1), torch.randn(2, 3, 4, 5)
    whole, part, given = compiled(lambda x: (y := layer(x[:, :, 1:]), y[:, 2:4], x[:, :, 1:]))(x)
    whole.fill_(7)
    x.fill_(5)
    assert (part == 7).all()
    assert (given == 5).all()


def test_inputs_may_have_any_strides():
    layer, x = nn.Conv2d(3, 8, 2).double(), torch.randn(2, 6, 6, 6, dtype=torch.float64)
    inputs = [x[:, ::2], x.permute(0, 3, 1, 2)[:, :3], x[:, :3].mT.contiguous().mT, x[:1, :3, :1].expand(2, 3, 6, 6)]
    check(lambda x: layer(x).flatten() + 1, inputs)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_a_padded_output_stays_channels_last(mode):
    layer, (x,) = nn.Conv2d(3, 8, 2).double(), images((2, 6, 10))
    check(lambda x: f.pad(layer(x), (1, 1, 1, 1), mode), [x.to(memory_format=torch.channels_last)])


@torch.no_grad()
def test_only_shapes_that_recur_are_kept(monkeypatch):
    lengths, compile_for = [], subgraph.Subgraph._compile
    monkeypatch.setattr(
        subgraph.Subgraph, "_compile", lambda *given: lengths.append(given[-1][0].shape[-1]) or compile_for(*given)
    )
    fast = compiled(nn.Conv1d(3, 8, 2), dynamic=True)
    for length in (10, 10, 11, 10, 12, 13, 10, 12, 12, 13):
        fast(torch.randn(1, 3, length))
    assert lengths == [10, 11, 10, 12, 13, 12]


def test_a_normalised_weight_is_folded():
    layer = nn.utils.parametrizations.weight_norm(nn.ConvTranspose2d(3, 8, 3, 2)).double()
    check(layer, images((2, 6, 10)))
    assert not left()


def test_shapes_that_a_model_refuses_run_in_pytorch():
    layer = nn.Conv2d(3, 8, 1).double()
    with pytest.warns(RuntimeWarning, match="leaves a part of a graph to PyTorch: .* kept and reduced dim"):
        check(lambda x: layer(x).view(2, 2, 4, 2, 3, 2, 5).sum((0, 1, 4, 6)).exp(), images((2, 6, 10)))
    assert any(name.startswith("a part of a graph") for name in left())


@torch.no_grad()
def test_options_that_are_at_fault_are_not_hidden():
    convjit.configure(backend="x68")
    with pytest.raises(convjit.InvalidError, match="x68"):
        compiled(nn.Conv2d(3, 8, 1))(torch.randn(1, 3, 4, 4))


@torch.no_grad()
def test_strict_math_reaches_the_model(monkeypatch):
    options = []
    monkeypatch.setattr(subgraph, "warn_if_interpreted", lambda _kernel, text: options.append(text))
    convjit.configure(math="strict")
    compiled(nn.Conv2d(3, 8, 1))(torch.randn(1, 3, 4, 4))
    assert ["math=strict" in text for text in options] == [True]


@torch.inference_mode()
def test_a_frozen_model_follows_a_small_state_that_has_no_version():
    layer, x = nn.Conv1d(3, 8, 1), torch.randn(1, 3, 5)
    layer.register_buffer("past", torch.zeros(1, 3, 2))

    def step(x):
        return layer(torch.cat([layer.past, x], -1))

    fast = compiled(step, options={"freeze": True})
    for _ in range(2):
        assert_close(fast(x), step(x))
        layer.past.copy_(x[..., -2:])


@torch.no_grad()
def test_a_product_that_is_scaled_by_zero_is_not_read():
    layer, x, matrix = nn.Conv1d(3, 8, 1), torch.randn(9, 3, 5), torch.full((5, 5), torch.nan)
    y = compiled(lambda x: torch.addmm(torch.ones(5), layer(x).flatten(0, 1), matrix, alpha=0))(x)
    assert (y == 1).all()
