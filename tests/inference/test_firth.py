import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize, root
from scipy.special import chdtrc, chdtri, expit

import logitkit as lk
from logitkit.fitting.softmax import firth
from logitkit.inference import profiles
from logitkit.solvers.smooth.flat import Descent


def distance_from_stationary(X, y, coef):
    """The modified score's length in standard errors, in 50 digits."""
    with mp.workdps(50):
        rows = [mp.matrix([1, *row]) for row in X.tolist()]
        chances = [1 / (1 + mp.exp(-(row.T * mp.matrix(coef.tolist()))[0])) for row in rows]
        inverse = sum(p * (1 - p) * row * row.T for row, p in zip(rows, chances, strict=True)) ** -1
        score = sum(
            (event - p + p * (1 - p) * (row.T * inverse * row)[0] * (0.5 - p)) * row
            for row, p, event in zip(rows, chances, y.tolist(), strict=True)
        )
        return float(mp.sqrt((score.T * inverse * score)[0]))


def penalised_loss(Z, y, coef):
    z = Z @ coef
    return np.sum(np.logaddexp(0, z) - y * z) - np.linalg.slogdet(Z.T * expit(z) * expit(-z) @ Z)[1] / 2


def least_with(Z, y, fixed):
    """The penalised loss's minimum with some coefficients fixed, by SciPy."""
    free = [j for j in range(Z.shape[1]) if j not in fixed]

    def loss(values):
        coef = np.zeros(Z.shape[1])
        coef[free], coef[list(fixed)] = values, list(fixed.values())
        return penalised_loss(Z, y, coef)

    return minimize(loss, np.zeros(len(free)), jac="3-point", tol=1e-9).fun


def fit(X, y, **options):
    return lk.fit("y ~ .", pd.DataFrame(X).add_prefix("x").assign(y=y), method="firth", **options)


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(3, 1, 40), "g": rng.choice(list("abc"), 40), "w": rng.integers(1, 4, 40)})
    return frame.assign(y=((rng.random(40) < expit(frame.x - 3)) & (frame.g != "c")).astype(int))


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 25))
def test_separated_and_badly_scaled_data_reach_a_stationary_point(seed, width, spare):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(2, (width + spare, width))
    y = (X @ rng.standard_normal(width) > 0).astype(int)
    assume(0 < y.mean() < 1)
    X = (X + rng.choice([0, 1e3], width)) * 10.0 ** rng.integers(-6, 7, width)
    model = fit(X, y)
    limits = model.conf_int()
    assert model.diagnosis.converged
    assert distance_from_stationary(X, y, model.coef.to_numpy()) < 1e-7
    assert ((limits.lower < model.coef) & (model.coef < limits.upper)).all()
    assert ((model.p_value < 0.05) == (limits.lower * limits.upper > 0)).all()


def test_a_boundary_far_from_the_centre_of_many_rows_is_found():
    x = np.linspace(0, 1, 20_001)
    model = fit(x[:, None], (x > 0.900025).astype(int))
    assert model.diagnosis.converged
    assert -model.coef["Intercept"] / model.coef["x0"] == pytest.approx(0.900025, abs=1e-9)  # By symmetry.
    assert np.isfinite(model.conf_int()).all(axis=None)


def test_a_two_by_two_table_gains_a_half_in_each_cell():
    model = lk.fit("k ~ arm", {"arm": ["a", "b"], "k": [7, 0], "n": [10, 6]}, trials="n", method="firth")
    np.testing.assert_allclose(model.coef, np.log([7.5 / 3.5, 0.5 / 6.5 / (7.5 / 3.5)]), 1e-10)


@pytest.mark.parametrize(("level", "direct_steps"), [(0.95, 25), (0.8, 25), (0.95, 0)])
def test_limits_and_p_values_come_from_the_penalised_profile(trial, level, direct_steps, monkeypatch):
    monkeypatch.setattr(profiles, "MOST_DIRECT_STEPS", direct_steps)
    model = lk.fit("y ~ x + g", trial, method="firth")
    Z, y = np.column_stack([np.ones(40), trial.x, trial.g == "b", trial.g == "c"]), trial.y.to_numpy()
    least = least_with(Z, y, {})
    for j, (_, limits) in enumerate(model.conf_int(level).iterrows()):
        rises = [2 * (least_with(Z, y, {j: value}) - least) for value in (*limits, 0.0)]
        np.testing.assert_allclose(rises[:2], chdtri(1, 1 - level), 1e-7)
        assert model.p_value.iloc[j] == pytest.approx(chdtrc(1, rises[2]), 1e-6)


def test_terms_and_nested_models_are_tested_under_the_larger_penalty(trial):
    Z, y = np.column_stack([np.ones(40), trial.x, trial.g == "b", trial.g == "c"]), trial.y.to_numpy()
    expected = 2 * (least_with(Z, y, {2: 0, 3: 0}) - least_with(Z, y, {}))
    fits = {rest: lk.fit(f"y ~ {rest}", trial, method="firth") for rest in ("x * g", "x + g", "I(2 * x + 1)")}
    for found in (fits["x * g"].term_tests().loc["g"], lk.compare(fits["I(2 * x + 1)"], fits["x + g"])):
        assert (found["statistic"], found["df"]) == (pytest.approx(expected, 1e-7), 2)
        assert found["test"] == "penalised likelihood ratio"


def test_a_term_that_partly_repeats_another_is_tested_for_what_it_adds(trial):
    data = trial.assign(b=(trial.g == "b") * 1.0)
    with pytest.warns(lk.AliasWarning):
        tests = lk.fit("y ~ x + g + b", data, method="firth").term_tests()
    plain = lk.fit("y ~ x + g", data, method="firth")
    assert list(tests.df) == [1, 1, 0]
    assert tests.p_value["g"] == pytest.approx(plain.p_value["g[T.c]"], 1e-7)


def test_weights_repeat_rows_and_an_offset_shifts_a_coefficient(trial):
    repeated = lk.fit("y ~ x + g", trial.loc[trial.index.repeat(trial.w)], method="firth")
    weighted = lk.fit("y ~ x + g", trial.assign(o=2 * trial.x), weights="w", offset="o", method="firth")
    shift = np.array([0, 2, 0, 0])
    np.testing.assert_allclose(weighted.coef + shift, repeated.coef, 1e-9)
    np.testing.assert_allclose(weighted.conf_int() + shift[:, None], repeated.conf_int(), 1e-7)


def test_an_aliased_column_changes_nothing_else(trial):
    with pytest.warns(lk.AliasWarning):
        model = lk.fit("y ~ x + I(2 * x) + g", trial, method="firth")
    assert model.conf_int().loc["I(2 * x)"].isna().all()
    np.testing.assert_allclose(model.conf_int().dropna(), lk.fit("y ~ x + g", trial, method="firth").conf_int(), 1e-7)


def test_three_classes_are_refused_by_name(trial):
    with pytest.raises(lk.InputError, match=r"(?i)firth.*two labels"):
        lk.fit("g ~ x", trial, method="firth")


def test_a_column_that_repeats_another_to_single_precision_is_fitted_as_their_difference():
    rng = np.random.default_rng(0)
    x = rng.uniform(50, 150, 300)
    rounded = x.astype(np.float32).astype(float)
    data = {"x": x, "rounded": rounded, "error": rounded - x, "y": rng.logistic(size=300) < (x - 100) / 20}
    near, clear = (lk.fit(f"y ~ x + {name}", data, method="firth") for name in ("rounded", "error"))
    np.testing.assert_allclose(near.coef["rounded"], clear.coef["error"], rtol=1e-6)
    np.testing.assert_allclose(near.conf_int().loc["rounded"], clear.conf_int().loc["error"], rtol=1e-6)
    np.testing.assert_allclose(near.conf_int().loc["Intercept"], clear.conf_int().loc["Intercept"], rtol=1e-6)
    np.testing.assert_allclose(near.p_value["rounded"], clear.p_value["error"], rtol=1e-6)


def claiming(monkeypatch, move):
    """Put a solver in place that ends at `move(surface, theta)` from the true minimum, and claims to have arrived."""
    honest = firth.descend

    def lying(surface, *arguments):
        return Descent(surface(move(surface, honest(surface, *arguments).point.theta)), True, 1)

    monkeypatch.setattr(firth, "descend", lying)
    monkeypatch.setattr(firth.Multistart, "__call__", lambda _, point, held: [point])


@pytest.mark.parametrize("rows", [12, 2000], ids=["by the exact Hessian", "by the bound on it"])
def test_a_solver_that_stops_short_and_claims_to_have_arrived_is_caught(rows, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 2))
    y = 1 * (X[:, 0] + rng.logistic(size=rows) > 0)
    assert fit(X, y).diagnosis.converged
    claiming(monkeypatch, lambda _, theta: theta + 1e-3)
    with pytest.warns(lk.ConvergenceWarning):
        assert not fit(X, y).diagnosis.converged


def test_a_saddle_between_two_maxima_is_caught_though_its_gradient_is_zero(monkeypatch):
    X, y = np.append(np.linspace(-1, 1, 10), 40)[:, None], np.array([0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1])
    Z = np.column_stack([np.ones(len(y)), X])
    slopes = np.linspace(0.02, 2, 100)
    profile = np.array([least_with(Z, y, {1: slope}) for slope in slopes])
    (peak,) = slopes[1:-1][(profile[1:-1] > profile[:-2]) & (profile[1:-1] > profile[2:])]

    def to_saddle(surface, _):
        found = root(lambda theta: surface(theta).gradient, [0, peak], tol=1e-13)
        assert abs(found.fun).max() < 1e-10
        assert found.x[1] == pytest.approx(peak, abs=0.02)
        return found.x

    claiming(monkeypatch, to_saddle)
    with pytest.warns(lk.ConvergenceWarning):
        assert not fit(X, y).diagnosis.converged


def test_the_distance_that_judges_is_the_true_one_near_the_minimum(trial, monkeypatch):
    ratios = []

    def measured(surface, theta):
        moved = theta + 1e-4 * np.resize([1, -2, 3], len(theta))
        assert surface(moved).logit_variance > 1
        ratios.append(surface.distance_from_minimum(moved) / (surface(moved).value - surface(theta).value))
        return theta

    claiming(monkeypatch, measured)
    lk.fit("y ~ x + g", trial, weights="w", method="firth")
    assert ratios == pytest.approx([1], rel=1e-3)
