"""The Gram matrices of all pairs of classes at once, against NumPy."""

from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from logitkit.matrices.building import from_array, from_scipy
from logitkit.matrices.pair_grams import pair_grams


@given(st.integers(1, 600), st.integers(1, 70), st.integers(2, 6), st.floats(0, 1), st.booleans())
def test_each_pair_has_its_weighted_gram_matrix(n, p, k, density, compressed):
    rng = np.random.default_rng(n)
    values, (left, right) = rng.normal(size=(n, p)) * (rng.random((n, p)) < density), rng.random((2, k, n))
    X, bordered = from_scipy(sparse.csr_array(values)) if compressed else from_array(values), np.insert(values, 0, 1, 1)
    wanted = [bordered.T * (left[a] * right[b] + left[b] * right[a]) @ bordered for a, b in combinations(range(k), 2)]
    np.testing.assert_allclose(pair_grams(X, left, right), wanted, 1e-11, 1e-11)
