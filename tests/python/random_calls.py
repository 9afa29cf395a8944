"""Calls that PyTorch's functions and ours both take."""

import random
from typing import NamedTuple

import torch

KINDS = ("conv", "conv_transpose", "max_pool", "avg_pool", "lp_pool", "adaptive_max_pool", "adaptive_avg_pool")


class Call(NamedTuple):
    name: str
    tensors: list
    keywords: dict


def _arranged(tensor, choose):
    how = choose.choice(["dense", "channels_last", "gaps", "shuffled"])
    if how == "gaps":
        return torch.stack([tensor, tensor], -1)[..., 1]
    order = list(range(tensor.ndim))
    if how == "channels_last":
        order = order[:1] + order[2:] + order[1:2]
    if how == "shuffled":
        choose.shuffle(order)
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)


def _convolution(kind, each, channels, choose):
    groups = choose.choice([g for g in (1, 1, 2, channels) if channels % g == 0])
    filters = groups * choose.randint(1, 9)
    keywords = {"stride": each(1, 3), "padding": each(0, 2), "dilation": each(1, 2), "groups": groups}
    if kind == "conv_transpose":
        keywords["output_padding"] = [choose.randrange(stride) for stride in keywords["stride"]]
    elif choose.random() < 0.3:
        keywords |= {"stride": 1, "padding": choose.choice(["same", "valid"])}
    weight = [filters, channels // groups] if kind == "conv" else [channels, filters // groups]
    return [weight + each(1, 3), [filters]][: choose.randint(1, 2)], keywords


def _pooling(kind, axes, each, choose):
    keywords = {"return_indices": choose.random() < 0.5} if "max" in kind else {}
    if "adaptive" in kind:
        sizes = each(1, 8)
        return keywords | {"output_size": sizes if axes == 1 or choose.random() < 0.7 else [None, *sizes[1:]]}
    keywords |= {"kernel_size": each(2, 3), "stride": choose.choice([None, each(1, 3)])}
    if kind == "lp_pool":
        return keywords | {"norm_type": choose.choice([2, 4.0])} | ({"kernel_size": 3} if axes == 1 else {})
    keywords |= {"padding": each(0, 1), "ceil_mode": choose.random() < 0.5}
    if kind == "max_pool":
        return keywords | {"dilation": each(1, 2)}
    divisor = {"divisor_override": choose.choice([None, None, 3])} if axes > 1 else {}
    return keywords | divisor | {"count_include_pad": choose.random() < 0.5}


def random_call(seed, dtype=torch.float64):
    choose = random.Random(seed)
    kind, axes, channels = KINDS[seed % len(KINDS)], choose.randint(1, 3), choose.choice([1, 3, 4, 18])

    def each(least, most):
        return [choose.randint(least, most) for _ in range(axes)]

    shapes, keywords = (
        _convolution(kind, each, channels, choose) if "conv" in kind else ([], _pooling(kind, axes, each, choose))
    )
    x = [*choose.choice([[], [1], [2], [3]]), channels, *each(6, 11)]
    generator = torch.Generator().manual_seed(seed)
    tensors = [_arranged(torch.randn(shape, generator=generator, dtype=dtype), choose) for shape in (x, *shapes)]
    return Call(f"{kind}{axes}d", tensors, keywords)


def outcome(function, call):
    """Its outputs, then the gradients of its tensors."""
    tensors = [tensor.detach().requires_grad_() for tensor in call.tensors]
    outputs = function(*tensors, **call.keywords)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    dy = torch.randn(outputs[0].shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return [*outputs, *torch.autograd.grad(outputs[0], tensors, dy.to(outputs[0]))]


def expected_outcome(call):
    dense = call._replace(tensors=[tensor.cpu().double().contiguous() for tensor in call.tensors])
    return outcome(getattr(torch.nn.functional, call.name), dense)
