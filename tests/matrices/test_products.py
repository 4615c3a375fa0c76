"""Every storage against NumPy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax

from logitkit.matrices.building import from_array, from_parts, from_scipy
from logitkit.matrices.dense_loops import TILE_ROWS
from logitkit.matrices.parts import Codes, logits, to_array
from logitkit.matrices.source import bordered_gram
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import Outcome
from logitkit.responses.multinomial import Multinomial

rng = np.random.default_rng(0)
SIZES = [1, 2, 5, 130, 1027]  # Around the edges of patches and tiles.


def close(got, want):
    assert_allclose(got, want, rtol=1e-11, atol=1e-11)


def centred(stored, n):
    X, array = stored(n)
    centre = X.typical_values()
    return X.centred(centre), array - centre


@pytest.mark.parametrize("n", SIZES)
def test_products(stored, n):
    X, array = centred(stored, n)
    for k in (1, 2, 5):
        coef, values = rng.standard_normal((k, 13)), rng.standard_normal((k, n))
        coef[:, 4:8] = 0
        for squared in (False, True):
            close(X.times(coef, squared), coef @ array.T ** (1 + squared))
            close(X.transposed_times(values, squared), values @ array ** (1 + squared))


@pytest.mark.parametrize("n", SIZES)
def test_sweeps(stored, n):
    X, array = centred(stored, n)
    bordered, weight, offset = np.column_stack([np.ones(n), array]), rng.random(n), rng.standard_normal(n)
    theta, y = rng.standard_normal((20, 14)) / 3, rng.integers(0, 3, n)

    z, event = bordered @ theta[0] + offset, 1.0 * (y == 1)
    sweep = X.sweep(Binary(), theta[:1], Outcome(event, weight, offset))
    close(sweep.loss, weight @ (np.logaddexp(0, z) - event * z))
    close(sweep.gradient[0], weight * (expit(z) - event) @ bordered)
    close(sweep.logits[0], z)

    for k in (3, 20):
        p = softmax(theta[:k] @ bordered.T, axis=0)
        sweep = X.sweep(Multinomial(k), theta[:k], Outcome(1.0 * y, weight))
        close(sweep.loss, -np.log(p[y, np.arange(n)]) @ weight)
        close(sweep.gradient, weight * (p - np.eye(k)[y].T) @ bordered)
        close(sweep.logits, theta[:k] @ bordered.T)


def test_gram_matrix_and_some_of_its_rows(stored):
    X, array = centred(stored, 300)
    weight, head = rng.random(300), np.array([0, 3, 9, 12])
    gram = array.T * weight @ array
    close(X.gram(weight), gram)
    close(X.gram(weight, head), gram[head])
    between = gram[np.ix_(X.exclusive, X.exclusive)]
    assert_array_equal(between, np.diag(between.diagonal()))


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize("p", [2, 3, 4, 10, 11, 12, 25, 256, 257])
@pytest.mark.parametrize("n", [0, 7, TILE_ROWS, 2 * TILE_ROWS + 9])
def test_a_bordered_gram_matrix_of_any_size_against_the_kernels_blocks(layout, p, n, monkeypatch):
    monkeypatch.setattr("logitkit.matrices.dense.MOST_COLUMNS", 256)  # As with the widest registers.
    values, centre, weight = layout(rng.standard_normal((n, p))), rng.standard_normal(p), rng.random(n)
    bordered = np.column_stack([np.ones(n), values - centre])
    found = bordered_gram(from_array(values).centred(centre), weight)
    close(found, bordered.T * weight @ bordered)
    assert_array_equal(found, found.T)


def test_rows_and_columns_survive_selection_and_pickling(stored):
    X, array = centred(stored, 50)
    for rows in (slice(7, 31), slice(0, 0), slice(3, None, 4), np.array([40, 2, 2, 17])):
        assert_array_equal(X.rows(rows).to_array(), array[rows])
        assert_array_equal(pickle.loads(pickle.dumps(X.rows(rows))).to_array(), array[rows])
    for columns in (np.array([1, 2, 9, 12]), np.array([], int)):
        part = X.rows(slice(7, 31)).columns(columns)
        assert_array_equal(part.to_array(), array[7:31, columns])
        close(part.gram(np.ones(24)), array[7:31, columns].T @ array[7:31, columns])


def test_equal_rows_get_equal_logits(stored):
    X, _ = centred(stored, 20)
    z = X.rows(np.full(1031, 3)).times(rng.standard_normal((3, 13)))
    assert (z == z[:, :1]).all()


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_repeated_and_unsorted_sparse_entries_are_summed_without_touching_the_input(layout):
    given = sparse.csr_array((np.array([1, 2, 3, 4]), np.array([2, 0, 2, 1]), np.array([0, 3, 4])), shape=(2, 3))
    given = layout(given)
    X = from_scipy(given)
    assert_array_equal(X.transposed_times(np.ones((1, 2)), squared=True), [[4, 16, 16]])
    assert given.nnz == 4


def test_a_timestamp_among_sparse_columns_is_centred():
    array = np.column_stack([rng.random(200) < 0.1, 1.7e9 + rng.random(200)])
    assert from_scipy(sparse.csr_array(array)).typical_values() == pytest.approx([0, 1.7e9])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dense_values_are_read_where_they_lie(order, dtype):
    values = np.zeros((30_000, 5), dtype, order)
    whole, sliced, loose = from_array(values), from_array(values[:, :4]), from_parts(list(values.T), 30_000)
    values[7, 2] = 1
    assert [X.to_array()[7, 2] for X in (whole, sliced, loose)] == [1, 1, 1]


@pytest.mark.parametrize("n", [10, 20_000])
def test_loose_columns_keep_their_order(n):
    parts = [
        Codes(rng.integers(-1, 4, n), 4),
        rng.standard_normal(n),
        Codes(rng.integers(-1, 1, n), 1, rng.standard_normal(n)),
        Codes(np.full(n, -1), 0),
        Codes(rng.integers(-1, 3, n).astype(np.int8), 3, rng.standard_normal(n)),
    ]
    first, number, flag, _, last = parts
    want = np.column_stack(
        [
            first.codes[:, None] == np.arange(4),
            number,
            (flag.codes == 0) * flag.values,
            (last.codes[:, None] == np.arange(3)) * last.values[:, None],
        ]
    )
    coef = rng.standard_normal((2, 9))
    assert_array_equal(to_array(parts, n), want)
    assert_array_equal(from_parts(parts, n).to_array(), want)
    close(logits(parts, coef, np.array([1.0, 2.0]), n), coef @ want.T + [[1], [2]])
