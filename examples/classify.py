"""Classifies an image with a pretrained network, and times convjit beside PyTorch. It needs timm."""

import argparse
import statistics
import timeit

import timm
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo
from timm.data.transforms_factory import create_transform


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", help="a picture in any common format")
    parser.add_argument("--model", default="resnet50.a1_in1k", help="an ImageNet model of timm, from Hugging Face")
    given = parser.parse_args()
    try:
        image = Image.open(given.image).convert("RGB")
    except OSError as error:
        parser.error(str(error))

    model = timm.create_model(given.model, pretrained=True).eval()
    fast = torch.compile(model, backend="convjit")  # the one line

    x = create_transform(**resolve_model_data_config(model))(image)[None]
    with torch.inference_mode():
        shares, classes = fast(x)[0].softmax(0).topk(5)
        for share, number in zip(shares.tolist(), classes.tolist(), strict=True):
            print(f"{share:6.1%}  {ImageNetInfo().index_to_description(number)}")
        print(f"\nmedian of 20 runs, with {torch.get_num_threads()} threads:")
        for name, run in (("PyTorch", model), ("convjit", fast)):
            seconds = timeit.repeat("run(x)", globals={"run": run, "x": x}, number=1, repeat=20)
            print(f"{name:8}{1e3 * statistics.median(seconds):7.1f} ms")


if __name__ == "__main__":
    main()
