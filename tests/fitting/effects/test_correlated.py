"""Estimating equations, against their definitions in a matrix for each cluster."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit, ndtr

import logitkit as lk
from logitkit.cli.main import commands
from logitkit.fitting.effects.correlated import fitter
from logitkit.results.evaluation.resampling import cross_validate
from tests.deploy.models import quiet

STRUCTURES = ["exchangeable", "ar1", "unstructured"]
each = pytest.mark.parametrize("structure", STRUCTURES)


@cache
def study(count=80, visits=5, seed=0, effect=0.5):
    """A quarter of the visits are missed, and the rows are shuffled. The risks are logistic in the population."""
    rng = np.random.default_rng(seed)
    id, t = np.divmod(np.arange(count * visits), visits)
    x, arm = rng.normal(size=len(id)), id % 2
    latent = 0.7 * rng.normal(size=count)[id] + 0.51**0.5 * rng.normal(size=len(id))
    y = 1 * (logit(ndtr(latent)) < x / 2 + effect * arm - 0.3)
    rows = pd.DataFrame({"id": id, "t": t, "x": x, "arm": arm, "y": y, "w": 1 + rng.random(count)[id]})
    return rows.sample(frac=0.75, random_state=seed).reset_index(drop=True)


def fit(structure, rows=None, formula="y ~ x + arm", **options):
    options = {"cluster": "id", "correlation": structure, "time": "t"} | options
    return lk.fit(formula, study() if rows is None else rows, **options)


def by_definition(model, rows, structure, weights=None, shrinkage=1):
    """At the model's estimate: the correlation matrix, and each cluster's whitened columns and residuals."""
    X = np.column_stack([np.ones(len(rows)), rows.x, rows.arm])
    p, t, w = expit(X @ model.coef.to_numpy()), rows.t.to_numpy(), np.ones(len(rows)) if weights is None else weights
    spread = np.sqrt(p * (1 - p))
    r, lags = (rows.y.to_numpy() - p) / spread, np.abs(np.subtract.outer(*2 * [np.arange(t.max() + 1)]))
    members = list(rows.reset_index().groupby("id").indices.values())
    i, j = np.array([(a, b) for own in members for a in own for b in own if a != b]).T
    products = r[i] * r[j] / np.average(r**2, weights=w)
    if structure == "exchangeable":
        matrix = np.where(lags, np.average(products, weights=w[i]), 1)
    elif structure == "ar1":

        def misfit(rho):
            return w[i] @ (products - rho ** lags[t[i], t[j]]) ** 2

        matrix = minimize_scalar(misfit, bounds=(-1, 1), options={"xatol": 1e-10}).x ** lags
    else:
        sums, counts = (pd.Series(v).groupby([t[i], t[j]]).sum().unstack() for v in (w[i] * products, w[i]))
        matrix = (shrinkage * sums / counts).fillna(1).to_numpy()
    both = np.column_stack([X * spread[:, None], r]) * np.sqrt(w)[:, None]
    whitened = [np.linalg.solve(np.linalg.cholesky(matrix[np.ix_(t[own], t[own])]), both[own]) for own in members]
    return matrix, [(each[:, :-1], each[:, -1]) for each in whitened]


def sandwich(clusters, corrected=False):
    inverse = np.linalg.inv(sum(X.T @ X for X, _ in clusters))
    scores = []
    for X, r in clusters:
        values, vectors = np.linalg.eigh(np.eye(len(r)) - corrected * X @ inverse @ X.T)
        scores.append(X.T @ (vectors / np.sqrt(values)) @ vectors.T @ r)
    return inverse @ np.transpose(scores) @ scores @ inverse * (1 if corrected else len(scores) / (len(scores) - 1))


@settings(max_examples=12)
@given(st.sampled_from(STRUCTURES), st.integers(60, 120), st.integers(2, 4), st.integers(0, 99))
def test_the_equations_hold_and_the_errors_are_cr2(structure, count, visits, seed):
    rows = study(count, visits, seed)
    model = fit(structure, rows)
    matrix, clusters = by_definition(model, rows, structure)
    assert model.diagnosis.converged
    np.testing.assert_allclose(sum(X.T @ r for X, r in clusters), 0, atol=1e-5)
    np.testing.assert_allclose(model.working_correlation, matrix if structure == "unstructured" else matrix[0, 1], 1e-5)
    np.testing.assert_allclose(model.covariance, sandwich(clusters, corrected=True), rtol=1e-5, atol=1e-8)


@each
def test_sampling_weights_belong_to_clusters(structure):
    model = fit(structure, weights="w", weight_kind="sampling")
    _, clusters = by_definition(model, study(), structure, study().w.to_numpy())
    np.testing.assert_allclose(sum(X.T @ r for X, r in clusters), 0, atol=1e-5)
    np.testing.assert_allclose(model.covariance, sandwich(clusters), rtol=1e-5)


def test_a_surveys_margin_uses_the_correlated_scores():
    rows = study().assign(one=1.0)
    sampled = fit("exchangeable", rows, "y ~ C(arm)", weights="one", weight_kind="sampling")
    plain = fit("exchangeable", rows, "y ~ C(arm)", cov="CR1")
    np.testing.assert_allclose(sampled.margins("arm").std_err, plain.margins("arm").std_err, rtol=1e-6)


def test_counts_and_trials_stand_for_rows_of_their_cluster():
    rows = study().assign(x=1 * (study().x > 0))
    counts = rows.groupby(["id", "x", "arm", "y"]).size().reset_index(name="n")
    trials = rows.groupby(["id", "x", "arm"]).y.agg(y="sum", n="size").reset_index()
    whole = fit("exchangeable", rows)
    for table, option in (counts, "weights"), (trials, "trials"):
        short = fit("exchangeable", table, time=None, **{option: "n"})
        assert short.working_correlation == pytest.approx(whole.working_correlation)
        np.testing.assert_allclose([short.coef, short.std_err, short.df], [whole.coef, whole.std_err, whole.df], 1e-6)


def test_a_true_null_is_rejected_at_the_stated_rate_with_twelve_clusters():
    """The bounds are 2.5 standard errors from 5% of 300."""
    p_values = [quiet(fit, "exchangeable", study(12, 15, seed, 0.0)).p_value["arm"] for seed in range(300)]
    assert 6 <= np.count_nonzero(np.less(p_values, 0.05)) <= 24


@pytest.mark.parametrize("structure", STRUCTURES[:2])
def test_clusters_can_be_too_long_for_a_matrix(structure):
    rng, n = np.random.default_rng(0), 120_000
    kept = np.maximum.accumulate(np.where(rng.random(n) < 0.6, 0, np.arange(n)))  # A lag of d has correlation 0.6ᵈ.
    y, (id, t) = (rng.random(n) < 0.3)[kept], np.divmod(np.arange(n), n // 3)
    model = quiet(fit, structure, pd.DataFrame({"id": id, "t": t, "y": y, "x": rng.normal(size=n)}), "y ~ x")
    assert model.diagnosis.converged
    assert model.working_correlation == pytest.approx(0.6 if structure == "ar1" else 0, abs=0.01)


def test_times_may_be_dates_or_ordered_labels():
    rows, labels = study(), ["screening", "baseline", "week 2", "week 10", "end"]
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * rows.t, "D")
    weeks, months = "week " + (4 * rows.t - 4).astype(str), pd.period_range("2023-11", periods=5, freq="M")[rows.t]
    zoned, wanted = (dates + pd.Timedelta(days=70)).dt.tz_localize("Europe/Paris"), fit("ar1").coef
    named = pd.Categorical.from_codes(rows.t, labels)
    for times in dates, dates.astype(str), zoned, dates - dates.min(), months, weeks, named, 0.1 * rows.t:
        model = fit("ar1", rows.assign(t=times))
        np.testing.assert_allclose(model.coef, wanted)
        assert not model.diagnosis.notes


def test_a_time_that_nobody_has_is_a_step_only_if_it_is_declared():
    rows = study().query("t != 2")
    closed, declared = fit("ar1", rows), fit("ar1", rows.assign(t=pd.Categorical(rows.t, range(5))))
    assert "not evenly spaced" in closed.diagnosis.notes[0]
    np.testing.assert_allclose(closed.coef, fit("ar1", rows.assign(t=rows.t.rank(method="dense"))).coef)
    assert declared.working_correlation == pytest.approx(by_definition(declared, rows, "ar1")[0][0, 1], 1e-6)


def test_a_note_says_when_each_cluster_has_times_of_its_own():
    notes = fit("ar1", study().assign(t=100 * study().t + study().id % 10)).diagnosis.notes
    assert "usually 10 such steps apart" in notes[0]


def test_unstructured_correlations_that_fit_no_matrix_are_shrunk():
    """Most clusters have two of three times. The first agrees with both others, and those disagree."""
    rows = study(300, 3).query("t != id % 3 or id < 10").reset_index(drop=True)
    rows["y"] = 1 * ((rows.id // 6 % 2 == 1) ^ ((rows.id % 3 == 0) & (rows.t == 2)) ^ (rows.index % 17 == 0))
    with pytest.warns(lk.DataWarning, match="multiplied by 0.5"):
        model = fit("unstructured", rows)
    matrix, clusters = by_definition(model, rows, "unstructured", shrinkage=0.5)
    np.testing.assert_allclose(model.working_correlation, matrix, 1e-5)
    np.testing.assert_allclose(sum(X.T @ r for X, r in clusters), 0, atol=1e-5)


def test_two_times_that_no_cluster_shares_have_no_correlation():
    model = fit("unstructured", study(300, 3).query("t != 2 * arm"))
    assert model.diagnosis.converged
    assert np.isnan(model.working_correlation.to_numpy()).sum() == 2
    assert np.isnan(pickle.loads(pickle.dumps(model)).working_correlation.loc[0, 2])


@each
def test_separated_rows_and_aliases_change_no_other_answer(structure):
    rows = study().assign(flag=1 * ((study().y == 1) & (study().index % 20 == 0)), twice=2 * study().x)
    with pytest.warns(lk.AliasWarning), pytest.warns(lk.SeparationWarning):
        model = fit(structure, rows, "y ~ x + arm + flag + twice")
    rest = fit(structure, rows.query("flag == 0"))
    assert (model.diagnosis.separated, model.diagnosis.aliased) == ({"flag": "+"}, ["twice"])
    np.testing.assert_allclose([model.coef[:3], model.std_err[:3]], [rest.coef, rest.std_err], rtol=1e-6)
    assert model.std_err[3:].isna().all()


def test_complete_separation_leaves_no_correlation():
    with pytest.warns(lk.SeparationWarning):
        model = fit("ar1", study().assign(y=study().x > 0))
    assert np.isnan(model.working_correlation)
    assert "no standard errors" in str(model)


def test_a_cubic_in_years_loses_no_digits():
    rows = study().assign(year=2000 + study().t)
    raw, centred = (fit("ar1", rows, f"y ~ x + {t} + I({t}^2) + I({t}^3)") for t in ("year", "t"))
    assert raw.diagnosis.converged
    np.testing.assert_allclose([raw.coef.x, raw.std_err.x], [centred.coef.x, centred.std_err.x], rtol=1e-5)


def test_a_fit_that_stops_short_says_so_and_has_no_errors(monkeypatch):
    monkeypatch.setattr(fitter, "_accelerated", lambda equations, state, whiten: (state, 1))
    with pytest.warns(lk.ConvergenceWarning, match="equations do not hold"):
        model = fit("exchangeable")
    assert not model.diagnosis.converged
    assert model.summary().to_dict()["cov"] is None


def test_an_exchangeable_correlation_below_its_range_is_set_to_zero():
    rows = study().assign(y=study().t % 2, id=study().id.clip(upper=60))
    with pytest.warns(lk.DataWarning, match="set to 0"):
        model = fit("exchangeable", rows, time=None)
    plain = lk.fit("y ~ x + arm", rows, cluster="id")
    assert model.working_correlation == 0
    np.testing.assert_allclose([model.coef, model.std_err, model.df], [plain.coef, plain.std_err, plain.df], 1e-6)


@pytest.mark.parametrize(
    ("structure", "columns", "options", "words"),
    [
        ("ar1", {}, {"cluster": None}, "needs cluster"),
        ("ar1", {}, {"cluster": ["id", "arm"]}, "one column"),
        ("ar1", {}, {"time": None}, "needs time"),
        (None, {}, {}, "Give correlation too"),
        ("exchangeable", {"t": study().t // 2}, {}, r'twice in the cluster "\d+" of "id": at row \d+ and row \d+'),
        ("ar1", {"t": np.array(list("badce"))[study().t]}, {}, "which visit came first"),
        ("ar1", {"t": [f"{9 - t}/{1 + t}/2024" for t in study().t]}, {}, "which visit came first"),
        ("unstructured", {"t": study().index}, {}, "at most 50"),
        ("exchangeable", {"id": study().index}, {}, "single observation"),
        ("ar1", {"w": 2}, {"weights": "w"}, "each row is one visit"),
        ("ar1", {"w": 1.0 + study().t}, {"weights": "w", "weight_kind": "sampling"}, "belongs to a whole cluster"),
        ("exchangeable", {"y": study().id % 3 == 0, "x": study().id // 3}, {}, "hardly varies"),
        ("ar1", {"y": study().t % 3}, {}, "takes two. Model one against the rest"),
        ("ar1", {}, {"family": "ordinal"}, "cannot be used with"),
        ("ar1", {}, {"absorb": ["arm"]}, "different models"),
        ("ar1", {}, {"alpha": 1}, "leave out correlation"),
        ("ar1", {}, {"bounds": {"x": (0, 1)}}, "leave out correlation"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(structure, columns, options, words):
    with pytest.raises(lk.InputError, match=words):
        fit(structure, study().assign(**columns), **options)


def test_what_needs_a_likelihood_is_refused_and_tests_are_walds():
    model = fit("ar1")
    for name in "log_likelihood", "deviance", "null_deviance", "aic", "bic":
        with pytest.raises(lk.InputError, match="no likelihood"):
            getattr(model, name)
        assert model.summary().to_dict()[name] is None
    assert "deviance" not in str(model)
    test = lk.compare(fit("ar1", formula="y ~ x"), model)
    assert (test.test, test.p_value) == ("Wald F", pytest.approx(model.p_value["arm"]))
    assert not hasattr(lk.fit("y ~ x", study()), "working_correlation")


@each
def test_refits_pooling_and_the_file_keep_the_correlation(structure, tmp_path):
    model, other = fit(structure), fit(structure, study(seed=1))
    assert model.odds_ratios(crude=True).filter(like="crude").iloc[0].max() > 1
    assert 0.5 < cross_validate(model._record, model._training, 2, 0).auc < 0.8
    pooled = lk.pool([model, other]).working_correlation
    np.testing.assert_allclose(pooled, (model.working_correlation + other.working_correlation) / 2)
    model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(lk.load(tmp_path / "model.json").working_correlation, model.working_correlation)


def test_the_command_gives_the_same_fit(tmp_path):
    study().to_csv(path := tmp_path / "visits.csv", index=False)
    flags = ["--cluster", "id", "--correlation", "unstructured", "--time", "t", "--format", "json"]
    found = json.loads(CliRunner().invoke(commands, ["fit", str(path), "y ~ x + arm", *flags]).stdout)
    model = fit("unstructured")
    assert found["coef"] == pytest.approx(dict(model.coef))
    np.testing.assert_allclose(found["working_correlation"]["values"], model.working_correlation)
