"""Convolution and pooling, compiled for the shapes at hand. docs/python.md is the manual."""

from . import _openmp  # noqa: F401

# isort: split
from . import _core
from .counters import KernelStatistics, StageStatistics, Statistics, enable_statistics, reset_statistics, statistics
from .errors import DeviceError, Error, InvalidError, OutOfMemoryError, UnsupportedError
from .functional import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    lp_pool1d,
    lp_pool2d,
    lp_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from .kernel import Kernel, Packed, compile
from .model import Model
from .plan import Argument
from .settings import clear_records, configure, load_records
from .tuning import Outcome, Tuning, tune

__version__ = _core.version()
__all__ = [
    "Argument",
    "DeviceError",
    "Error",
    "InvalidError",
    "Kernel",
    "KernelStatistics",
    "Model",
    "OutOfMemoryError",
    "Outcome",
    "Packed",
    "StageStatistics",
    "Statistics",
    "Tuning",
    "UnsupportedError",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "clear_records",
    "compile",
    "configure",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "enable_statistics",
    "load_records",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "reset_statistics",
    "statistics",
    "tune",
]
