"""Smooths beside clusters, sampling weights and shares."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, ndtr

import logitkit as lk
from logitkit.results.evaluation.resampling import Refits
from tests.deploy.models import quiet
from tests.fitting.posterior.test_smooths import rows

SAMPLED = {"weights": "w", "weight_kind": "sampling"}
DESIGNS = {
    "CR2": {"cluster": "site"},
    "two-way": {"cluster": ["site", "year"]},
    "HC3": {"cov": "HC3"},
    "weights": SAMPLED,
    "survey": {"cluster": "site", "strata": "stratum", **SAMPLED},
    "replicates": {"replicates": "rep*", "replicate_scale": "jackknife", **SAMPLED},
    "ordinal": {"cluster": "site", "family": "ordinal"},
    "ordinal survey": {"cluster": "site", "family": "ordinal", **SAMPLED},
}


@cache
def sample():
    rng, data = np.random.default_rng(2), rows()
    w = rng.lognormal(7, 0.5, len(data))
    replicates = {f"rep{site}": w * (data.site != site) * 30 / 29 for site in range(30)}
    return data.assign(w=w, year=rng.integers(20, size=len(data)), stratum=data.site % 3, **replicates)


def fit(terms, data, **options):
    return lk.fit(f"{'grade' if options.get('family') == 'ordinal' else 'y'} ~ {terms}", data, **options)


@pytest.mark.parametrize("name", ["CR2", "two-way", "HC3", "weights", "survey", "ordinal", "ordinal survey"])
def test_a_curve_that_is_straight_has_the_errors_of_the_line(name):
    """Every row of the table is repeated at each value of u, so nothing calls for a bend."""
    data = sample()[:300].merge(pd.DataFrame({"u": [0.0, 1, 2, 4]}), how="cross")
    curve, line = (fit(f"{term} + x + g", data, **DESIGNS[name]) for term in ("s(u)", "u"))
    shared = ["x", "g[T.b]"]
    assert curve.edf["s(u)"] == pytest.approx(1, abs=1e-4)
    assert_allclose(curve.std_err[shared], line.std_err[shared], rtol=1e-4)
    assert_allclose(curve.p_value[shared], line.p_value[shared], rtol=1e-3)


def test_the_covariance_is_the_sandwich_and_the_variance_of_the_bias():
    """The penalty is found from the scores, and the dispersion from its definition."""
    model, data = fit("s(x) + g", sample(), **SAMPLED), sample()
    parts = model._record.design.encode(model._training.table).parts
    X, coef = np.column_stack([np.ones(len(data)), *parts[:-1], data.g == "b"]), model.coef.to_numpy()
    p, bends = expit(X @ coef), model.coef.index.str.contains(r"\[\d")
    scores = X * (data.w * (data.y - p)).to_numpy()[:, None]
    penalty = np.diag(np.where(bends, scores.sum(axis=0) / coef, 0))
    information = X.T * (data.w * p * (1 - p)).to_numpy() @ X
    bread, correction = np.linalg.inv(information + penalty), len(X) / (len(X) - 1)
    sandwich = bread @ scores.T @ scores @ bread * correction
    dispersion = np.trace(penalty @ sandwich) / np.trace(penalty @ bread @ information @ bread)
    wanted = sandwich + dispersion * bread @ penalty @ bread
    assert_allclose(model.std_err, np.sqrt(wanted.diagonal()), rtol=0.03)  # The dispersion settles to 5%.
    assert model.edf.sum() + 1 == pytest.approx(np.trace(bread @ information), 1e-5)


@pytest.mark.parametrize("family", [None, "ordinal"])
def test_copies_within_a_cluster_add_no_bends_and_no_certainty(family):
    copies = rows().loc[rows().index.repeat(8)].reset_index()
    once, clustered = fit("s(x)", rows(), family=family), fit("s(x)", copies, family=family, cluster="index")
    assert fit("s(x)", copies, family=family).edf.sum() > once.edf.sum() + 2
    assert clustered.edf.sum() == pytest.approx(once.edf.sum(), 0.05)
    assert_allclose(*(each.odds_ratio_curve("x", 0.5, [0.1, 0.3, 0.9]) for each in (clustered, once)), rtol=0.06)


def test_the_scale_of_sampling_weights_changes_nothing():
    small, large = (fit("s(x) + g", sample().assign(w=sample().w * scale), **SAMPLED) for scale in (1e-6, 1e4))
    assert_allclose(small.conf_int(), large.conf_int(), rtol=1e-6)
    with pytest.warns(lk.DataWarning, match="curve separates"):
        fit("s(x)", sample().assign(y=abs(rows().x - 0.5) < 0.2, w=1e12), **SAMPLED)


def in_clusters(rng, x, truth):
    """60 clusters of 10, with one x each. A normal copula leaves each row's risk as it is."""
    group = np.arange(len(x)) // 10
    noise = logit(ndtr((rng.normal(size=60)[group] + np.sqrt(3) * rng.normal(size=len(x))) / 2))
    x, z = x[10 * group], rng.random(60)[group]
    return {"x": x, "z": z, "y": truth(x) + noise > 0, "group": group}, {"cluster": "group"}


def as_shares(rng, x, truth):
    mean = expit(truth(x))
    return {"x": x, "z": rng.random(len(x)), "y": rng.beta(20 * mean, 20 - 20 * mean)}, {"family": "fractional"}


@pytest.mark.parametrize("draw", [in_clusters, as_shares])
def test_bands_cover_and_the_test_keeps_its_level(draw):
    rng, grid, covered, rejected = np.random.default_rng(0), np.linspace(0.05, 0.95, 20), [], []

    def truth(x):
        return 1.5 * np.sin(6 * x)

    for _ in range(40):
        data, options = draw(rng, rng.random(600), truth)
        model = lk.fit("y ~ s(x) + s(z)", data, **options)
        limits = logit(quiet(model.proba_interval, {"x": grid, "z": rng.permutation(grid)}))
        covered.append(np.mean((limits.lower < truth(grid)) & (truth(grid) < limits.upper)))
        rejected.append(model.term_tests().p_value < 0.05)
    of_x, of_z = np.mean(rejected, axis=0)
    assert 0.92 < np.mean(covered) < 0.99
    assert (of_x, of_z <= 0.1) == (1, True)


@pytest.mark.parametrize("name", DESIGNS)
def test_questions_are_answered_and_the_file_keeps_them(name, tmp_path):
    model = fit("s(x) + g", sample(), **DESIGNS[name])
    assert "osterior" not in f"{model} {model.odds_ratios(crude=True)}"
    assert np.isfinite([*model.vif(), *model.term_tests().p_value, *model.marginal_effects().std_err]).all()
    assert lk.compare(fit("x + g", sample(), **DESIGNS[name]), model).p_value < 0.01
    model.save(tmp_path / "model.json")
    assert lk.load(tmp_path / "model.json").summary().to_json() == model.summary().to_json()


def test_a_surveys_margins_allow_for_the_bias_as_its_bands_do():
    """With x alone, a margin is the probability at that x."""
    model, at = fit("s(x)", sample(), **DESIGNS["survey"]), {"x": [0.1, 0.5, 0.8]}
    assert_allclose(model.margins("x", at)[["lower", "upper"]], model.proba_interval(at), rtol=1e-6)


@pytest.mark.parametrize("name", ["CR2", "survey"])
def test_a_refit_chooses_its_smoothness_as_the_fit_did(name):
    model = fit("s(x)", sample().assign(site=sample().x * 30 // 1, stratum=sample().x // 0.5), **DESIGNS[name])
    refits = Refits(model._record, model._training, "validate")
    assert_allclose(refits(refits.weights).estimate.coef[0], model.coef, rtol=1e-6)


def test_a_stream_gives_the_same_fit(tmp_path):
    sample().to_parquet(tmp_path / "rows.parquet", row_group_size=300)
    streamed = fit("s(x) + g", tmp_path / "rows.parquet", cluster="site", memory_limit="10KB")
    assert streamed._training.table is None
    assert_allclose(streamed.conf_int(), fit("s(x) + g", sample(), cluster="site").conf_int(), rtol=1e-4)
