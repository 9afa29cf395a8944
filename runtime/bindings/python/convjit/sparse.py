"""SciPy's CSR matrices as arguments. SciPy itself is never imported."""

import math
from typing import Any

import numpy as np

from .errors import InvalidError
from .plan import Argument


def is_sparse(array: Any) -> bool:
    return hasattr(array, "tocsr")


def parts_of(name: str, matrix: Any, values: Argument) -> dict[str, Any]:
    """The three arguments. The library checks the pattern, but cannot know how long its arrays are."""
    if matrix.format != "csr":
        raise InvalidError(f"{name} is a {matrix.format} matrix; convert it with tocsr()")
    shape = values.shape[0], math.prod(values.shape[1:])
    if matrix.shape != shape:
        raise InvalidError(
            f"{name} has the shape {matrix.shape}, but must have {shape}, for a tensor of {values.shape}"
        )
    if matrix.dtype != values.dtype:
        raise InvalidError(f"{name} is {matrix.dtype}, but must be {values.dtype}")
    if len(matrix.indptr) != shape[0] + 1 or matrix.indptr[-1] > min(len(matrix.indices), len(matrix.data)):
        raise InvalidError(f"the indptr of {name} does not fit its rows, or its indices and data")
    columns = matrix.indices
    if columns.dtype != np.int32:  # so that none wraps into the range
        columns = columns.clip(-1, np.iinfo(np.int32).max)
    return {
        f"{name}.offsets": np.ascontiguousarray(matrix.indptr, np.int64),
        f"{name}.columns": np.ascontiguousarray(columns, np.int32),
        f"{name}.values": np.ascontiguousarray(matrix.data),
    }
