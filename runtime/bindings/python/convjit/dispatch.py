"""Sends a call to the framework of its arrays. PyTorch's part is imported only when one of its tensors arrives."""

import functools
import sys
from typing import Any

import numpy as np

from . import settings
from .forward import Arrays, Route, run_adopted, run_plainly, shortcuts
from .frameworks import Framework, framework_of_export
from .operators import Operator


def _is_torch_type(kind: type) -> bool:
    return "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor)


def framework_of(array: Any) -> Framework:
    if not _is_torch_type(type(array)):
        return framework_of_export(array)
    from .torch.tensors import TORCH

    return TORCH


def like(model: Any, result: Any) -> Any:
    """The result in the model's library, if that can take it."""
    if isinstance(model, np.ndarray) or _is_torch_type(type(model)):
        return result
    if hasattr(model, "__array_namespace__"):
        library = model.__array_namespace__()
    else:
        library = sys.modules.get(type(model).__module__.partition(".")[0])
    return library.from_dlpack(result) if hasattr(library, "from_dlpack") else result


def _on_any(operator: Operator, arrays: Arrays) -> list[Any]:
    framework = framework_of(arrays[0])
    outputs = run_adopted(framework, operator, arrays, functools.partial(run_plainly, framework))
    return [like(arrays[0], output) for output in outputs]


def _on_numpy(operator: Operator, arrays: Arrays) -> list[Any]:
    return shortcuts.run((settings.current.number, None, operator), arrays) or _on_any(operator, arrays)


def _on_first_use(operator: Operator, arrays: Arrays) -> list[Any]:
    if not _is_torch_type(type(arrays[0])):
        return _on_any(operator, arrays)
    from .torch.autograd import on_tensors

    _routes[type(arrays[0])] = on_tensors
    return on_tensors(operator, arrays)


_routes: dict[type, Route] = {np.ndarray: _on_numpy}


def apply(operator: Operator, *arrays: Any) -> Any:
    """Returns the output, or a tuple of several."""
    outputs = _routes.get(type(arrays[0]), _on_first_use)(operator, arrays)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
