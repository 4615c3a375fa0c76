import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from scipy.stats import binomtest
from sklearn.metrics import brier_score_loss, roc_auc_score

import logitkit as lk
from logitkit.results.evaluation.scores import concordance
from logitkit.results.evaluation.validation import _Bootstrap
from tests.deploy.models import quiet, rows


def figures(model, table):
    p, y = quiet(model.predict_proba, table)["yes"], table.y == "yes"
    return np.array([roc_auc_score(y, p), lk.fit("y ~ z", {"y": y, "z": logit(p)}).coef["z"], brier_score_loss(y, p)])


def draws(model, count):
    return np.array(list(_Bootstrap(model._record, model._training).draws(count, 0)))


def test_each_resample_repeats_the_whole_fit_with_its_own_knots():
    formula = "y ~ ns(x, df=3) + g"
    model = lk.fit(formula, rows())
    samples = [rows().loc[rows().index.repeat(times.astype(int))] for times in draws(model, 3)]
    optimism = [figures(refit := lk.fit(formula, own), own) - figures(refit, rows()) for own in samples]
    np.testing.assert_allclose(model.validate(3).corrected, figures(model, rows()) - np.mean(optimism, axis=0), 1e-6)


def test_a_penalty_is_tuned_again(monkeypatch):
    model, tuned = lk.fit("y ~ x + z", rows(), alpha="cv"), []
    monkeypatch.setattr("logitkit.fitting.tuning.tune_alpha", lambda problem: tuned.append(problem) or 1.0)
    model.validate(4)
    assert len(tuned) == 4


def test_clusters_are_drawn_whole_and_a_surveys_within_strata():
    for times in draws(lk.fit("y ~ x", rows(), cluster="pair"), 3):
        assert (np.ptp(times.reshape(-1, 4), axis=1) == 0).all()
        assert times.sum() == 240
    survey = quiet(lk.fit, "y ~ x", rows(), weights="w", weight_kind="sampling", strata="g", cluster="n")
    for weights in draws(survey, 3):
        by_unit = (weights / rows().w).groupby([rows().g, rows().n]).mean()
        np.testing.assert_allclose(by_unit.groupby("g").sum(), 8)


def test_repeat_counts_are_drawn_as_rows_are():
    found = draws(lk.fit("y ~ x", rows(), weights="w"), 400)
    assert (found.sum(axis=1) == rows().w.sum()).all()
    assert found.var(axis=0).sum() == pytest.approx(rows().w.sum(), rel=0.05)


@pytest.mark.parametrize(
    ("formula", "options"), [("c ~ x", {}), ("k ~ x", {"family": "ordinal"}), ("wins ~ x", {"trials": "games"})]
)
def test_the_apparent_figures_are_the_evaluations(formula, options):
    model = lk.fit(formula, rows(), **options)
    found, wanted = model.validate(2), model.evaluate(rows())
    assert tuple(found.apparent[["auc", "brier"]]) == pytest.approx((wanted.auc, wanted.brier))


def test_trials_are_drawn_as_their_people_are():
    cells = pd.DataFrame({"dose": [0, 1, 2, 3], "cured": [90, 210, 260, 410], "n": 500})
    counts = pd.concat([cells.assign(y=0, n=cells.n - cells.cured), cells.assign(y=1, n=cells.cured)])
    found = lk.fit("cured ~ C(dose)", cells, trials="n").validate(20)
    pd.testing.assert_frame_equal(found, lk.fit("y ~ C(dose)", counts, weights="n").validate(20))
    assert found.corrected["calibration_slope"] == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("options", [{"cluster": "pair"}, {"cov": "HC1"}])
def test_trials_that_need_not_be_independent_stay_in_their_rows(options):
    (times,) = draws(lk.fit("wins ~ x", rows(), trials="games", **options), 1)
    assert (len(times), times.sum()) == (240, 240)


def test_of_two_kinds_of_cluster_the_fewer_are_drawn():
    (times,) = draws(lk.fit("y ~ x", rows(), cluster=["pair", "n"]), 1)
    assert (pd.Series(times).groupby(rows().n).nunique() == 1).all()


@pytest.mark.parametrize(("formula", "options"), [("c ~ x + z", {}), ("k ~ x + z", {"family": "ordinal"})])
def test_with_more_classes_the_slope_starts_at_one(formula, options):
    found = lk.fit(formula, rows(), **options).validate(2)
    assert found.apparent["calibration_slope"] == pytest.approx(1, abs=1e-6)


def test_an_ordinal_fit_is_validated_as_by_rms():
    """Randall's wines. In 600 resamples rms::validate corrects Dxy from 0.5475565 to 0.536, and the slope to 0.94."""
    counts = [4, 9, 5, 0, 0, 1, 7, 8, 2, 0, 0, 5, 8, 3, 2, 0, 1, 5, 7, 5]
    cell = np.repeat(np.arange(20), counts)
    wines = {"warm": cell // 10, "contact": cell // 5 % 2, "rating": cell % 5}
    found = lk.fit("rating ~ warm + contact", wines, family="ordinal").validate(150)
    assert 2 * found.apparent["concordance"] - 1 == pytest.approx(0.5475565)
    assert 2 * found.corrected["concordance"] - 1 == pytest.approx(0.536, abs=0.02)
    assert found.corrected["calibration_slope"] == pytest.approx(0.94, abs=0.05)
    assert (found.resamples == 150).all()  # Though some lack the lowest rating.


def test_concordance_counts_every_pair_once():
    rng = np.random.default_rng(0)
    z, classes, weights = rng.integers(0, 9, 200), rng.integers(0, 21, 200), rng.random(200)
    pairs = np.outer(weights, weights) * (classes[:, None] > classes)
    wanted = np.sum(pairs * (np.sign(z[:, None] - z) + 1) / 2) / pairs.sum()
    assert concordance(z, classes, weights) == pytest.approx(wanted)


def test_a_measured_outcome_needs_no_table_of_rows_by_classes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    model = lk.fit("y ~ x", {"x": x, "y": x + rng.logistic(size=5000)}, family="ordinal")
    tracemalloc.start()
    validated, goodness = model.validate(2), model.goodness_of_fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # One such table takes 200 MB.
    assert validated.corrected["calibration_slope"] == pytest.approx(1, abs=0.1)
    assert list(goodness.index) == ["mcfadden", "cox_snell", "nagelkerke"]


def test_a_pooled_model_averages_over_its_tables():
    fits = [lk.fit("y ~ x + z", rows().assign(x=rows().x.mask(rows().index % 9 == 0, fill))) for fill in (1, 3)]
    found, each = lk.pool(fits).validate(30), [fit.validate(30) for fit in fits]
    np.testing.assert_allclose(found.apparent, np.mean([own.apparent for own in each], axis=0))
    np.testing.assert_allclose(found.corrected, np.mean([own.corrected for own in each], axis=0), 0.05)
    assert (found.resamples == 60).all()


def test_replicate_weights_are_refused():
    table = rows().assign(r1=rows().w * (1 + rows().index % 2) / 1.5, r2=rows().w * (2 - rows().index % 2) / 1.5)
    model = quiet(
        lk.fit, "y ~ x", table, weights="w", weight_kind="sampling", replicates=["r1", "r2"], replicate_scale=1
    )
    with pytest.raises(lk.InputError, match="replicate weights do not name"):
        model.validate(2)


def test_resamples_that_go_wrong_are_counted():
    with pytest.warns(UserWarning, match=r"In \d of the 5 resamples, the classes were separated"):
        quiet(lk.fit, "y ~ x + rare", rows()).validate(5)


def test_goodness_of_fit_is_the_same_for_trials_weights_and_repeated_rows():
    single = rows().loc[rows().index.repeat(5)].assign(won=lambda t: t.groupby(level=0).cumcount() < t.wins)
    counted = single.groupby(["x", "won"]).size().rename("copies").reset_index()
    model, wanted = lk.fit("wins ~ x", rows(), trials="games"), lk.fit("won ~ x", single).goodness_of_fit()
    np.testing.assert_allclose(lk.fit("won ~ x", counted, weights="copies").goodness_of_fit(), wanted, 1e-7)
    np.testing.assert_allclose((found := model.goodness_of_fit())[wanted.index], wanted, 1e-7)
    assert found["dispersion"] == pytest.approx(np.sum(model.influence().pearson_residual ** 2) / 238)


def test_hosmer_and_lemeshows_test_is_withheld_for_clusters():
    with pytest.warns(UserWarning, match="does not hold with clusters"):
        assert np.isnan(lk.fit("y ~ x", rows(), cluster="pair").goodness_of_fit()["hosmer_lemeshow"])


def test_the_calibration_curve_has_wilsons_intervals():
    found = lk.fit("y ~ x", rows()).evaluate(rows())
    (_, observed, weight) = found.calibration
    wanted = [
        binomtest(round(p * n), round(n)).proportion_ci(method="wilson") for p, n in zip(observed, weight, strict=True)
    ]
    np.testing.assert_allclose(found.calibration_conf.T, wanted, atol=1e-12)
