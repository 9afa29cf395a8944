"""Times whole models beside PyTorch and ONNX Runtime, and what a call from Python adds. All is on one thread."""

import argparse
import copy
import functools
import io
import statistics
import tempfile
import timeit
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
from onnxruntime import quantization

import convjit
from convjit import _core

Run = Callable[[], Any]

# Whether each is pretrained. Random weights take as long.
MODELS = {"resnet18.a1_in1k": True, "resnet50.a1_in1k": True, "mobilenetv2_100": False}
QUANTIZED = [*MODELS, "efficientnet_b0"]


def medians(runs: Mapping[str, Run], turns: int, repeats: int, calls: int = 1) -> dict[str, float]:
    """In turns, so that all meet the same noise. The first run of a turn only refills the caches."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(turns):
        for name, run in runs.items():
            seconds[name] += timeit.repeat(run, number=calls, repeat=1 + repeats)[1:]
    return {name: statistics.median(times) / calls for name, times in seconds.items()}


def print_race(seconds: Mapping[str, float]) -> None:
    for name, time in seconds.items():
        print(f"  {name:26}{1e3 * time:9.2f} ms{time / seconds['convjit']:7.2f}x")


def distance(got: torch.Tensor, expected: torch.Tensor) -> float:
    return float((got.double() - expected).norm() / expected.norm())


def create(name: str) -> torch.nn.Module:
    model: torch.nn.Module = timm.create_model(name, pretrained=MODELS.get(name, False))
    if not MODELS.get(name):  # or the activations would fade to nothing
        torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], model)
    return model


def channels_last(model: Any) -> Any:
    return copy.deepcopy(model).to(memory_format=torch.channels_last)


def exported(model: torch.nn.Module, x: torch.Tensor) -> bytes:
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    return bytes(file.getvalue())


def in_onnx_runtime(file: bytes, x: torch.Tensor) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return functools.partial(onnxruntime.InferenceSession(file, options).run, None, {"x": x.numpy()})


@torch.no_grad()
def infer(name: str) -> None:
    torch.compiler.reset()
    model, x = create(name).eval(), torch.randn(1, 3, 224, 224)
    file = exported(model, x)
    runs: dict[str, Run] = {
        "convjit": functools.partial(torch.compile(model, backend="convjit"), x),
        "eager": functools.partial(model, x),
        "convjit, frozen": functools.partial(torch.compile(model, backend="convjit", options={"freeze": True}), x),
        "eager, channels-last": functools.partial(channels_last(model), channels_last(x)),
        "Inductor, frozen": functools.partial(torch.compile(copy.deepcopy(model)), x),
        "ONNX Runtime": in_onnx_runtime(file, x),
        "convjit.Model": functools.partial(convjit.Model(file, threads=1), x.numpy()),
    }
    with torch._inductor.config.patch(freezing=True):
        got, expected, *_ = (run() for run in runs.values())
        agree = torch.equal(got.topk(5).indices, expected.topk(5).indices)
        print(f"{name}: the logits are {distance(got, expected):.1e} from eager's; the same top five: {agree}")
        print_race(medians(runs, turns=12, repeats=4))


def quantized(file: bytes, x: torch.Tensor) -> bytes:
    samples = SimpleNamespace(get_next=[None, {"x": x.numpy()}].pop)
    with tempfile.TemporaryDirectory() as folder:
        real, narrow = Path(folder, "real.onnx"), Path(folder, "narrow.onnx")
        real.write_bytes(file)
        quantization.quantize_static(
            real, narrow, samples, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
        return narrow.read_bytes()


@torch.no_grad()
def infer_in_8_bits() -> None:
    for name in QUANTIZED:
        x = torch.randn(1, 3, 224, 224)
        real = exported(create(name).eval(), x)
        file = quantized(real, x)
        runs: dict[str, Run] = {
            "convjit": functools.partial(convjit.Model(file, threads=1), x.numpy()),
            "ONNX Runtime": in_onnx_runtime(file, x),
            "convjit, f32": functools.partial(convjit.Model(real, threads=1), x.numpy()),
        }
        ours, theirs, exact = (torch.from_numpy(np.ravel(run())) for run in runs.values())
        print(f"{name} in 8 bits: {distance(ours, exact):.1e} from f32, and ONNX Runtime {distance(theirs, exact):.1e}")
        print_race(medians(runs, turns=12, repeats=4))


def train(name: str) -> None:
    torch.compiler.reset()
    model, x, labels = create(name).train(), torch.randn(16, 3, 224, 224), torch.arange(16)

    def stepper(network: Any, images: torch.Tensor) -> Run:
        optimizer = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9)

        def step() -> list[torch.Tensor]:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images), labels).backward()
            optimizer.step()
            return [parameter.grad for parameter in network.parameters()]

        return step

    runs = {
        "convjit": stepper(torch.compile(copy.deepcopy(model), backend="convjit"), x),
        "eager": stepper(copy.deepcopy(model), x),
        "eager, channels-last": stepper(channels_last(model), channels_last(x)),
    }

    def gradients(step: Run) -> torch.Tensor:
        return torch.cat([gradient.flatten() for gradient in step()])

    wide = gradients(stepper(torch.compile(copy.deepcopy(model).double(), backend="convjit"), x.double()))
    ours, eager, exact = map(gradients, (runs["convjit"], runs["eager"], stepper(model.double(), x.double())))
    print(f"{name}, a training step at batch 16: the gradients are {distance(ours, eager):.1e} from eager's")
    print(f"  from float64's: convjit's {distance(ours, exact):.1e}, eager's {distance(eager, exact):.1e}")
    print(f"  in float64, where no rounding flips a ReLU: {distance(wide, exact):.1e} from eager's")
    print_race(medians(runs, turns=5, repeats=2))


def call() -> None:
    x, w, bias, y = (np.ones(shape, np.float32) for shape in [(1, 8, 3, 3), (8, 8, 1, 1), 8, (1, 8, 3, 3)])
    tx, tw, tbias = map(torch.from_numpy, (x, w, bias))
    kernel = _core.Kernel("conv input=1x8x3x3 filters=8 kernel=1 bias=1", "threads=1")
    addresses = [array.ctypes.data for array in (x, w, bias, y)]
    runs: dict[str, Run] = {
        "the kernel alone": lambda: kernel.run(addresses, None),
        "convjit.conv2d, NumPy": lambda: convjit.conv2d(x, w, bias),
        "convjit.conv2d, PyTorch": lambda: convjit.conv2d(tx, tw, tbias),
        "PyTorch's conv2d": lambda: torch.nn.functional.conv2d(tx, tw, tbias),
    }
    print("a cached call on a tiny problem, with its result's allocation:")
    for name, seconds in medians(runs, turns=20, repeats=3, calls=1000).items():
        print(f"  {name:26}{1e6 * seconds:9.2f} us")


def main() -> None:
    parts = {name.partition(".")[0]: functools.partial(infer, name) for name in MODELS}
    parts |= {"training": functools.partial(train, "resnet18.a1_in1k"), "call": functools.partial(call)}
    parts["quantized"] = functools.partial(infer_in_8_bits)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    torch.manual_seed(0)
    torch.set_num_threads(1)
    convjit.configure(threads=1)
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
