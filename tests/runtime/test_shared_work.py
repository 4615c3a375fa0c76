import time
from operator import concat

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from logitkit.runtime.threads import shared_sum, thread_pool
from logitkit.solvers.curvature.cholesky import factor_in_place, invert_factored, solve_factored


def on_threads(work):
    """Its result, which must be the same on any number of them."""
    results = []
    for count in 1, 2, 5:
        with threadpool_limits(count), thread_pool():
            results.append(work())
    np.testing.assert_equal(results[1:], results[:-1])
    return results[0]


@pytest.mark.parametrize("count", [1, 2, 3, 6, 11, 32])
def test_a_shared_sum_has_each_term_once_and_in_order(count):
    def late(at):
        time.sleep(at * 7 % 3 / 1000)
        return [at]

    assert on_threads(lambda: shared_sum(late, range(count), concat)) == list(range(count))


def test_a_shared_sum_is_grouped_in_pairs():
    assert on_threads(lambda: shared_sum(str, "abcdef", "({} {})".format)) == "(((a b) (c d)) (e f))"


@pytest.mark.parametrize("size", [1, 7, 500, 513, 700])
def test_the_covariance_of_a_random_walk_has_its_closed_forms(size):
    steps = np.arange(1, size + 1)
    roots = np.sqrt(steps)  # Step t has variance t.
    differences = (np.eye(size) - np.eye(size, k=-1)) / roots[:, None]
    precision = differences.T @ differences
    covariance = np.minimum.outer(*2 * [np.cumsum(steps, dtype=float)])

    def work():
        lower, inverse = np.asfortranarray(np.tril(covariance)), np.full((size, size), np.nan, order="F")
        lower[np.triu_indices(size, 1)] = np.nan
        assert factor_in_place(lower)
        invert_factored(lower, inverse)
        return lower, np.tril(inverse), solve_factored(lower, np.eye(size)), solve_factored(lower, np.eye(size)[-1])

    lower, inverse, solved, last = on_threads(work)
    np.testing.assert_allclose(lower, np.tri(size) * roots, rtol=1e-9)
    np.testing.assert_allclose(inverse, np.tril(precision), atol=1e-10)
    np.testing.assert_allclose(solved, precision, atol=1e-10)
    np.testing.assert_allclose(last, precision[-1], atol=1e-10)


@pytest.mark.parametrize(("size", "at"), [(5, 3), (600, 0), (600, 599)])
def test_an_indefinite_matrix_has_no_factor(size, at):
    matrix = np.eye(size, order="F")
    matrix[at, at] = -1
    assert not factor_in_place(matrix)
