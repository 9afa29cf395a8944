import numpy as np

import convjit
from support import python


def test_statistics_count_calls_while_they_are_on():
    x = np.ones((1, 3, 17), np.float32)
    convjit.reset_statistics()
    convjit.enable_statistics()
    try:
        convjit.avg_pool1d(x, 17)
        convjit.avg_pool1d(x, 17)
    finally:
        convjit.enable_statistics(False)
    convjit.avg_pool1d(x, 17)
    (kernel,) = (each for each in convjit.statistics().kernels if not each.cache_evictions)  # the cache may be full
    assert kernel.problem.startswith("avgpool input=1x3x17")
    assert (kernel.cache_misses, kernel.calls, kernel.dense_calls, kernel.sparse_calls) == (1, 2, 2, 0)
    assert [(stage.calls, stage.is_preparation) for stage in kernel.stages] == [(2, False)]
    convjit.reset_statistics()
    assert convjit.statistics() == convjit.Statistics(0, 0, 0, 0, 0, [])


# A seccomp filter that refuses mprotect with PROT_EXEC, as some policies do.
WITHOUT_EXECUTABLE_MEMORY = """
import ctypes, platform, struct, numpy as np, convjit
mprotect = {"x86_64": 10, "aarch64": 226}[platform.machine()]
rules = [(32, 0, 0, 0), (21, 0, 3, mprotect), (32, 0, 0, 32), (69, 0, 1, 4), (6, 0, 0, 0x5000D), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl, program = ctypes.CDLL(None).prctl, struct.pack("HP", len(rules), ctypes.addressof(code))
assert prctl(*map(ctypes.c_ulong, (38, 1, 0, 0, 0))) == prctl(22, ctypes.c_ulong(2), program) == 0
print(convjit.max_pool1d(np.array([[[1, 3, 2]]], np.float32), 3).item(), convjit.statistics().fallbacks)
"""


def test_a_fall_to_the_interpreter_warns():
    outcome = python("-c", WITHOUT_EXECUTABLE_MEMORY)
    assert outcome.stdout == "3.0 2\n", outcome.stderr
    assert "RuntimeWarning: only the interpreter" in outcome.stderr
