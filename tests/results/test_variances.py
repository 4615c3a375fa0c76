"""Powers of a year or a date, as they stand. The right answers come from centred columns, in plain NumPy."""

import dataclasses
import json
import pickle
import warnings
from functools import cache
from typing import NamedTuple

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logit, softmax
from scipy.stats import t as student

import logitkit as lk

# The first value, how many there are, and the degree. Each power is a whole number that a float holds exactly.
AXES = {"years": (2010, 11, 3), "dates": (20240101, 28, 2), "seconds": (1_700_000_000, 60, 1)}
ERRORS = {"model": {}, "HC0": {"cov": "HC0"}, "cluster": {"cluster": "site", "cov": "CR1"}}
# A raw coefficient is rounded to 1e-16 of its size, which moves a logit by up to 1e-4 for dates.
DIGITS = {"years": 1e-6, "dates": 1e-3, "seconds": 1e-6}


@cache
def rows(axis, n=400):
    rng, (first, count, _) = np.random.default_rng(1), AXES[axis]
    t, x, g = first + rng.integers(count, size=n), rng.normal(size=n), rng.choice(list("abc"), n)
    u = (t - first - count // 2) / count
    z = 2 * u + x / 2 + (g == "b") + rng.logistic(size=n)
    columns = {"t": t.astype(float), "u": u, "x": x, "g": g, "site": rng.integers(40, size=n)}
    return pd.DataFrame(columns | {"y": (z > 0) * 1, "k": np.digitize(z, [-0.5, 1])})


def powers(axis):
    return ["t", "I(t ** 2)", "I(t ** 3)"][: AXES[axis][2]]


def fit(axis, target="y", more="", frame=None, **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        formula = f"{target} ~ x + g + {' + '.join(powers(axis))}{more}"
        return lk.fit(formula, rows(axis) if frame is None else frame, **options)


def design(axis, frame):
    curve = np.vander(frame.u, AXES[axis][2] + 1, increasing=True)
    return np.column_stack([curve[:, 0], frame.x, frame.g == "b", frame.g == "c", curve[:, 1:]])


def probabilities(X, coef):
    return softmax(np.pad(X @ coef.reshape(-1, X.shape[1]).T, [(0, 0), (1, 0)]), axis=1)


class Reference(NamedTuple):
    X: np.ndarray
    coef: np.ndarray
    covariance: np.ndarray

    def errors(self, function):
        """By the delta method, with central differences."""
        steps = 1e-5 * np.eye(len(self.coef))
        slopes = np.array([function(self.coef + step) - function(self.coef - step) for step in steps]) / 2e-5
        return np.sqrt(np.einsum("i...,ij,j...->...", slopes, self.covariance, slopes))

    def band_errors(self):
        return self.errors(lambda coef: logit(probabilities(self.X, coef)))

    def wald(self, columns):
        chosen = np.arange(len(self.coef)).reshape(-1, self.X.shape[1])[:, columns].ravel()
        return self.coef[chosen] @ np.linalg.solve(self.covariance[np.ix_(chosen, chosen)], self.coef[chosen])


def reference(axis, target="y", errors="model", frame=None, firth=False):
    frame = rows(axis) if frame is None else frame
    X, Y = design(axis, frame), np.eye(frame[target].max() + 1)[frame[target], 1:]
    coef = np.zeros(X.shape[1] * Y.shape[1])
    for _ in range(25):
        p = probabilities(X, coef)[:, 1:]
        bend = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None])
        inverse = np.linalg.inv(np.einsum("nab,ni,nj->aibj", bend, X, X).reshape(len(coef), -1))
        leverage = bend[:, 0] * np.sum(X @ inverse * X, axis=1, keepdims=True) if firth else 0
        scores = np.einsum("na,ni->nai", Y - p + leverage * (0.5 - p), X).reshape(len(X), -1)
        coef = coef + inverse @ scores.sum(axis=0)
    if errors == "cluster":
        sums = pd.DataFrame(scores).groupby(frame.site.to_numpy()).sum().to_numpy()
        scores = sums * np.sqrt(len(sums) / (len(sums) - 1))
    return Reference(X, coef, inverse if errors == "model" else inverse @ scores.T @ scores @ inverse)


def band_errors(model, frame):
    """Of the log odds, for the event or each class."""
    limits = logit(model.proba_interval(frame).to_numpy())
    return (limits[:, 1::2] - limits[:, ::2]) / (2 * student.ppf(0.975, np.min(model.df)))


def assert_bands(model, frame, right, tolerance):
    found = band_errors(model, frame)
    np.testing.assert_allclose(found, right.band_errors()[:, -found.shape[1] :], tolerance)


def every_fit(test):
    for name, values in {"axis": AXES, "target": ["y", "k"], "errors": ERRORS}.items():
        test = pytest.mark.parametrize(name, values)(test)
    return test


@every_fit
def test_bands_keep_their_digits_after_saving_and_pickling_too(axis, target, errors, tmp_path):
    model = fit(axis, target, **ERRORS[errors])
    assert_bands(model, rows(axis), reference(axis, target, errors), 1e-6 if target == "y" else DIGITS[axis])
    model.save(tmp_path / "model.json")
    for stored in (lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(band_errors(stored, rows(axis)), band_errors(model, rows(axis)))


@every_fit
def test_errors_of_marginal_effects(axis, target, errors):
    frame, right = rows(axis), reference(axis, target, errors)
    found = fit(axis, target, **ERRORS[errors]).marginal_effects()["std_err"]
    changes = {
        "t": (frame.assign(u=frame.u + 1e-4), frame.assign(u=frame.u - 1e-4), 2e-4 * AXES[axis][1]),
        "g[T.b]": (frame.assign(g="b"), frame.assign(g="a"), 1),
    }
    for name, (after, before, distance) in changes.items():
        ends = design(axis, after), design(axis, before)
        wanted = right.errors(lambda b, ends=ends: np.subtract(*(probabilities(X, b) for X in ends)).mean(axis=0))
        got = found[name] if target == "y" else found.xs(name, level="term")
        np.testing.assert_allclose(got, wanted / distance, DIGITS[axis])


@every_fit
def test_a_joint_test_of_the_powers(axis, target, errors):
    model, wanted = fit(axis, target, **ERRORS[errors]), reference(axis, target, errors).wald(slice(4, None))
    names = powers(axis) if target == "y" else [f"{label}:{name}" for label in (1, 2) for name in powers(axis)]
    wanted /= len(names) if errors == "cluster" else 1  # That test is F.
    assert model.contrast(", ".join(names))["statistic"] == pytest.approx(wanted, 1e-6)
    if errors != "model":
        smaller = lk.fit(f"{target} ~ x + g", rows(axis), **ERRORS[errors])
        assert lk.compare(smaller, model)["statistic"] == pytest.approx(wanted, 1e-6)


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("axis", AXES)
def test_a_contrast_that_spells_out_a_logit(axis, errors):
    row = rows(axis).query("g == 'a'").iloc[0]
    curve = " + ".join(f"{int(row.t) ** power} * {name}" for power, name in enumerate(powers(axis), 1))
    found = fit(axis, **ERRORS[errors]).contrast(f"Intercept + {row.x} * x + {curve}")["std_err"]
    assert found == pytest.approx(reference(axis, errors=errors).band_errors()[row.name, 1], 1e-6)


def test_wald_tests_of_terms_within_interactions():
    frame = rows("seconds")
    tests = lk.fit("y ~ g * t + x", frame, cov="HC0").term_tests()["statistic"]
    np.testing.assert_allclose(tests, lk.fit("y ~ g * u + x", frame, cov="HC0").term_tests()["statistic"], 1e-6)


def test_fewer_clusters_than_equations_give_no_test():
    model = fit("years", frame=rows("years").eval("site = site % 3"), **ERRORS["cluster"])
    assert np.isnan(model.contrast("t, I(t ** 2), I(t ** 3)")["statistic"])
    assert np.isnan(model.contrast("t, x, g[T.b]")["statistic"])
    assert np.isfinite(model.contrast("t, x")["statistic"])


@pytest.mark.parametrize("errors", ["model", "HC0"])
@pytest.mark.parametrize("axis", ["years", "dates"])
def test_variance_inflation_and_leverage(axis, errors):
    frame, right, model = rows(axis), reference(axis), fit(axis, **ERRORS[errors])
    weights = probabilities(right.X, right.coef).prod(axis=1)
    with mpmath.workdps(80):
        raw = np.column_stack([right.X[:, :4], *(frame.t**power for power in range(1, AXES[axis][2] + 1))])
        scaled = mpmath.matrix([[mpmath.sqrt(w) * x for x in row] for w, row in zip(weights, raw, strict=True)])
        covariance = ((scaled.T * scaled) ** -1)[1:, 1:]
        precision = covariance**-1
        wanted = {name: float(covariance[j, j] * precision[j, j]) for j, name in enumerate(powers(axis), 3)}
        wanted["g"] = float(mpmath.det(covariance[1:3, 1:3]) * mpmath.det(precision[1:3, 1:3]))
    np.testing.assert_allclose(model.vif()[list(wanted)], list(wanted.values()), DIGITS[axis])
    np.testing.assert_allclose(model.influence().leverage, weights * right.band_errors()[:, 1] ** 2, DIGITS[axis])


def test_firth():
    assert_bands(fit("years", method="firth"), rows("years"), reference("years", firth=True), 1e-6)


@pytest.mark.parametrize("errors", ["model", "HC0"])
def test_aliased_and_separated_terms_leave_the_other_rows_their_bands(errors):
    frame = rows("years").assign(rare=lambda frame: (frame.y == 1) & (frame.site == 0))
    model = fit("years", more=" + I(2 * t) + rare", frame=frame, **ERRORS[errors])
    assert (model.diagnosis.aliased, len(model.diagnosis.separated)) == (["I(2 * t)"], 1)
    assert_bands(model, frame[~frame.rare], reference("years", errors=errors, frame=frame[~frame.rare]), 1e-6)
    assert np.isnan(band_errors(model, frame[frame.rare])).all()


def test_without_an_intercept():
    model, right = fit("years", more=" - 1"), reference("years")
    assert_bands(model, rows("years"), right, 1e-6)
    weights = probabilities(right.X, right.coef).prod(axis=1)
    np.testing.assert_allclose(model.influence().leverage, weights * right.band_errors()[:, 1] ** 2, 1e-6)


def test_a_variance_that_overflows_gives_no_band_and_still_saves(tmp_path):
    frame = rows("seconds").eval("x = x * 1e-160")
    with np.errstate(all="ignore"):
        fit("seconds", frame=frame).save(tmp_path / "model.json")
    assert lk.load(tmp_path / "model.json").proba_interval(frame).isna().all(axis=None)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_an_estimators_model(store):
    frame, right = rows("years"), reference("years")
    X = np.column_stack([right.X[:, 1:4], frame.t, frame.t**2, frame.t**3])
    model = lk.LogisticRegression(alpha=0).fit(store(X), frame.y).model_
    assert_bands(model, pd.DataFrame(X, columns=model.coef.index[1:]), right, 1e-6)


def test_a_wide_model_keeps_a_root_only_for_its_nearly_dependent_columns(tmp_path):
    rng, frame = np.random.default_rng(0), rows("years", 3000)
    frame = frame.assign(g=rng.integers(60, size=len(frame)).astype(str))
    models = {"raw": fit("years", frame=frame), "centred": fit("years", frame=frame.assign(t=frame.u))}
    sizes = {}
    for name, model in models.items():
        model.save(tmp_path / name)
        sizes[name] = len(json.loads((tmp_path / name).read_bytes())["inference"]["covariance_root"]["factor"])
    assert sizes == {"raw": 4, "centred": 0}
    wanted = band_errors(models["centred"], frame.assign(t=frame.u))
    np.testing.assert_allclose(band_errors(models["raw"], frame), wanted, 1e-6)


def without_root(model):
    """As a pickle from before roots were kept, which lacks the attribute."""
    estimate = dataclasses.replace(model._record.estimate)
    del vars(estimate)["covariance_root"]
    return pickle.loads(pickle.dumps(lk.Model(dataclasses.replace(model._record, estimate=estimate))))


@pytest.mark.parametrize(
    "question",
    [
        lambda model: model.proba_interval(rows("years")),
        lambda model: model.contrast(f"Intercept + 2015 * t + {2015**2} * I(t ** 2) + {2015**3} * I(t ** 3)")["lower"],
        lambda model: model.contrast("t, I(t ** 2), I(t ** 3)")["statistic"],
        lambda model: model.vif(),
    ],
    ids=["band", "contrast", "joint", "vif"],
)
def test_a_model_saved_without_a_root_withholds_what_has_lost_its_digits(question):
    with pytest.warns(UserWarning, match="Fit the model again"):
        assert np.isnan(question(without_root(fit("years")))).all(axis=None)


def test_a_model_saved_without_a_root_gives_what_has_not():
    old, right = without_root(fit("years")), reference("years")
    assert old.contrast("g[T.b], g[T.c]")["statistic"] == pytest.approx(right.wald([2, 3]), 1e-6)
    frame = rows("years").assign(t=lambda frame: frame.t - 2000)
    assert_bands(without_root(fit("years", frame=frame)), frame, right, 1e-6)


@pytest.mark.parametrize("cov", ["model", "HC3"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_cubic_in_years_beside_many_levels_is_the_cubic_in_centred_years(cov, classes):
    rng, n = np.random.default_rng(0), 12_000
    year, level = rng.integers(1990, 2021, n), rng.integers(130, size=n)
    y = np.digitize(rng.logistic(size=n) + ((year - 2005) / 15) ** 2, [0, 1.2][: classes - 1])
    raw, centred = (
        lk.fit("y ~ C(g) + t + I(t^2) + I(t^3)", {"y": y, "g": level, "t": t}, cov=cov) for t in (year, year - 2005)
    )
    same = [term for term in raw.coef.index if term.startswith("C(g)")] + [raw.coef.index[-1]]
    np.testing.assert_allclose(raw.coef.loc[same], centred.coef.loc[same], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(raw.std_err.loc[same], centred.std_err.loc[same], rtol=1e-7)
