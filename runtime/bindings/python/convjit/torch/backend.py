"""What `torch.compile(model, backend="convjit")` calls, by way of the package's entry point."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis, SkipFrame
from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule

from ..errors import InvalidError
from . import ledger
from .decompositions import keeping_native_operators
from .partition import partition
from .rewrite import rewrite
from .weights import Weights


def _boxed(module: GraphModule) -> Callable[..., Any]:
    """It empties the list of its inputs, so that each saved tensor is freed after its last use."""
    module.graph.set_codegen(torch.fx.graph._BoxedCodeGen())
    module.recompile()
    run = ledger.timed(ledger.WHOLE, module.forward)
    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _for_inference(module: GraphModule, weights: Weights) -> Callable[..., Any]:
    traced: Any = torch._guards.TracingContext.get().fw_metadata
    partition(module.graph, weights, traced.static_input_indices)
    return _boxed(rewrite(module, weights=weights, visible=None))


def _weights_in_inference(options: Mapping[str, object]) -> Weights:
    if unknown := options.keys() - {"freeze"}:
        raise InvalidError(f"the back end has no option {min(unknown)!r}, only 'freeze'; see also convjit.configure")
    freeze = options.get("freeze", False)
    if freeze not in (False, True):
        raise InvalidError(f"the option freeze={freeze!r} is neither True nor False")
    return Weights.FROZEN if freeze else Weights.WATCHED


def compile_graph(
    graph: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, object] | None = None
) -> Callable[..., Any]:
    """A mode only says how hard Inductor should try, so any will do."""
    weights = _weights_in_inference(options or {})
    visible = 0  # the forward graph's other outputs are saved for the backward graph

    def split(joint: GraphModule, joint_inputs: Any, *, num_fwd_outputs: int, **rest: Any) -> Any:
        nonlocal visible
        visible = num_fwd_outputs
        return default_partition(joint, joint_inputs, num_fwd_outputs=num_fwd_outputs, **rest)

    compile_traced = aot_autograd(
        partition_fn=split,
        inference_compiler=lambda module, _: _for_inference(module, weights),
        fw_compiler=lambda module, _: _boxed(rewrite(module, visible=visible)),
        bw_compiler=lambda module, _: _boxed(rewrite(module, visible=0, is_backward=True)),
        keep_inference_input_mutations=True,
    )
    try:
        with keeping_native_operators():
            return compile_traced(graph, inputs)
    except (RestartAnalysis, SkipFrame):  # with which PyTorch steers its own tracing
        raise
    except Exception as error:  # eager mode runs more than can be traced
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        ledger.running.left[f"a whole graph ({cause})"] += 1
        warnings.warn(f"convjit leaves a whole graph to PyTorch, since tracing it gave {cause}", RuntimeWarning, 2)
        return graph.forward
