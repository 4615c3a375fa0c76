"""An evaluation's intervals follow clusters and survey designs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import logitkit as lk
from logitkit.results.evaluation import clustered, metrics
from tests.deploy.models import quiet


def clinics(count=60, size=20, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(count), size)
    x = (rng.normal(size=len(g)) + rng.normal(size=count)[g]) * 0.7
    y = rng.binomial(1, expit(x + rng.normal(size=count)[g] - 0.5))
    return pd.DataFrame({"g": g, "x": x, "y": y, "w": rng.uniform(1, 3, len(g)), "stratum": g // 2, "unit": g % 2})


def jackknife_weights(rows):
    """For two units in each stratum: one is left out, and the other doubled."""
    return [rows.w * np.where(rows.stratum == h, 2 * rows.unit, 1) for h in rows.stratum.unique()]


def margin(found):
    return np.ptp(found.auc_conf) / 2


def test_the_margin_is_near_the_jackknifes_over_clusters():
    rows = clinics()
    left_out = [roc_auc_score(rows.y[rows.g != g], rows.x[rows.g != g]) for g in range(60)]
    wanted = stats.t.ppf(0.975, 59) * np.sqrt(59 * np.var(left_out))
    found, plain = (lk.fit("y ~ x", rows, cluster=name).evaluate(rows) for name in ("g", None))
    assert margin(found) == pytest.approx(wanted, rel=0.03)
    assert margin(found) > 1.5 * margin(plain)
    assert (np.ptp(found.calibration_conf, axis=0) >= np.ptp(plain.calibration_conf, axis=0) - 1e-12).all()


def test_copies_in_one_cluster_narrow_nothing():
    once = clinics(2000, 1)
    copied = once.loc[once.index.repeat(4)]
    found, wanted = lk.fit("y ~ x", copied, cluster="g").evaluate(copied), lk.fit("y ~ x", once).evaluate(once)
    assert margin(found) == pytest.approx(margin(wanted), rel=0.005)
    np.testing.assert_allclose(found.calibration_conf, wanted.calibration_conf, atol=0.002)


def test_a_surveys_units_or_replicates_give_the_jackknifes_margin():
    rows = clinics()
    replicates = jackknife_weights(rows)
    whole, *each = (roc_auc_score(rows.y, rows.x, sample_weight=own) for own in (rows.w, *replicates))
    wanted = stats.t.ppf(0.975, 30) * np.linalg.norm(np.subtract(each, whole))
    rows = rows.assign(**{f"rep{at}": own for at, own in enumerate(replicates)})
    for design in {"strata": "stratum", "cluster": "unit"}, {"replicates": "rep*", "replicate_scale": 1}:
        model = lk.fit("y ~ x", rows, weights="w", weight_kind="sampling", **design)
        assert margin(model.evaluate(rows)) == pytest.approx(wanted, rel=0.03)


def test_random_groups_are_clusters():
    rows, new = clinics(), clinics(seed=1).assign(g=lambda rows: rows.g + 100)
    mixed, plain = lk.fit("y ~ x + (1 | g)", rows), lk.fit("y ~ x", rows, cluster="g")
    assert quiet(mixed.evaluate, new).auc_conf == pytest.approx(plain.evaluate(new).auc_conf)


def test_batches_and_incomplete_rows_do_not_shift_the_clusters(monkeypatch):
    rows = clinics().sample(frac=1, random_state=0)
    model, gappy = lk.fit("y ~ x", rows, cluster=["g", "unit"]), rows.assign(x=rows.x.where(rows.w > 1.3))
    wanted = model.evaluate(gappy.dropna()).auc_conf
    monkeypatch.setattr(metrics, "BATCH_CELLS", 200)
    assert model.evaluate(gappy).auc_conf == pytest.approx(wanted)


def test_each_of_several_classes_follows_the_clusters():
    once = clinics(1500, 1).assign(y=lambda rows: rows.y + (rows.w > 2))
    copied = once.loc[once.index.repeat(3)]
    found, wanted = (
        lk.fit("C(y) ~ x", table, cluster=name).evaluate(table).by_class
        for table, name in ((copied, "g"), (once, None))
    )
    np.testing.assert_allclose(*([margin(own) for own in each.values()] for each in (found, wanted)), 0.005)


def test_rows_without_the_column_are_independent():
    rows = clinics()
    found = lk.fit("y ~ x", rows, cluster="g").evaluate(rows.drop(columns="g"))
    assert found.auc_conf == pytest.approx(lk.fit("y ~ x", rows).evaluate(rows).auc_conf)
    assert 'The data lacks "g", so the intervals are for independent rows.' in found.notes


def test_an_interval_that_cannot_follow_the_design_is_withheld(monkeypatch):
    rows = clinics()
    model = lk.fit("y ~ x", rows, cluster="g")
    assert np.isnan(model.evaluate(rows[rows.g == 3]).auc_conf).all()
    monkeypatch.setattr(clustered, "MOST_SCORES_HELD", 100)
    found = model.evaluate(rows)
    assert np.isnan(found.auc_conf).all()
    assert "have no intervals" in found.notes[-1]
