import pickle

import numpy as np
import pytest
from scipy.optimize import brentq, minimize
from scipy.special import chdtri, log_expit, log_softmax

import logitkit as lk
from logitkit.inference import profiles

RISE = chdtri(1, 0.05)


def test_fixing_a_coefficient_at_a_limit_raises_the_deviance_by_the_quantile(people):
    model = lk.fit("y ~ age + dose", people, weights="w")
    limits = model.conf_int(0.9, "profile")
    for term, column, rest in [("age", people.age, "dose"), ("Intercept", 1.0, "0 + age + dose")]:
        for limit in limits.loc[term]:
            fixed = lk.fit(f"y ~ {rest}", people.assign(o=limit * column), weights="w", offset="o")
            assert fixed.deviance - model.deviance == pytest.approx(chdtri(1, 0.1), 1e-8)


def test_many_classes_are_profiled_against_the_baseline(people):
    model = lk.fit("k ~ dose", people, baseline="q")
    Z, y = np.column_stack([np.ones(300), people.dose]), np.searchsorted(list("pqr"), people.k)

    def deviance(free, j, value):
        logits = np.insert(Z @ np.insert(free, j, value).reshape(2, 2).T, 1, 0, axis=1)
        return -2 * log_softmax(logits, axis=1)[np.arange(300), y].sum()

    limits = model.conf_int(method="profile")
    assert list(limits.index) == [(k, term) for k in "pr" for term in ("Intercept", "dose")]
    for j, pair in enumerate(limits.to_numpy()):
        least = [minimize(deviance, np.zeros(3), (j, limit), jac="3-point", tol=1e-8).fun for limit in pair]
        np.testing.assert_allclose(np.subtract(least, model.deviance), RISE, 1e-7)


def test_a_separated_level_has_one_finite_limit_and_the_rest_ignore_its_rows(people):
    with pytest.warns(lk.SeparationWarning):
        model = lk.fit("y ~ age + rare", people)
    limits = model.conf_int(method="profile")
    lower, upper = limits.loc["rare[T.z]"]
    data = people.assign(v=(people.rare == "v") * 1.0, o=upper * (people.rare == "z"))
    without = lk.fit("y ~ age + rare", people[people.rare != "z"])
    assert lower == -np.inf
    assert lk.fit("y ~ age + v", data, offset="o").deviance - without.deviance == pytest.approx(RISE, 1e-7)
    np.testing.assert_allclose(limits[:3], without.conf_int(method="profile"), 1e-6)
    assert model.conf_int().loc["rare[T.z]"].isna().all()


def test_complete_separation_bounds_the_slope_and_not_an_intercept_of_either_sign():
    x = np.array([-2.0, -1, 1, 2])
    with pytest.warns(lk.SeparationWarning):
        limits = lk.fit("y ~ x", {"x": x, "y": [0, 0, 1, 1]}).conf_int(method="profile")
    slope = brentq(lambda b: -2 * log_expit(b * np.abs(x)).sum() - RISE, 0, 5)  # The intercept is 0 by symmetry.
    np.testing.assert_allclose(limits, [[-np.inf, np.inf], [slope, np.inf]], 1e-7)


def test_a_narrow_gap_between_separated_classes_leaves_a_finite_limit():
    rng = np.random.default_rng(3)
    x, flag = np.append(rng.beta(0.3, 0.3, 200), [0.4995, 0.5005]), rng.random(202) < 0.5
    y = x < 0.5
    with pytest.warns(lk.SeparationWarning):
        limits = lk.fit("y ~ flag + x", {"x": x, "flag": flag, "y": y}).conf_int(method="profile")
    Z = np.column_stack([np.ones(202), flag, x]) * np.where(y, 1, -1)[:, None]

    def deviance(free, j, value):
        return -2 * log_expit(Z @ np.insert(free, j, value)).sum()

    for j, limit in [(0, limits.lower["Intercept"]), (2, limits.upper["x"])]:
        start = np.delete([1, 0, -2], j) * limit / [1, 0, -2][j]
        least = minimize(deviance, start, (j, limit), method="Nelder-Mead", tol=1e-10).fun
        assert least == pytest.approx(RISE, 1e-7)


def test_a_profile_that_never_rises_has_an_infinite_limit_whatever_the_diagnosis_says():
    with pytest.warns(lk.SeparationWarning):
        model = lk.fit("y ~ x", {"x": [-2.0, -1, 1, 2], "y": [0, 0, 1, 1]})
    model.diagnosis.separated["Intercept"] = "+"  # As when there are too many signs to check both ways.
    assert list(model.conf_int(method="profile").loc["Intercept"]) == [-np.inf, np.inf]


def test_a_limit_that_is_not_found_is_named_in_a_warning(people, monkeypatch):
    monkeypatch.setattr(profiles, "MOST_DIRECT_STEPS", 0)
    monkeypatch.setattr(profiles, "MOST_REFITS", 0)
    with pytest.warns(lk.ConvergenceWarning, match="NaN for Intercept and age"):
        assert lk.fit("y ~ age", people).conf_int(method="profile").isna().all(axis=None)
    with pytest.warns(lk.ConvergenceWarning, match="limits are NaN"):
        lk.fit("y ~ age", people, method="firth")


def test_columns_far_from_zero_and_nearly_dependent_keep_their_limits(people):
    data = people.assign(t=people.age + 1.7e9, near=people.age + 1e-6 * people.dose)
    plain = lk.fit("y ~ age + dose", data).conf_int(method="profile")
    np.testing.assert_allclose(lk.fit("y ~ t + dose", data).conf_int(method="profile")[1:], plain[1:], 1e-6)
    near = lk.fit("y ~ age + near", data).conf_int(method="profile")
    np.testing.assert_allclose(near.loc["near"] * 1e-6, plain.loc["dose"], 1e-5)


@pytest.mark.parametrize("options", [{"cov": "HC0"}, {"cluster": "site"}, {"weights": "w", "weight_kind": "sampling"}])
def test_a_sandwich_refuses_profiles(people, options):
    with pytest.raises(lk.InputError, match='method="wald"'):
        lk.fit("y ~ age", people, **options).conf_int(method="profile")


@pytest.mark.parametrize("arguments", [(95,), (0,), ("high",), (0.9, "exact")])
def test_bad_levels_and_methods_are_refused(people, arguments):
    with pytest.raises(lk.InputError, match="must"):
        lk.fit("y ~ age", people).conf_int(*arguments)


def test_firth_keeps_its_usual_limits_without_rows(people):
    model = lk.fit("y ~ age", people, method="firth")
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.conf_int().equals(model.conf_int(method="profile"))
    with pytest.raises(lk.InputError, match="training rows"):
        loaded.conf_int(0.9)
