"""Runs an operator on the arrays of any framework. A call that has been made before must be quick."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from . import _core, settings
from .errors import InvalidError
from .frameworks import Framework
from .operators import Operator, frozen
from .plan import MOST_PLANS, Plan
from .settings import Settings

Arrays = tuple[Any, ...]  # x, then w and bias where there are any
Route = Callable[[Operator, Arrays], list[Any]]

shortcuts = _core.Shortcuts(MOST_PLANS)


@functools.lru_cache(MOST_PLANS)
def _plan(framework: Framework, chosen: Settings, threads: int | None, operator: Operator, *arrays: Hashable) -> Plan:
    given = dict(zip(("x", "w", "bias"), map(framework.spec, arrays), strict=False))
    x = given["x"]
    if len(x.shape) != operator.axes + 2:
        ranks = f"{operator.axes + 1} or {operator.axes + 2}"
        raise InvalidError(f"the input has the shape {x.shape}, but must have {ranks} dimensions")
    problem = operator.problem(chosen.math, *given.values())
    if any(spec.is_channels_last() for spec in given.values()):
        problem += " layout=nhwc"
    return Plan(framework, problem, chosen.options(x.device, threads), given)


def forward_plan(framework: Framework, operator: Operator, arrays: Arrays) -> Plan:
    return _plan(framework, settings.current, framework.threads(), frozen(operator), *map(framework.describe, arrays))


def run_adopted(framework: Framework, operator: Operator, arrays: Arrays, run: Route) -> list[Any]:
    """Mends what a plan cannot take: other libraries' arrays, a bias with gaps, and a lone image."""
    x, *others = map(framework.adopt, arrays)
    others[1:] = map(framework.dense, others[1:])
    if getattr(x, "ndim", None) == operator.axes + 1:
        return [output[0, ...] for output in run(operator, (x[None, ...], *others))]
    return run(operator, (x, *others))


def run_plainly(framework: Framework, operator: Operator, arrays: Arrays) -> list[Any]:
    """Takes adopted arrays, and leaves a shortcut for any like them."""
    parameters = (settings.current.number, framework.threads(), operator)
    if outputs := shortcuts.run(parameters, arrays):
        return outputs
    plan = forward_plan(framework, operator, arrays)
    shortcuts.add(parameters, arrays, plan.kernel, plan.allocators, framework.stream)
    return plan(arrays)
