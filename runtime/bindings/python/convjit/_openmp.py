"""Loads the environment's OpenMP, which then stands in for the wheel's copy.

PyTorch must share it, whichever is imported first, or two pools of threads would compete. Its wheel takes any
libgomp that is loaded, but conda's PyTorch needs the one of its environment.
"""

import contextlib
import ctypes

with contextlib.suppress(OSError):
    ctypes.CDLL("libgomp.so.1")
