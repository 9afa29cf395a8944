import numpy as np
import pytest

import convjit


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
    (kernel,) = convjit.statistics().kernels
    assert kernel.problem.startswith("avgpool input=1x3x17")
    assert (kernel.cache_misses, kernel.calls, kernel.dense_calls, kernel.sparse_calls) == (1, 2, 2, 0)
    assert [(stage.calls, stage.is_preparation) for stage in kernel.stages] == [(2, False)]
    convjit.reset_statistics()
    assert convjit.statistics() == convjit.Statistics(0, 0, 0, 0, 0, [])


def test_a_fall_to_the_interpreter_warns():
    convjit.reset_statistics()
    with pytest.warns(RuntimeWarning, match="only the interpreter"):
        assert convjit.max_pool1d(np.array([[[1, 3, 2]]], np.float16), 3) == 3
    assert convjit.statistics().fallbacks == 2
