"""Batch statistics that are as accurate channels-last as PyTorch's are otherwise.

On a CPU, PyTorch adds all the pixels of a channels-last batch to one float32 sum for each channel. The error of
that sum would move the gradients of a deep network by some percent.
"""

import torch
from torch.fx import Node

from .aten import arguments_of, example, hinted_spec, name_of_node

MaybeTensor = torch.Tensor | None


def _normalize(
    x: torch.Tensor,
    scale: MaybeTensor,
    shift: MaybeTensor,
    old_mean: MaybeTensor,
    old_variance: MaybeTensor,
    momentum: float,
    eps: float,
) -> tuple[MaybeTensor, ...]:
    by_pixel = x.movedim(1, -1)
    if x.is_contiguous() or not by_pixel.is_contiguous():
        new_mean, new_variance = (None if old is None else old.clone() for old in (old_mean, old_variance))
        normalized = torch.native_batch_norm(x, scale, shift, new_mean, new_variance, True, momentum, eps)
        return *normalized, new_mean, new_variance
    # Each column has sums of its own.
    columns = torch.batch_norm_update_stats(by_pixel.flatten(-2).flatten(0, -2), None, None, 0)
    means, variances = (each.view(-1, x.shape[1]).double() for each in columns)
    exact = means.mean(0)
    mean, variance = exact.float(), (variances + (means - exact).square()).mean(0).float()
    y = torch.native_batch_norm(x, scale, shift, mean, variance, False, 0, eps)[0]
    results = y, mean, torch.rsqrt(variance + eps)
    if old_mean is None or old_variance is None:
        return results
    count = x.numel() // x.shape[1]
    return *results, old_mean.lerp(mean, momentum), old_variance.lerp(variance * (count / (count - 1)), momentum)


def mend(node: Node) -> None:
    if name_of_node(node) not in ("_native_batch_norm_legit_functional", "_native_batch_norm_legit.no_stats"):
        return
    given = arguments_of(node)
    y = example(node)[0]
    # A model that is channels-last in eager mode keeps the sums, and the speed, that it has there.
    if given["training"] and y.is_cpu and y.dtype == torch.float32 and not hinted_spec(y).is_channels_last():
        keys = ("input", "weight", "bias", "running_mean", "running_var", "momentum", "eps")
        node.target, node.args, node.kwargs = _normalize, tuple(map(given.get, keys)), {}
