import numpy as np
import pytest
from sklearn import metrics

import logitkit as lk
from logitkit.data.reading import open_table
from logitkit.fitting.checking import checked
from logitkit.fitting.options import FitOptions
from logitkit.fitting.preparing import Preparation
from logitkit.results.evaluation import resampling
from logitkit.results.evaluation.resampling import cross_validate, holdout
from tests.deploy.models import quiet, rows


def prepared(text, frame, **options):
    source = open_table(frame)
    formula, options = checked(text, source, FitOptions(**options))
    preparation = Preparation(formula, options)
    return formula, source.read(preparation.columns, preparation.kinds), options


@pytest.fixture
def fitted_tables(monkeypatch):
    tables, fit_table = [], resampling.fit_table
    monkeypatch.setattr(resampling, "fit_table", lambda f, t, o: tables.append(t) or fit_table(f, t, o))
    return tables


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


def test_clusters_stay_together(fitted_tables):
    found = cross_validate(*prepared("wins ~ x", rows(), trials="games", cluster="n"), 4, 0)
    for table in fitted_tables:
        seen = rows().n[np.isin(rows().x, table.columns["x"].values)]
        assert (seen.nunique(), len(seen)) == (6, rows().n.isin(seen).sum())
    assert found.total_weight == 5 * 240


def test_frequency_weights_are_split_as_repeated_rows(fitted_tables):
    frame = {"y": [0, 1, 0, 1], "g": list("aabb"), "w": [300, 100, 100, 300]}
    found = cross_validate(*prepared("y ~ g", frame, weights="w"), 5, 0)
    assert [list(table.columns.values())[-1].values.sum() for table in fitted_tables] == [640] * 5
    assert (found.n_used, found.total_weight, found.accuracy) == (4, 800, 0.75)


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
