import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import Outcome
from logitkit.responses.multinomial import Multinomial

LOGITS = st.floats(-140, 140)


def to_rounding(want, ulps=8):
    return pytest.approx(float(want), rel=ulps * 2.3e-16, abs=0)


@given(LOGITS, st.sampled_from([0.0, 1.0]), st.floats(0.01, 1e9))
def test_binary_terms_keep_every_digit_however_well_the_row_is_fitted(z, y, weight):
    outcome, logits = Outcome(np.array([y]), np.array([weight])), np.array([[z]])
    loss, residual = Binary().residuals(logits, outcome)
    with mpmath.workdps(150):
        p = 1 / (1 + mpmath.exp(-mpmath.mpf(z)))
        assert loss == to_rounding(-weight * mpmath.log(p if y else 1 - p))
        assert residual[0, 0] == to_rounding(weight * (p - y))
        assert Binary().curvature(logits, outcome).trace()[0] == to_rounding(weight * p * (1 - p))


def test_a_share_of_events_is_the_mean_of_its_trials():
    z = np.linspace(-9, 9, 37)[None]
    loss, residual = Binary().residuals(z, Outcome(np.full(37, 0.25)))
    assert loss == pytest.approx((np.logaddexp(0, z) - z / 4).sum(), rel=1e-14)
    np.testing.assert_allclose(residual, 1 / (1 + np.exp(-z)) - 0.25, atol=1e-15)


def test_huge_logits_do_not_overflow():
    loss, residual = Binary().residuals(np.array([[1e300, -1e300, 1e300]]), Outcome(np.array([1.0, 0.0, 0.0])))
    assert loss == 1e300
    np.testing.assert_array_equal(residual, [[0, 0, 1]])


def test_a_row_fitted_beyond_doubt_has_no_curvature_for_a_huge_value_to_multiply():
    assert not Binary().curvature(np.array([[800.0, -1e70]]), Outcome(np.array([1.0, 0.0]))).trace().any()


@given(st.lists(LOGITS, min_size=3, max_size=3), st.integers(0, 2))
def test_multinomial_terms_keep_their_digits(z, label):
    outcome, logits = Outcome(np.array([float(label)]), np.array([3.0])), np.array(z)[:, None]
    loss, residual = Multinomial(3).residuals(logits, outcome)
    curvature = Multinomial(3).curvature(logits, outcome)
    ulps = 300  # A difference of logits is itself rounded, by up to 280 of the exponential's last place.
    with mpmath.workdps(200):
        p = [mpmath.exp(value) / sum(map(mpmath.exp, z)) for value in z]
        assert loss == to_rounding(-3 * mpmath.log(p[label]), ulps)
        for a in range(3):
            assert residual[a, 0] == to_rounding(3 * (p[a] - (a == label)), ulps)
            for b in range(3):
                want = to_rounding(3 * p[a] * ((a == b) - p[b]), 2 * ulps)
                assert curvature.entry(a, b)[0] == want
                assert curvature.total()[a, b] == want
