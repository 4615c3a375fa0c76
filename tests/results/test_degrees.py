"""Degrees of freedom for combinations of the coefficients."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import logitkit as lk
from logitkit.results.degrees import degrees, joint_test, parameter_degrees


def table(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"y": rng.integers(2, size=80), "x": rng.normal(size=80), "z": rng.normal(size=80)})


def test_a_pooled_combination_has_barnard_and_rubins_degrees():
    fits = [lk.fit("y ~ x + z", table(seed)) for seed in range(4)]
    weights = np.array([0.0, 1.0, -2.0])
    between = np.var([weights @ fit.coef for fit in fits], ddof=1) * 5 / 4
    share = between / (between + np.mean([weights @ fit.covariance.to_numpy() @ weights for fit in fits]))
    expected = 1 / (share**2 / 3 + 80 / (78 * 77 * (1 - share)))
    record = lk.pool(fits)._record
    assert degrees(record, weights[None]).df[0] == pytest.approx(expected)
    assert degrees(record, np.eye(3)).df == pytest.approx(parameter_degrees(record).df)


def test_a_joint_test_of_one_combination_is_its_t_test():
    model = lk.fit("y ~ x + z", table(0).assign(site=np.arange(80) % 6), cluster="site")
    test = joint_test(model._record, np.eye(3)[1:2], model.coef[["x"]].to_numpy(), np.array([[model.std_err["x"]]]))
    assert test.p_value == pytest.approx(2 * stats.t.sf(abs(model.coef["x"] / model.std_err["x"]), model.df["x"]))


def test_fits_with_unlike_random_effects_are_not_pooled():
    rng = np.random.default_rng(0)
    g, x = np.arange(600) % 30, rng.normal(size=600)
    logit = rng.normal(size=30)[g] + rng.normal(size=30)[g] * x
    rows = pd.DataFrame({"g": g, "x": x, "y": (logit > rng.logistic(size=600)) * 1})
    apart, correlated = (lk.fit(f"y ~ x + (1 + x {bar} g)", rows, quadrature=1) for bar in ("||", "|"))
    with pytest.raises(lk.InputError, match="different random effects"):
        lk.pool([apart, correlated])
    np.testing.assert_allclose(lk.pool([correlated, correlated]).random_sd, correlated.random_sd)


def test_pooled_cluster_errors_start_from_each_coefficients_own_degrees_of_freedom():
    fit = lk.fit("y ~ x + z", table(0).assign(site=np.arange(80) % 6), cluster="site")
    np.testing.assert_allclose(lk.pool([fit, fit]).df, fit.df * (fit.df + 1) / (fit.df + 3))


def test_a_joint_test_with_too_few_clusters_says_why_it_has_no_p_value():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"site": np.arange(900) % 6, "x": rng.normal(size=900), "y": rng.random(900) < 0.4})
    model = lk.fit("y ~ x + C(level)", rows.assign(level=rng.integers(0, 6, 900) * (rows.site < 4)), cluster="site")
    with pytest.warns(UserWarning, match="joint test of 5 coefficients has no p-value"):
        tests = model.term_tests()
    assert tests.p_value.isna().tolist() == [False, True]
