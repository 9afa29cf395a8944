"""What `torch.compile(model, backend="convjit")` calls, by way of the package's entry point."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule

from ..errors import InvalidError
from .rewrite import rewrite


def _boxed(module: GraphModule) -> Callable[..., Any]:
    """It empties the list of its inputs, so that each saved tensor is freed after its last use."""
    module.graph.set_codegen(torch.fx.graph._BoxedCodeGen())
    module.recompile()

    def run(inputs: list[Any]) -> Any:
        return module.forward(inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def compile_graph(graph: GraphModule, inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    if settings:
        raise InvalidError(f"the back end takes no {' or '.join(settings)}; see convjit.configure")
    visible = 0  # the forward graph's other outputs are saved for the backward graph

    def partition(joint: GraphModule, joint_inputs: Any, *, num_fwd_outputs: int, **rest: Any) -> Any:
        nonlocal visible
        visible = num_fwd_outputs
        return default_partition(joint, joint_inputs, num_fwd_outputs=num_fwd_outputs, **rest)

    return aot_autograd(
        partition_fn=partition,
        inference_compiler=lambda module, _: _boxed(rewrite(module, is_inference=True, visible=None)),
        fw_compiler=lambda module, _: _boxed(rewrite(module, visible=visible)),
        bw_compiler=lambda module, _: _boxed(rewrite(module, visible=0, is_backward=True)),
    )(graph, inputs)
