"""Nominal terms, against a likelihood that is written out here."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import chi2

import logitkit as lk
from logitkit.fitting.estimation import solve
from logitkit.fitting.refits import Change, changed
from logitkit.responses.cumulative import ByThreshold
from tests.deploy.models import quiet
from tests.fitting.test_contract import rows
from tests.fitting.test_derivatives import assert_link_has_its_derivatives, derivative


def fit(terms="flag + x", data=None, nominal="x", **options):
    data = rows() if data is None else data
    return quiet(lk.fit, f"grade ~ {terms}", data, family="ordinal", nominal=nominal, **options)


def probabilities(parameters, data):
    """For the slope of flag, the three of x, and the thresholds."""
    above = expit(parameters[0] * data.flag.to_numpy() + np.outer(parameters[1:4], data.x) - parameters[4:, None])
    return -np.diff(np.minimum.accumulate(above), axis=0, prepend=1, append=0)


def losses(parameters):
    return -np.log(probabilities(parameters, rows())[rows().grade, np.arange(len(rows()))])


def estimate(model):
    return np.append(model.coef, model.thresholds)


def covariance(model):
    return np.linalg.inv(derivative(lambda at: derivative(lambda moved: losses(moved).sum(), at), estimate(model)))


def test_the_estimate_is_the_maximum_and_its_errors_are_the_curvatures():
    model = fit()
    assert list(model.coef.index) == ["flag", "0|1:x", "1|2:x", "2|3:x"]
    np.testing.assert_allclose(derivative(losses, estimate(model)).sum(axis=0), 0, atol=1e-7)
    np.testing.assert_allclose(model.covariance, covariance(model)[:4, :4], 1e-4, 1e-8)
    assert model.aic == pytest.approx(2 * losses(estimate(model)).sum() + 2 * 7)


def test_sandwiches_add_up_the_rows_scores():
    model = fit()
    influences = derivative(losses, estimate(model)) @ covariance(model)
    np.testing.assert_allclose(fit(cov="HC0").std_err, np.linalg.norm(influences, axis=0)[:4], 1e-4)
    by_cluster = pd.DataFrame(influences).groupby(rows().g).sum()
    np.testing.assert_allclose(fit(cluster="g", cov="CR1").std_err, np.sqrt(15 / 14 * (by_cluster**2).sum())[:4], 1e-4)


def test_with_two_classes_cr2_is_the_binary_models():
    binary, data = lk.fit("y ~ flag + x", rows(), cluster="g"), rows().assign(grade=rows().y)
    np.testing.assert_allclose(fit(data=data, cluster="g").conf_int(), binary.conf_int()[1:], 1e-6)


def test_one_nominal_category_gives_each_level_its_own_shares():
    model = fit("k", nominal="k")
    shares = pd.crosstab(rows().k, rows().grade, normalize="index")
    np.testing.assert_allclose(model.predict_proba({"k": list("abc")}), shares, 1e-8)
    saturated = lk.fit("grade ~ k", rows())
    for question in lambda m: m.margins("k"), lambda m: m.proba_interval({"k": list("abc")}):
        np.testing.assert_allclose(question(model), question(saturated), 1e-6)
    clustered = fit("k", nominal="k", cluster="g").margins("k")
    np.testing.assert_allclose(clustered, lk.fit("grade ~ k", rows(), cluster="g").margins("k"), 1e-5)


def test_compare_tests_whether_the_odds_are_proportional():
    model, proportional = fit(), fit(nominal=None)
    found = lk.compare(model, proportional)
    assert (found.df, found.p_value) == (2, pytest.approx(chi2.sf(proportional.deviance - model.deviance, 2)))
    robust = fit(cov="HC0")
    wald = lk.compare(robust, fit(nominal=None, cov="HC0"))
    assert wald.statistic == pytest.approx(robust.contrast("0|1:x = 1|2:x, 1|2:x = 2|3:x").statistic)
    with pytest.raises(lk.InputError, match="not nested"):
        lk.compare(fit("flag + x + k", nominal="flag"), model)


def test_a_marginal_effect_is_the_slope_of_the_mean_probabilities():
    def effects(parameters):
        return derivative(lambda step: probabilities(parameters, rows().assign(x=rows().x + step)).mean(axis=1), [0.0])

    model = fit()
    found, gradient = model.marginal_effects().xs("x", level="term"), derivative(effects, estimate(model))[:, 0]
    np.testing.assert_allclose(found.estimate, effects(estimate(model))[:, 0], 1e-7)
    np.testing.assert_allclose(found.std_err, np.sqrt(np.diag(gradient @ covariance(model) @ gradient.T)), 1e-3)


def test_crossing_curves_are_reported_and_give_no_negative_probability():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-3, 3, 2000), "flag": rng.integers(0, 2, 2000)})
    below = probabilities(np.array([0, 0.5, 1, 1.2, -0.5, 0.8, 2.5]), data).cumsum(axis=0)
    data["grade"] = (rng.random(2000) > below[:-1]).sum(axis=0)
    with pytest.warns(lk.DataWarning, match=r"curves of two thresholds cross in \d+ rows"):
        model = lk.fit("grade ~ flag + x", data, family="ordinal", nominal="x")
    far = pd.DataFrame({"x": [-50.0, 3, 50], "flag": 0})
    np.testing.assert_allclose(quiet(model.predict_proba, far), probabilities(estimate(model), far).T, atol=1e-12)
    assert quiet(model.predict_proba, far).iloc[1, 1] == 0
    assert quiet(model.proba_interval, far).loc[1, 1].isna().all()
    assert np.isfinite(model.evaluate(data).auc)
    assert np.isfinite(model.marginal_effects().std_err).all()


@pytest.mark.parametrize("logits", [[0.3, 0.1, 0.2], [0.0, 2.0, 0.5], [0.0, 3.0, 4.0]])
def test_the_links_derivatives_hold_past_a_crossing(logits):
    assert_link_has_its_derivatives(ByThreshold, np.array([-1.0, 0.0, 1.0]), np.array(logits))


def test_a_level_without_the_lowest_class_is_separated_at_that_threshold_alone():
    model = fit("x + k", rows().query("k != 'c' or grade > 0"), "k")
    assert model.diagnosis.separated == {"k[T.c]": {"0|1": "+"}}
    assert list(model.std_err.index[model.std_err.isna()]) == ["0|1:k[T.c]"]


def test_a_reference_without_the_lowest_class_sends_its_threshold_off():
    data = rows().query("k != 'a' or grade > 0")
    model, other = fit("x + k", data, "k"), fit("x + k", data, "k", reference={"k": "b"})
    assert model.diagnosis.separated == {"k[T.b]": {"0|1": "-"}, "k[T.c]": {"0|1": "-"}, "0|1": "-"}
    np.testing.assert_allclose(model.margins("k").std_err, other.margins("k").std_err, 1e-6)


def test_nearly_dependent_columns_keep_their_digits():
    years = rows().assign(year=2000 + rows().x)
    far = fit("flag + year + I(year^2) + I(year^3)", years, ["I(year^2)", "flag"])
    assert far.diagnosis.converged
    near, far = fit("flag + x + I(x^2)"), fit("flag + year + I(year^2)", years, "year")
    np.testing.assert_allclose(far.proba_interval(years), near.proba_interval(rows()), 1e-5)


def test_an_interaction_brings_the_terms_within_it():
    assert list(fit("k + flag * x", nominal="flag:x").coef.index[:3]) == ["k[T.b]", "k[T.c]", "0|1:flag"]


def test_a_streamed_fit_is_the_same(tmp_path):
    pd.concat([rows()] * 40).to_parquet(tmp_path / "rows.parquet", row_group_size=3000)
    streamed = fit(data=tmp_path / "rows.parquet", memory_limit="1MB", cluster="g")
    np.testing.assert_allclose(streamed.conf_int(), fit(cluster="g").conf_int(), 1e-6)


@pytest.mark.parametrize(
    ("terms", "kept", "nominal", "message"),
    [
        ("x", "g >= 0", "flag", 'nominal names "flag", which is no term or column of the formula'),
        ("x + k", "k != 'c' or grade != 1", "k", r"no slope for each threshold of k\[T.c\]"),
        ("x + k", "k != 'c' or grade > 1", "k", r"no slope for each threshold of k\[T.c\]"),
        ("x + I(2 * x)", "g >= 0", "I(2 * x)", r"I\(2 \* x\) is nominal, and repeats x"),
    ],
)
def test_a_mistake_is_named(terms, kept, nominal, message):
    with pytest.raises(lk.InputError, match=message):
        fit(terms, rows().query(kept), nominal)


@pytest.mark.parametrize("nominal", [None, "x"])
def test_a_refit_to_some_rows_is_the_fit_of_those_rows(nominal):
    kept = np.arange(len(rows())) % 2
    found, _ = solve(changed(fit(nominal=nominal)._training.problem, Change(kept)))
    np.testing.assert_allclose(found.ancillary, fit(data=rows()[kept == 1], nominal=nominal).thresholds, 1e-7)


def test_nominal_needs_an_ordinal_model():
    with pytest.raises(lk.InputError, match='nominal needs family="ordinal"'):
        lk.fit("grade ~ x", rows(), nominal="x")
