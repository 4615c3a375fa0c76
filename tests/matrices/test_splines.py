"""Splines that are stored by their pieces, against the same columns written out."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import PPoly

from logitkit.matrices.building import from_array
from logitkit.matrices.splines import Cubics, WithSplines

rng = np.random.default_rng(0)


def with_splines(rest, array, widths):
    """The splines' columns stand in front of the rest."""
    n, splines, columns = len(array), [], []
    for start, width in zip(np.cumsum([0, *widths]), widths, strict=False):
        x, ends = rng.integers(0, 41, n) / 10, np.linspace(0, 4, width + 2)
        cubics = rng.standard_normal((width, width + 1, 4))
        splines.append(Cubics(x, ends[1:-1], ends[:-1], cubics, start))
        columns.append(PPoly(cubics.T[::-1], ends)(x))
    return WithSplines.of(rest, sum(widths) + np.arange(rest.shape[1]), splines), np.hstack([*columns, array])


def assert_same(X, array):
    (n, width), close = array.shape, {"rtol": 1e-10, "atol": 1e-9}
    coef, values, weight = rng.standard_normal((2, width)), rng.standard_normal((2, n)), rng.random(n)
    assert_allclose(X.to_array(), array, **close)
    assert_allclose(X.gram(weight), array.T * weight @ array, **close)
    for squared in (False, True):
        assert_allclose(X.times(coef, squared), coef @ array.T ** (1 + squared), **close)
        assert_allclose(X.transposed_times(values, squared), values @ array ** (1 + squared), **close)


@pytest.mark.parametrize("stored", ["columns", "codes", "mixed"], indirect=True)
def test_beside_each_kind_of_column(stored):
    X, array = with_splines(*stored(130), [3, 1, 4])
    centre = X.typical_values()
    X, array = X.centred(centre), array - centre
    assert_same(pickle.loads(pickle.dumps(X)), array)
    for rows in slice(5, 90), slice(None, None, 17), np.array([7, 3, 3]):
        assert_same(X.rows(rows), array[rows])
    for columns in [0, 2, 5, 9, 12], [1, 2], [8, 20]:
        assert_same(X.columns(np.array(columns)), array[:, columns])


@given(st.integers(1, 40), st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(0, 2))
def test_any_shape(n, widths, n_others):
    others = rng.standard_normal((n, n_others))
    assert_same(*with_splines(from_array(others), others, widths))
