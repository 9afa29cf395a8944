"""Exports a pretrained model of timm's to ONNX, runs the file in convjit, and times it beside ONNX Runtime."""

import argparse
import functools
import statistics
import tempfile
import timeit
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from timm.data.config import resolve_model_data_config

import convjit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name", nargs="?", default="resnet18.a1_in1k")
parser.add_argument("--threads", type=int, default=1)
parser.add_argument("--save", type=Path, help="keep the ONNX file here")
arguments = parser.parse_args()

network = timm.create_model(arguments.name, pretrained=True).eval()
shape = (1, *resolve_model_data_config(network)["input_size"])
x = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = arguments.threads
with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    path = arguments.save or Path(folder, "model.onnx")
    torch.onnx.export(network, (torch.from_numpy(x),), path, input_names=["x"], dynamo=False)
    model, session = convjit.Model(path, threads=arguments.threads), onnxruntime.InferenceSession(path, options)

got, expected = model(x), session.run(None, {"x": x})[0]
error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
print(f"{arguments.name}: the logits are {error:.0e} from ONNX Runtime's")
for label, run in (
    ("convjit", functools.partial(model, x)),
    ("ONNX Runtime", functools.partial(session.run, None, {"x": x})),
):
    print(f"{label:13}{1e3 * statistics.median(timeit.repeat(run, number=1, repeat=30)):7.1f} ms")
