"""The back end of `torch.compile(model, backend="convjit")`. docs/pytorch.md is the manual."""

from .filters import forget_filters
from .ledger import Report, report

__all__ = ["Report", "forget_filters", "report"]
