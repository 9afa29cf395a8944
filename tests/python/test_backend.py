import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional

import convjit
import convjit.torch
from convjit.plan import Plan
from convjit.torch import backend, weights
from random_calls import expected_outcome, outcome, random_call
from support import assert_close, cases, compiled, compiled_problems

pytestmark = pytest.mark.usefixtures("fresh_graphs")


@pytest.fixture
def packings(monkeypatch):
    made, keep = [], weights.Packed.keep

    def counted(packed, packed_id, form):
        made.append(weakref.ref(form[0]))
        keep(packed, packed_id, form)

    monkeypatch.setattr(weights.Packed, "keep", counted)
    return made


@pytest.fixture
def layer_by_layer(monkeypatch):
    """As on a GPU."""
    monkeypatch.setattr(backend, "partition", lambda *_: None)


def norm(channels, kind=nn.BatchNorm2d, **settings):
    layer = kind(channels, **settings)
    for tensor in (*layer.parameters(), *layer.buffers()):
        if tensor.is_floating_point():
            nn.init.uniform_(tensor, 0.5, 1.5)
    return layer


class Block(nn.Module):
    def __init__(self, activation=torch.relu_):
        super().__init__()
        self.main = nn.Sequential(
            nn.Conv2d(8, 40, 3, padding=1), norm(40), nn.ReLU(True), nn.Conv2d(40, 8, 3, padding=1, bias=False), norm(8)
        )
        self.activation = activation

    def forward(self, x):
        y = self.main(x)
        y += x
        return self.activation(y)


def network():
    stem = nn.Conv2d(3, 8, 3), norm(8), nn.ReLU6(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, Block(), Block(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))


@torch.no_grad()
def check_inference(model, fast, *inputs):
    got, expected = (torch.utils._pytree.tree_leaves(run(*inputs)) for run in (fast, model))
    for ours, theirs in zip(got, expected, strict=True):
        assert_close(ours, theirs)
        assert ours.stride() == theirs.stride() or 1 in theirs.shape


def test_inference_is_one_model_whose_layers_are_fused():
    model, x = network().eval(), torch.randn(2, 3, 21, 18)
    with compiled_problems() as problems:
        check_inference(model, compiled(model, options={"freeze": True}), x)
    assert not convjit.torch.report().left
    assert sum(problem.startswith("model") for problem in problems) == 1
    assert sum("residual=1 act=relu w.constant=1" in problem for problem in problems) == 1  # which both blocks share


@pytest.mark.usefixtures("layer_by_layer")
def test_layers_by_themselves_fold_fuse_and_stay_channels_last(monkeypatch):
    problems, make = [], Plan.__init__
    monkeypatch.setattr(Plan, "__init__", lambda plan, *rest: make(plan, *rest) or problems.append(plan.kernel.problem))
    model = network().eval()
    check_inference(model, compiled(model, options={"freeze": True}), torch.randn(2, 3, 20, 18))
    assert set(convjit.torch.report().left) == {"view", "t", "addmm"}
    assert len(problems) == 7
    assert all("layout=nhwc" in problem for problem in problems)
    assert (
        sum("residual=1" in problem and "act=relu" in problem and "w.constant=1" in problem for problem in problems)
        == 2
    )


@pytest.mark.parametrize(
    "activation",
    [nn.ReLU6(), nn.LeakyReLU(0.2), nn.Sigmoid(), nn.Tanh(), nn.SiLU(True), nn.Hardswish(), nn.GELU()],
    ids=str,
)
def test_activations_are_fused(activation):
    model = Block(activation).eval()
    check_inference(model, compiled(model), 4 * torch.randn(2, 8, 7, 9))
    assert not convjit.torch.report().left


@pytest.mark.parametrize(
    "make",
    [
        lambda: Block(nn.GELU("tanh")),
        lambda: Block(nn.Hardtanh()),
        lambda: nn.Sequential(nn.ConvTranspose2d(8, 6, 3, 2, 1, 1, groups=2), norm(6, affine=False)),
        lambda: nn.Sequential(nn.Conv2d(8, 6, 3), norm(6, track_running_stats=False)),
        lambda: nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 6, 3)), norm(6)),
        lambda: nn.Sequential(
            nn.Conv2d(8, 6, 3, padding=1, padding_mode="reflect"), nn.PixelUnshuffle(1), nn.Upsample(scale_factor=2)
        ),
        lambda: nn.Sequential(
            nn.Flatten(2), nn.Conv1d(8, 6, 3), nn.GroupNorm(2, 6), nn.MaxPool1d(2), norm(6, nn.BatchNorm1d)
        ),
        lambda: nn.Sequential(
            nn.Conv2d(8, 6, 3), nn.GroupNorm(3, 6), nn.Conv2d(6, 6, 2, padding="same"), nn.InstanceNorm2d(6)
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_other_layers_in_inference_and_in_training(make):
    model, x = make().double().eval(), torch.randn(2, 8, 7, 9, dtype=torch.float64, requires_grad=True)
    fast = compiled(model)
    check_inference(model, fast, x)
    dy = torch.randn_like(model(x))
    assert_close(*(torch.autograd.grad(run(x), x, dy)[0] for run in (fast, model)), 1e-11)
    assert convjit.torch.report().taken


class Tangle(nn.Module):
    def __init__(self, tail):
        super().__init__()
        self.first, self.second, self.tail = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1), tail

    def forward(self, x):
        return self.tail(self.first(x), self.second)


def with_break(y, conv):
    y = conv(y)
    torch._dynamo.graph_break()
    return y.view(2, -1)


@pytest.mark.parametrize(
    "tail",
    [
        lambda y, conv: conv(y) + y,
        lambda y, conv: conv(y) + conv(y).relu(),
        lambda y, conv: (conv(y) + y, y),
        lambda y, conv: conv(conv(y) + y) + y,
        lambda y, conv: (lambda z: z + z)(conv(y)),
        lambda y, conv: torch.add(conv(y), y, alpha=2) + 1,
        lambda y, conv: conv(y) + y.mean((2, 3), keepdim=True),
        lambda y, conv: conv(y.sin()).view(2, -1) * 2,
        lambda y, conv: (y[:, 1:3], y.transpose(1, 2), conv(y).chunk(2, 1)[1]),
        lambda y, conv: y.relu().as_strided((4, 5), (7, 2), 3) + 1,
        lambda y, conv: conv(torch.cat([y[:, :3], y[:, 3:].exp()], 1)),
        lambda y, conv: functional.max_unpool2d(*functional.max_pool2d(y, 2, return_indices=True), 2),
        lambda y, conv: functional.max_pool2d(y, 2, return_indices=True)[1] + y[..., :3, :4],
        lambda y, conv: convjit.conv2d(y, conv.weight),
        with_break,
    ],
)
def test_tangled_graphs(tail):
    model, x = Tangle(tail), torch.randn(2, 8, 6, 8, requires_grad=True)
    fast = compiled(model)
    check_inference(model, fast, x)
    losses = (sum(y.square().sum() for y in torch.utils._pytree.tree_leaves(run(x))) for run in (fast, model))
    assert_close(*(torch.autograd.grad(loss, x)[0] for loss in losses))


@pytest.mark.parametrize("seed", cases(21, 280))
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_random_calls(seed):
    call = random_call(seed)
    fast = compiled(lambda *tensors, **keywords: getattr(functional, call.name)(*tensors, **keywords))
    for got, expected in zip(outcome(fast, call), expected_outcome(call), strict=True):
        assert_close(got, expected, 1e-12)


@pytest.mark.parametrize("form", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("tail", "transposes"),
    [
        (lambda y, conv: torch.cat([y, y.exp()], 1), 0),
        (lambda y, conv: functional.pad(y, (1, 1, 1, 1), "reflect"), 0),
        (lambda y, conv: (y.exp(), conv(y)), 1),
    ],
)
@pytest.mark.usefixtures("layer_by_layer")
def test_only_what_a_later_layer_reads_is_transposed(form, tail, transposes, monkeypatch):
    problems, make = [], Plan.__init__
    monkeypatch.setattr(Plan, "__init__", lambda plan, *rest: make(plan, *rest) or problems.append(plan.problem))
    convjit.configure()  # so that no plan is found in a cache
    model = Tangle(tail)
    check_inference(model, compiled(model), torch.randn(2, 8, 60, 50).contiguous(memory_format=form))
    assert sum("reorder" in problem for problem in problems) == (transposes if form == torch.contiguous_format else 0)


def test_shapes_and_layouts_may_change():
    model = network().eval()
    fast = compiled(model)
    for shape in [(2, 3, 20, 18), (3, 3, 20, 18), (4, 3, 17, 25), (2, 3, 30, 11)]:
        check_inference(model, fast, torch.randn(shape))
    check_inference(model, fast, torch.randn(2, 3, 9, 9).to(memory_format=torch.channels_last))
    assert "add.Tensor" not in convjit.torch.report().left


def replace_weight(model):
    model.main[3].weight = nn.Parameter(torch.randn(8, 40, 3, 3))


def replace_data(model):
    model.main[3].weight.data = torch.randn(8, 40, 3, 3)


def rewrap_and_write(model):
    model.old = [model.main[3].weight]
    model.main[3].weight = nn.Parameter(model.old[0].data)
    model.main[3].weight[3, 7, 1].add_(5)


def take_fused_step(model):
    weight = model.main[3].weight
    weight.grad = torch.zeros_like(weight)
    weight.grad[3, 7, 1] = 5
    torch.optim.SGD([weight], lr=1, fused=True).step()


def write_one_weight_through_numpy(model):
    model.main[3].weight.detach().numpy()[5, 23, 2, 1] = 5


COUNTED = [
    (lambda model: None, 0),
    (lambda model: model.main[3].weight[3, 7, 1].add_(5), 1),
    (lambda model: model.load_state_dict(Block().state_dict()), 2),
    (replace_weight, 1),
    (replace_data, 1),
    (lambda model: setattr(model.main[3].weight, "data", model.main[3].weight.data.transpose(2, 3)), 1),
    (rewrap_and_write, 1),
    (take_fused_step, 1),
    (lambda model: convjit.torch.forget_filters(), 2),
]
UNCOUNTED = [
    (lambda model: model.main[3].weight.data[4, 9, 1, 1].mul_(-7), 1),
    (write_one_weight_through_numpy, 1),
    (lambda model: model.main[0].bias.data[5].add_(1), 1),
    (lambda model: model.main[1].running_var.numpy().fill(2), 1),
    (lambda model: (model.train()(torch.randn(2, 8, 4, 4)), model.eval()), 2),
]


@pytest.mark.parametrize(
    ("freeze", "is_model", "change", "layers"),
    [(False, True, *case) for case in COUNTED + UNCOUNTED]
    + [(True, is_model, *case) for is_model in (True, False) for case in COUNTED],
)
def test_filters_are_packed_again_only_when_they_change(freeze, is_model, change, layers, packings, request):
    if not is_model:
        request.getfixturevalue("layer_by_layer")
    model, x = Block().eval(), torch.randn(2, 8, 7, 9)
    fast = compiled(model, options={"freeze": freeze})
    check_inference(model, fast, x)
    with torch.no_grad():
        change(model)
    for _ in range(2):
        check_inference(model, fast, x)
    assert len(packings) == (1 + min(layers, 1) if is_model else 2 + layers)


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_a_tensor_that_changes_on_every_call_stops_being_a_weight(freeze, packings):
    block, x = Block().eval(), torch.randn(2, 8, 7, 9)

    def track(x, pattern):
        return functional.conv2d(block(x), pattern)

    fast = compiled(track, options={"freeze": freeze})
    for _ in range(12):
        check_inference(track, fast, x, torch.randn(1, 8, 3, 3))
    assert len(packings) == 5


@torch.no_grad()
def test_frozen_weights_are_not_read_until_they_are_forgotten():
    model, x = Block().eval(), torch.randn(2, 8, 7, 9)
    fast = compiled(model, options={"freeze": True})
    before = fast(x)
    write_one_weight_through_numpy(model)
    assert torch.equal(fast(x), before)
    convjit.torch.forget_filters()
    check_inference(model, fast, x)


@pytest.mark.parametrize("threads", [1, 2])
@torch.inference_mode()
def test_a_change_is_seen_anywhere_in_a_large_filter(threads):
    convjit.configure(threads=threads)
    fast = compiled(lambda x, w: functional.conv2d(x, w))
    x, w = torch.randn(1, 160, 3, 3), torch.randn(200, 160, 3, 3)
    fast(x, w)
    for place in (0, 32767, 32768, 151_001, w.numel() - 1):
        w.view(-1)[place] += 50
        assert_close(fast(x, w), functional.conv2d(x, w), 1e-5)
    pieces = w.view(-1)[: 2 * 32768].view(2, -1)
    pieces.copy_(pieces.flip(0))
    assert_close(fast(x, w), functional.conv2d(x, w), 1e-5)


@pytest.mark.usefixtures("layer_by_layer")
def test_layers_by_themselves_keep_only_frozen_filters(packings):
    model = Block().eval()
    check_inference(model, compiled(model), torch.randn(2, 8, 7, 9))
    assert not packings


@torch.no_grad()
def test_many_lengths_share_a_few_packed_forms(packings):
    layer = nn.Conv1d(256, 256, 3, stride=2).eval()
    fast = compiled(layer, dynamic=True)
    for length in range(700, 8, -23):
        check_inference(layer, fast, torch.randn(1, 256, length))
    assert len(packings) <= 4


@torch.no_grad()
def test_the_graphs_of_one_module_share_its_packed_weights(packings):
    layer = nn.Conv1d(128, 128, 3).eval()
    fast = compiled(layer, dynamic=False)
    for length in (100, 30, 41, 77, 200, 350):
        check_inference(layer, fast, torch.randn(1, 128, length))
    assert len(packings) == 1


class Residual(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.enter, self.layer, self.leave = nn.Conv1d(3, 16, 1), layer, nn.Conv1d(16, 16, 3, padding=1)

    def forward(self, x):
        x = self.layer(self.enter(x))
        return self.enter(self.leave(x).add(x).relu()[:, :3]), self.leave(self.leave(x) + x)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv1d(16, 16, 7, dilation=5, padding=15),
        nn.Conv1d(16, 16, 4, stride=3, padding=1, groups=4),
        nn.Conv1d(16, 16, 2, stride=5, padding=40),
        nn.ConvTranspose1d(16, 16, 8, 4, 2),
        nn.ConvTranspose1d(16, 16, 2, 5, 1, output_padding=4, groups=2),
        nn.ConvTranspose1d(16, 16, 3, 2, 0, output_padding=3, dilation=4),
    ],
)
@torch.no_grad()
def test_a_varying_length_gives_eagers_result(layer):
    model = Residual(layer).eval()
    fast = compiled(model, dynamic=True)
    for length in (100, 9, 24, 25, 131, 132, 577):
        x = torch.randn(2, 3, length)
        for got, expected in zip(fast(x), model(x), strict=True):
            assert_close(got, expected, 1e-5)
            assert got.stride() == expected.stride()


@torch.no_grad()
def test_a_new_length_compiles_no_layer_and_packs_nothing(packings):
    model = nn.Sequential(nn.Conv1d(8, 32, 5, padding=2), nn.ReLU(), nn.ConvTranspose1d(32, 1, 8, 4, 2)).eval()
    fast = compiled(model, dynamic=True)
    for length in (450, 451):
        check_inference(model, fast, torch.randn(1, 8, length))
    packings.clear()
    with compiled_problems() as problems:
        for length in range(390, 630, 13):
            check_inference(model, fast, torch.randn(1, 8, length))
    assert problems
    assert not [problem for problem in problems if problem.startswith("conv")]
    assert not packings


@torch.no_grad()
def test_a_causal_layer_of_varying_length_ignores_later_inputs():
    layer = nn.Conv1d(32, 32, 3).eval()
    fast, x = compiled(lambda x: layer(functional.pad(x, (2, 0))), dynamic=True), torch.randn(1, 32, 500)
    fast(torch.randn(1, 32, 400))
    first = fast(x)
    for now in (301, 250, 199):
        x[..., now:] += 3
        assert torch.equal(fast(x)[..., :now], first[..., :now])


def test_models_that_share_a_graph_keep_their_own_filters_until_they_go(packings):
    first, x = Block().eval(), torch.randn(2, 8, 7, 9)
    with torch.inference_mode():
        second = Block().eval()
    for model in (first, second, first, second):
        check_inference(model, compiled(model), x)
    assert len(packings) == 2
    del model, second
    torch.compiler.reset()
    gc.collect()
    assert [packed() is not None for packed in packings] == [True, False]


def test_training_keeps_step_with_pytorch():
    model = network().double()
    twin = copy.deepcopy(model)
    runs = [(run, torch.optim.SGD(run.parameters(), 0.1, 0.9)) for run in (compiled(model), twin)]
    for batch in (4, 4, 3, 2):
        x, labels = torch.randn(batch, 3, 20, 18, dtype=torch.float64), torch.randint(5, (batch,))
        for run, optimizer in runs:
            optimizer.zero_grad()
            functional.cross_entropy(run.train()(x), labels).backward()
            optimizer.step()
        check_inference(twin.eval(), runs[0][0].eval(), x)
    assert_close(*(torch.cat([t.flatten() for t in each.state_dict().values()]) for each in (model, twin)), 1e-11)
    assert not [name for name in convjit.torch.report().left if "conv" in name or "pool" in name]


@pytest.mark.parametrize("tracks", [True, False])
def test_batch_statistics_lose_no_accuracy_channels_last(tracks):
    model = nn.Sequential(nn.AvgPool2d(1), norm(8, track_running_stats=tracks), nn.Tanh(), nn.AvgPool2d(1))
    twin, x = copy.deepcopy(model).double(), (torch.randn(8, 8, 200, 200) + 5).requires_grad_()
    got, expected = compiled(model)(x), twin(x.double())
    assert_close(got, expected, 2e-6)
    assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (got, expected)), 1e-3)
    for ours, theirs in zip(model.buffers(), twin.buffers(), strict=True):
        assert_close(ours, theirs, 1e-6)


def test_what_convjit_cannot_run_is_left_and_listed():
    def model(x, w):
        return nn.functional.conv2d(x, w).cumsum(1)

    x, w = torch.randint(9, (1, 3, 8, 8), dtype=torch.int32), torch.randint(9, (4, 3, 3, 3), dtype=torch.int32)
    assert torch.equal(compiled(model)(x, w), model(x, w))
    assert convjit.torch.report().left == {"convolution (int32 on cpu)": 1, "cumsum": 1}
    assert "    1  cumsum" in str(convjit.torch.report())


def test_the_report_says_where_the_time_went():
    layer, x = nn.Conv2d(3, 4, 3), torch.randn(1, 3, 8, 8)
    fast = compiled(lambda x: layer(x).cumsum(1))
    with torch.no_grad():
        fast(x)
        assert all(seconds > 0 for seconds in convjit.torch.report(reset=True).seconds.values())
        fast(x)
    assert [name for name, seconds in convjit.torch.report().seconds.items() if seconds == 0] == ["compiling"]
