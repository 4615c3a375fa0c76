"""Each column gets the answer of its own fit, and a test that holds its level."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import false_discovery_control, hypergeom
from sklearn.datasets import load_breast_cancer

import logitkit as lk
from logitkit.scans.covariates import Covariates
from tests.scans.studies import FORMULA, as_frame, design, firth, study, wald

FIGURES = ["coef", "std_err", "p_value"]


def assert_as(found, single, X, y, columns, **given):
    expected = [single(X, y, column, **given) for column in np.asarray(columns, float).T]
    np.testing.assert_allclose(found[FIGURES], expected, rtol=2e-5, atol=1e-6 if single is firth else 0)


def test_each_column_is_fitted_on_its_own_rows(monkeypatch):
    monkeypatch.delattr(Covariates, "fit_with")
    people, counts = study()
    columns = as_frame(counts)
    columns["older"] = (people.age + np.random.default_rng(1).normal(size=len(people))).where(people.site != "west", 0)
    columns["half"] = columns.snp5.where(columns.snp4 > 0)
    found = lk.scan(FORMULA, people, columns)
    assert list(found.columns) == ["n", *FIGURES, "log10_p", "q_value", "method"]
    assert list(found.index) == list(columns)
    assert list(found.n) == list(columns.count())
    assert set(found.method) == {"mle"}
    expected = np.array([wald(design(people), people.y, column) for column in columns.to_numpy().T])
    np.testing.assert_allclose(found.coef, expected[:, 0], rtol=0, atol=1e-8)
    np.testing.assert_allclose(found.std_err, expected[:, 1], rtol=2e-6)
    np.testing.assert_allclose(found.q_value, false_discovery_control(expected[:, 2]), rtol=2e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 9), st.integers(150, 700), st.integers(-60, 60), st.sampled_from([0, 3, 1e8]), st.booleans())
def test_any_width_units_and_origin(width, n, power, shift, intercept):
    rng = np.random.default_rng(n)
    X, column = rng.normal(size=(n, width + 1)), rng.normal(size=n).round(3)
    data = pd.DataFrame(X).add_prefix("x").assign(y=rng.logistic(size=n) < X[:, 0] + column / 2)
    found = lk.scan(
        f"y ~ {int(intercept)} + .", data, (column + shift * intercept)[:, None] * 10.0**power, method="mle"
    )
    found[["coef", "std_err"]] *= 10.0**power
    assert_as(found, wald, np.column_stack([X, np.ones((n, int(intercept)))]), data.y, column[:, None])


@pytest.mark.parametrize(("method", "single"), [("mle", wald), ("firth", firth)])
def test_weights_trials_an_offset_and_a_subset(method, single):
    (people, counts), rng = study(width=4), np.random.default_rng(2)
    people = people.assign(w=rng.integers(0, 3, 600), tries=rng.integers(1, 4, 600), shift=rng.normal(size=600) / 2)
    people["y"] = rng.binomial(people.tries, 0.2 + 0.3 * people.y)
    options = {"weights": "w", "trials": "tries", "offset": "shift", "subset": "age > 40", "method": method}
    found = lk.scan(FORMULA, people, counts, **options)
    used = people[people.age > 40]
    given = {"weight": (used.w * used.tries).to_numpy(), "offset": used["shift"].to_numpy()}
    assert_as(found, single, design(used), used.y / used.tries, as_frame(counts).loc[used.index], **given)


def test_separated_and_rare_columns_get_firths_estimate_and_test():
    people, _ = study(2000)
    people["y"] *= np.arange(2000) % 20 == 0
    events, others = np.flatnonzero(people.y), np.flatnonzero(1 - people.y)
    columns = np.zeros((2000, 6))
    columns[others[:15], 0] = columns[events[:2], 1] = columns[[*events[:4], *others[:10]], 2] = 1
    columns[:, 3] = 2 - columns[:, 0]
    columns[:, 4] = np.where(np.arange(2000) % 7 == 6, np.nan, columns[:, 2])
    columns[:, 5] = people.y + np.linspace(0, 0.5, 2000)
    found = lk.scan(FORMULA, people, columns)
    assert set(found.method) == {"firth"}
    assert_as(found, firth, design(people), people.y, columns)
    with pytest.warns(lk.SeparationWarning, match="4 of 6 columns"):
        plain = lk.scan(FORMULA, people, columns, method="mle")
    assert list(plain.coef.notna()) == [False, False, True, False, True, False]


def test_firths_estimate_is_at_the_highest_maximum():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y, x = np.append(1, rng.logistic(size=400) < 0.8 * x), np.append(3000, x)
    columns = np.column_stack([x, np.append(300, x[1:] / 10), np.append(60, rng.permutation(x[1:]))])
    found = lk.scan("y ~ 1", {"y": y}, columns, method="firth")
    assert_as(found, firth, np.ones((401, 1)), y, columns, slopes=(0, 0.01, 1, 8))


def test_a_level_without_events_leaves_the_columns_their_estimates():
    people, counts = study(width=3)
    people.loc[people.site == "west", "y"] = 0
    columns = as_frame(counts).assign(western=(people.site == "west") * (people.age > 50))
    with pytest.warns(lk.SeparationWarning, match="west"):
        found = lk.scan(FORMULA, people, columns)
    rest = people[people.site != "west"]
    assert_as(found[:3], wald, design(rest)[:, :3], rest.y, columns.iloc[rest.index, :3])
    assert_as(found[3:], firth, design(people), people.y, columns[["western"]])


@pytest.mark.parametrize(("method", "single"), [("mle", wald), ("firth", firth)])
def test_columns_that_lack_a_whole_level_need_no_ordinary_fit(method, single, monkeypatch):
    monkeypatch.delattr(Covariates, "fit_with")
    people, counts = study(width=4)
    for level, kept in ("west", [0, 1, 2]), ("north", [0, 1, 3]):
        columns = as_frame(counts).where(people.site != level)
        found = lk.scan(FORMULA, people, columns, method=method)
        assert_as(found, single, design(people)[:, kept], people.y, columns)
        assert list(found.n) == list(columns.count())


def test_a_measurement_with_a_long_tail_is_not_rare():
    cancer = load_breast_cancer(as_frame=True)
    found = lk.scan("target ~ 1", cancer.frame, "*")
    assert set(found.method) == {"mle"}
    assert_as(found, wald, np.ones((569, 1)), cancer.target, cancer.data)


def test_the_dosage_of_a_rare_variant_is_rare():
    y, noise = np.arange(3000) < 60, np.random.default_rng(0).exponential(0.003, 3000)
    harmful, protective = np.zeros((2, 3000))
    harmful[56:70] = protective[100:400] = 0.95
    columns = np.column_stack([harmful + noise, 2 - harmful - noise, protective + noise])
    found = lk.scan("y ~ 1", {"y": y}, columns)
    assert set(found.method) == {"firth"}
    assert_as(found, firth, np.ones((3000, 1)), y, columns)


def test_constant_and_aliased_columns_are_nan_and_counted():
    people, counts = study(width=2)
    columns = as_frame(counts).assign(
        same=7.0, empty=np.nan, months=12 * people.age + 3, cases=people.age[people.y == 1]
    )
    with pytest.warns(lk.AliasWarning, match='4 of 6 columns.*"same", "empty", "months" and "cases"'):
        found = lk.scan(FORMULA, people, columns)
    assert found.iloc[2:].drop(columns="n").isna().all(axis=None)
    assert found.attrs["n_without_estimate"] == 4
    np.testing.assert_allclose(found.q_value[:2], false_discovery_control(found.p_value[:2]))


def test_log10_p_does_not_underflow():
    table = {"y": [0, 1, 0, 1], "x": [0, 0, 1, 1], "w": [9000, 3000, 3000, 9000]}
    found = lk.scan("y ~ 1", table, "x", weights="w").loc["x"]
    z = mpmath.log(9) / mpmath.sqrt(2 / 9000 + 2 / 3000)
    assert (found.p_value, found.method) == (0, "mle")
    assert found.log10_p == pytest.approx(float(mpmath.log10(mpmath.erfc(z / mpmath.sqrt(2)))), rel=2e-6)


def levels(n, carriers, thresholds, **options):
    """The exact chance of a p-value under each threshold, with 1% events and no effect, from every likely table."""
    events = n // 100
    among = np.flatnonzero(hypergeom.pmf(np.arange(events), n, events, carriers) > 1e-9)
    # Some rows of each class stand singly, so that one table of weights serves every count of events among carriers.
    single, bulk = np.arange(among[-1]), max(carriers - among[-1], 0)
    ones = np.ones(len(single))
    table = {
        "w": np.r_[ones, events - len(ones), ones, bulk, n - events - len(ones) - bulk],
        "y": np.r_[ones, 1, 0 * ones, 0, 0],
    }
    columns = np.array([np.r_[single < k, 0, single < carriers - k - bulk, 1, 0] for k in among]).T
    p_values = lk.scan("y ~ 1", table, columns, weights="w", weight_kind="frequency", **options).p_value.fillna(1)
    return hypergeom.pmf(among, n, events, carriers) @ (p_values.to_numpy()[:, None] < thresholds)


@pytest.mark.filterwarnings("ignore::logitkit.SeparationWarning")
def test_p_values_hold_their_level_where_walds_do_not():
    thresholds, counts = np.array([0.05, 1e-2, 1e-3, 1e-4]), np.geomspace(40, 10_000, 24).astype(int)
    held = np.mean([levels(20_000, count, thresholds) for count in counts], axis=0) / thresholds
    assert ((held > 0.7) & (held < 1.2)).all()
    assert np.mean([levels(20_000, count, thresholds, method="mle")[-1] for count in counts[:8]]) > 4e-4
