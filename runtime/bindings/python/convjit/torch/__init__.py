"""The back end of `torch.compile(model, backend="convjit")`. docs/pytorch.md is the manual."""

from .ledger import Report, report
from .weights import forget_filters

__all__ = ["Report", "forget_filters", "report"]
