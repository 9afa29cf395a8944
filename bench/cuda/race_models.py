"""Times whole networks at batch 1 beside PyTorch with cuDNN's own search, both as CUDA graphs. It prints JSON lines."""

import argparse
import copy
import json
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Run = Callable[[], Any]


def unit(a: int, b: int, kernel: int = 1, stride: int = 1, groups: int = 1, act: Any = nn.Identity) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(a, b, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(b), act()
    )


class Sum(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> Any:
        return self.body(x) + self.shortcut(x)


def classifier(layers: list[nn.Module], channels: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


# They are written out, since a machine with a GPU may have nothing but PyTorch.
def resnet50() -> nn.Module:
    layers, a = [unit(3, 64, 7, 2, act=nn.ReLU), nn.MaxPool2d(3, 2, 1)], 64
    for width, count, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for stride in [first_stride] + [1] * (count - 1):
            b = 4 * width
            body = nn.Sequential(
                unit(a, width, act=nn.ReLU), unit(width, width, 3, stride, act=nn.ReLU), unit(width, b)
            )
            layers += [Sum(body, nn.Identity() if a == b else unit(a, b, 1, stride)), nn.ReLU()]
            a = b
    return classifier(layers, a)


def mobilenet_v2() -> nn.Module:
    layers, a = [unit(3, 32, 3, 2, act=nn.ReLU6), unit(32, 32, 3, 1, 32, nn.ReLU6), unit(32, 16)], 16
    for b, count, first_stride in ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)):
        for stride in [first_stride] + [1] * (count - 1):
            wide = 6 * a
            body = nn.Sequential(
                unit(a, wide, act=nn.ReLU6), unit(wide, wide, 3, stride, wide, nn.ReLU6), unit(wide, b)
            )
            layers.append(Sum(body, nn.Identity()) if a == b else body)
            a = b
    return classifier([*layers, unit(a, 1280, act=nn.ReLU6)], 1280)


def captured(model: Any, x: torch.Tensor) -> tuple[Run, torch.Tensor]:
    y = [model(x) for _ in range(3)][-1]
    if not x.is_cuda:
        return lambda: model(x), y
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x)
    return graph.replay, y


def seconds_of(run: Run, y: torch.Tensor, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    y.cpu()  # which waits
    return (time.perf_counter() - start) / repeats


@torch.no_grad()
def race(make: Callable[[], nn.Module], device: str, precision: str) -> dict[str, object]:
    torch.compiler.reset()
    backend: Any = torch.backends.cudnn
    backend.benchmark, backend.conv.fp32_precision = True, precision
    model: Any = make().to(device)
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224, device=device)], model)
    x: Any = torch.randn(1, 3, 224, 224, device=device)
    last = copy.deepcopy(model.eval()).to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    ways = {
        "convjit": captured(torch.compile(model, backend="convjit", options={"freeze": True}), x),
        "PyTorch": captured(model, x),
        "PyTorch, channels-last": captured(*last),
    }
    turns = [{name: seconds_of(*way, 100 if x.is_cuda else 1) for name, way in ways.items()} for _ in range(5)]
    seconds = {name: min(turn[name] for turn in turns) for name in ways}
    exact = copy.deepcopy(model).double()(x.double())
    return {
        "device": torch.cuda.get_device_name() if x.is_cuda else "cpu",
        "model": make.__name__,
        "precision": precision,
        "seconds": seconds,
        "speedup": min(seconds["PyTorch"], seconds["PyTorch, channels-last"]) / seconds["convjit"],
        "errors": {name: float((y - exact).norm() / exact.norm()) for name, (_, y) in ways.items()},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu only rehearses it")
    chosen = parser.parse_args().device
    for network in (resnet50, mobilenet_v2):
        for mode in ("ieee", "tf32") if chosen == "cuda" else ("ieee",):
            print(json.dumps(race(network, chosen, mode)), flush=True)
