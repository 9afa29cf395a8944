import copy
import subprocess

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from support import ROOT, assert_close, python

NAME = "resnet18.a1_in1k"


@pytest.fixture
def model():
    torch.manual_seed(0)
    torch.compiler.reset()
    return timm.create_model(NAME, pretrained=True)


@torch.inference_mode()
def test_the_logits_are_eagers(model):
    x = torch.randn(1, 3, 224, 224)
    got, expected = torch.compile(model.eval(), backend="convjit")(x), model(x)
    assert_close(got, expected, 1e-4)
    assert torch.equal(got.topk(5).indices, expected.topk(5).indices)


def test_the_gradients_are_eagers(model):
    # In float32, rounding turns a few ReLUs on or off, which would hide a small fault.
    x, labels = torch.randn(4, 3, 64, 64, dtype=torch.float64), torch.arange(4)
    twin = copy.deepcopy(model.double().train())
    for run in (torch.compile(model, backend="convjit"), twin):
        torch.nn.functional.cross_entropy(run(x), labels).backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, 1e-9)


def test_the_example_names_what_eager_sees(model):
    image = Image.fromarray((np.indices((240, 320)).sum(0) // 12 % 2 * 255).astype(np.uint8)).convert("RGB")
    image.save("stripes.png")
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    best = int(model.eval()(prepare(image)[None]).argmax())
    ended = python(ROOT / "examples/classify.py", "stripes.png", "--model", NAME)
    assert ended.returncode == 0, ended.stderr
    assert timm.data.ImageNetInfo().index_to_description(best) in ended.stdout.splitlines()[0]


def test_the_exported_model_sees_the_same_from_c(model):
    ended = python(ROOT / "examples/pretrained.py", NAME, "--save", "net.onnx")
    assert ended.returncode == 0, ended.stderr
    assert float(ended.stdout.split()[4]) < 1e-5
    pixels = (np.indices((224, 224, 3)).sum(0) // 12 % 2 * [255, 128, 30]).astype(np.uint8)
    Image.fromarray(pixels).save("stripes.ppm")
    x = (pixels / 255 - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
    best = model.eval()(torch.tensor(x).float().permute(2, 0, 1)[None])[0].topk(5).indices.tolist()
    flags = [f"-I{ROOT}/runtime/include", f"-L{ROOT}/build", f"-Wl,-rpath,{ROOT}/build", "-lconvjit"]
    subprocess.run(["cc", ROOT / "examples/classify.c", *flags], check=True)
    lines = subprocess.run(["./a.out", "net.onnx", "stripes.ppm"], capture_output=True, text=True, check=True).stdout
    assert [int(line.split()[1].rstrip(":")) for line in lines.splitlines()] == best
