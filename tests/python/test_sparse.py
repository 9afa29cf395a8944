import numpy as np
import pytest
import scipy.sparse
import torch

import convjit

PROBLEM = "conv input=3x4x6x6 filters=5 kernel=3"


def operand(*shape):
    generator = np.random.default_rng(len(shape) + shape[0])
    dense = (generator.standard_normal(shape) * (generator.random(shape) < 0.2)).astype(np.float32)
    return dense, scipy.sparse.csr_array(dense.reshape(shape[0], -1))


(X, SPARSE_X), (W, SPARSE_W) = operand(3, 4, 6, 6), operand(5, 4, 3, 3)
Y = convjit.conv2d(X, W)


@pytest.mark.parametrize("keys", ["", "x.format=csr", "layout=nhwc w.constant=1"])
@pytest.mark.parametrize("w", [W, SPARSE_W, scipy.sparse.csr_matrix(SPARSE_W), torch.from_numpy(W)])
def test_a_matrix_stands_for_its_tensor(keys, w):
    y, nonzeros = convjit.compile(f"{PROBLEM} {keys} count_nonzeros=1")(SPARSE_X, w)
    np.testing.assert_allclose(y, Y, atol=1e-5)
    assert nonzeros == np.count_nonzero(y)


def test_a_pruned_filter_is_prepared_once():
    kernel = convjit.compile(f"{PROBLEM} w.format=csr w.constant=1")
    np.testing.assert_allclose(kernel(X, kernel.prepare(SPARSE_W)), Y, atol=1e-5)


def changed(**parts):
    matrix = SPARSE_X.copy()
    for name, part in parts.items():
        setattr(matrix, name, part)
    return matrix


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X, "must be a SciPy CSR matrix"),
        (SPARSE_X.tocsc(), "convert it with tocsr"),
        (SPARSE_X[:2], r"must have \(3, 144\)"),
        (SPARSE_X.astype(np.float64), "must be float32"),
        (changed(data=SPARSE_X.data[:-1]), "does not fit"),
        (changed(indices=SPARSE_X.indices[::-1]), "in row 0"),
        (changed(indices=SPARSE_X.indices.astype(np.int64) + 2**32), "is outside 0 to 143"),
    ],
)
def test_a_wrong_matrix_is_refused(x, message):
    with pytest.raises(convjit.InvalidError, match=message):
        convjit.compile(f"{PROBLEM} x.format=csr")(x, W)
