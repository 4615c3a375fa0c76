"""Firth's fits, tests and limits where the penalised likelihood has several maxima."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import chdtri, expit

import logitkit as lk
from logitkit.fitting.softmax.multistart import Surrogate


def penalised_loss(coef, Z, y, trials):
    """With its gradient."""
    z = Z @ coef
    Q, R = np.linalg.qr(Z * np.sqrt(trials * expit(z) * expit(-z) + 1e-200)[:, None])
    value = trials @ (np.logaddexp(0, z) - y * z) - np.log(np.abs(R.diagonal()) + 1e-200).sum()
    return value, Z.T @ (trials * (expit(z) - y) + (Q**2).sum(axis=1) * (expit(z) - 0.5))


def least_with(fixed, *data):
    """The least loss that SciPy finds with some coefficients fixed, from random starts of many sizes."""
    width, rng = data[0].shape[1], np.random.default_rng(0)
    free = [j for j in range(width) if j not in fixed]

    def loss(values):
        coef = np.zeros(width)
        coef[free], coef[list(fixed)] = values, list(fixed.values())
        value, gradient = penalised_loss(coef, *data)
        return value, gradient[free]

    starts = rng.normal(size=(20, len(free))) * np.geomspace(0.01, 20, 20)[:, None]
    return min(minimize(loss, start, jac=True, tol=1e-7).fun for start in starts)


def skewed(seed, kind):
    """A fit to 25 rows, and its data as arrays."""
    rng = np.random.default_rng(seed)
    x, u = rng.lognormal(0, 1.5, (2, 25))
    if kind == "outliers":
        x = np.append([40, 41], rng.normal(size=23))
    if kind == "flag":
        u = (np.arange(25) < 3) * 1.0
    n = rng.integers(1, 4, 25) if kind in ("weights", "trials") else np.ones(25, int)
    tries = n if kind == "trials" else 1
    events = rng.binomial(tries, expit(2 * (x - np.median(x)) - u + np.median(u)))
    frame = pd.DataFrame({"x": x, "u": u, "y": events, "n": n})
    options = {"method": "firth"} | ({kind: "n"} if kind in ("weights", "trials") else {})
    fits = [lk.fit(formula, frame, **options) for formula in ("y ~ x + u", "y ~ 1")]
    return *fits, (np.column_stack([np.ones(25), x, u]), events / tries, n)


@pytest.mark.parametrize(
    ("seed", "kind"),
    [
        (0, "lognormal"),
        (1, "lognormal"),
        (1, "outliers"),
        (2, "outliers"),
        (0, "flag"),
        (1, "weights"),
        (1, "trials"),
        (3, "trials"),
    ],
)
def test_the_estimate_its_tests_and_its_limits_are_at_the_highest_maxima(seed, kind):
    model, empty, data = skewed(seed, kind)
    least = least_with({}, *data)
    assert penalised_loss(model.coef.to_numpy(), *data)[0] == pytest.approx(least, abs=1e-8)
    statistics = [2 * (least_with({j: 0}, *data) - least) for j in range(3)]
    np.testing.assert_allclose(chdtri(1, model.p_value), statistics, atol=1e-6)
    np.testing.assert_allclose(model.term_tests().statistic, statistics[1:], atol=1e-6)
    assert lk.compare(empty, model)["statistic"] == pytest.approx(2 * (least_with({1: 0, 2: 0}, *data) - least))
    for level in (0.95, 0.8):
        rises = [2 * (least_with({1: limit}, *data) - least) for limit in model.conf_int(level).loc["x"]]
        np.testing.assert_allclose(rises, chdtri(1, 1 - level), 1e-6)


@pytest.mark.parametrize("copies", [1, 3])
def test_outliers_among_many_rows_are_given_up(copies):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = np.append(np.ones(copies), rng.logistic(size=400) < 0.8 * x)
    x = np.append(np.full(copies, 3000), x)
    data = np.column_stack([np.ones(len(x)), x]), y, np.ones(len(x))
    coef = lk.fit("y ~ x", {"x": x, "y": y}, method="firth").coef.to_numpy()
    assert penalised_loss(coef, *data)[0] == pytest.approx(least_with({}, *data), abs=1e-8)


def test_many_rows_without_high_leverage_are_not_searched(monkeypatch):
    monkeypatch.delattr(Surrogate, "around")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 4))).add_prefix("x")
    assert lk.fit("y ~ .", frame.assign(y=frame.x0 > rng.logistic(size=1000)), method="firth").diagnosis.converged


@pytest.mark.parametrize(("apart", "is_searched"), [(0.5, False), (7.0, True)])
def test_a_rare_column_is_searched_only_if_it_has_two_valleys(apart, is_searched, monkeypatch):
    """Its two rows have opposite outcomes, and each is the likelier for its own. Either can carry the determinant."""
    rng, searches, around = np.random.default_rng(0), [], Surrogate.around
    monkeypatch.setattr(Surrogate, "around", lambda *given: searches.append(1) or around(*given))
    x = np.append([apart / 2, -apart / 2], rng.normal(size=1500))
    y, rare = np.append([1, 0], rng.logistic(size=1500) < x[2:]), np.arange(1502) < 2
    data = np.column_stack([np.ones(1502), x, rare]), y, np.ones(1502)
    coef = lk.fit("y ~ x + rare", {"x": x, "rare": rare * 1.0, "y": y}, method="firth").coef.to_numpy()
    assert bool(searches) == is_searched
    assert penalised_loss(coef, *data)[0] == pytest.approx(least_with({}, *data), abs=1e-8)
