import numpy as np
import pytest
from sklearn import metrics

import logitkit as lk
from logitkit.results.evaluation.resampling import Refits, cross_validate, holdout
from tests.deploy.models import quiet, rows


def prepared(text, frame, **options):
    model = quiet(lk.fit, text, frame, **options)
    return model._record, model._training


@pytest.fixture
def fitted_weights(monkeypatch):
    seen, refit = [], Refits.__call__
    monkeypatch.setattr(Refits, "__call__", lambda refits, weights: seen.append(weights) or refit(refits, weights))
    return seen


@pytest.mark.parametrize(
    ("text", "options", "encodes"),
    [
        ("y ~ x * g", {}, False),
        ("y ~ x + g", {"event": "no", "alpha": 3.0, "l1_ratio": 0.5}, False),
        ("c ~ x + g", {}, False),
        ("k ~ x + g", {"family": "ordinal"}, False),
        ("wins ~ x", {"trials": "games", "offset": "z"}, False),
        ("y ~ x + scale(z)", {"alpha": 3.0, "standardize": False}, True),
        ("y ~ ns(x, df=3)", {}, True),
    ],
)
def test_a_refit_is_the_fit_to_its_own_rows_and_encodes_them_only_if_it_must(text, options, encodes):
    record, training = prepared(text, rows(), weights="w", **options)
    weights = rows().w * np.random.default_rng(0).poisson(1, 240)
    found = quiet(Refits(record, training, "test"), weights.to_numpy(float))
    wanted, _ = prepared(text, rows().assign(w=weights)[weights > 0], weights="w", **options)
    assert (found.design is not record.design) == encodes
    assert found.classes.totals == pytest.approx(wanted.classes.totals)
    np.testing.assert_allclose(found.estimate.coef, wanted.estimate.coef, atol=1e-5)
    np.testing.assert_allclose(found.estimate.ancillary, wanted.estimate.ancillary, atol=1e-5)


def test_a_separated_refit_owes_nothing_to_the_rows_left_out():
    frame = rows().assign(y=lambda t: (t.x + t.z > (t.x + t.z).median()) ^ (t.index < 12))
    other, kept = frame.assign(y=frame.y ^ (frame.index < 6)), 1.0 * (frame.index >= 12)
    first, second = (Refits(*prepared("y ~ x + z", each), "test")(kept).estimate for each in (frame, other))
    assert first.diagnosis.separated
    np.testing.assert_array_equal(first.coef, second.coef)


def test_leaving_one_out_matches_fits_that_learn_their_own_knots():
    frame, text = rows(30), "y ~ ns(z, df=2)"
    p = [quiet(lk.fit(text, frame.drop(i)).predict_proba, frame.loc[[i]])["yes"].item() for i in frame.index]
    found = cross_validate(*prepared(text, frame), 30, 0)
    assert found.log_loss == pytest.approx(metrics.log_loss(frame.y, p), 1e-9)
    assert found.auc == pytest.approx(metrics.roc_auc_score(frame.y, p), 1e-12)


def test_a_holdout_is_stratified_and_follows_its_seed():
    first, again, other = (holdout(*prepared("c ~ x", rows()), 0.25, seed) for seed in (1, 1, 2))
    assert (first.n_used, first.measured_on) == (60, "a holdout of 25%")
    np.testing.assert_allclose(first.confusion.sum(axis=1), rows().c.value_counts().sort_index() / 4, atol=1)
    assert first.log_loss == again.log_loss != other.log_loss


def test_clusters_stay_together(fitted_weights):
    found = cross_validate(*prepared("wins ~ x", rows(), trials="games", cluster="n"), 4, 0)
    for weights in fitted_weights:
        seen = rows().n[weights > 0]
        assert (seen.nunique(), len(seen)) == (6, rows().n.isin(seen).sum())
    assert (found.total_weight, found.weights) == (5 * 240, None)


def test_frequency_weights_are_split_as_repeated_rows(fitted_weights):
    frame = {"y": [0, 1, 0, 1], "g": list("aabb"), "w": [300, 100, 100, 300]}
    found = cross_validate(*prepared("y ~ g", frame, weights="w"), 5, 0)
    assert [weights.sum() for weights in fitted_weights] == [640] * 5
    assert (found.n_used, found.total_weight, found.accuracy) == (4, 800, 0.75)
    assert "4 rows, weighted by w." in str(found)


def test_a_level_that_a_fold_lacks_is_reported_without_warnings():
    frame = rows()
    frame.loc[0, "g"] = "lone"
    found = cross_validate(*prepared("y ~ x + g", frame), 5, 0)
    assert found.n_used == 240
    assert "In 1 of the held-out rows a level was not among those fitted" in found.notes[-1]


@pytest.mark.parametrize(
    ("method", "size", "seed", "message"),
    [
        (holdout, 1.0, 0, "between 0 and 1"),
        (holdout, 1e-4, 0, "holds out no rows"),
        (holdout, 0.5, -1, "seed"),
        (cross_validate, 1, 0, "number of folds"),
        (cross_validate, 241, 0, "number of folds"),
        (cross_validate, 3, 0, 'class "7" is too rare'),
    ],
)
def test_what_cannot_be_split_is_refused(method, size, seed, message):
    with pytest.raises(lk.InputError, match=message):
        method(*prepared("c ~ x", rows().assign(c=[7, *rows().c[1:]])), size, seed)
