import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from array_api_strict import asarray
from scipy import sparse
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_predict
from sklearn.utils import estimator_checks

import logitkit as lk
from tests.fitting.test_ordinal import ORDER, fit, table

X, WORDS, RANKS = table()[["x", "g"]], table().word, table().k
NUMBERS = table()[["x", "w"]].to_numpy()
BACKWARDS = pd.Series(pd.Categorical(3 - RANKS, [3, 2, 1, 0], ordered=True))


def failing(_):
    return {
        "check_classifiers_classes": "Text labels need an order.",
        "check_classifiers_regression_target": "Each distinct number is a class.",
    }


@estimator_checks.parametrize_with_checks([lk.OrdinalLogisticRegression()], expected_failed_checks=failing)
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


def test_the_fit_is_the_formulas(tmp_path):
    wanted, offset = fit("word ~ x + g", order=ORDER, weights="w", offset="w"), table().w
    ours = lk.OrdinalLogisticRegression(alpha=0, order=ORDER).fit(X, WORDS, table().w, offset)
    np.testing.assert_allclose([ours.coef_[0], ours.model_.std_err], [wanted.coef, wanted.std_err], 1e-7)
    np.testing.assert_allclose(ours.thresholds_, wanted.thresholds, 1e-7)
    assert (ours.order_.tolist(), ours.classes_.tolist()) == (ORDER, sorted(ORDER))
    probabilities = wanted.predict_proba(table())[ours.classes_]
    np.testing.assert_allclose(ours.predict_proba(X, offset), probabilities, 1e-7)
    np.testing.assert_allclose(ours.predict_log_proba(X, offset), np.log(probabilities), 1e-7)
    assert ours.predict(X, offset).tolist() == wanted.predict(table()).tolist()
    pickle.loads(pickle.dumps(ours)).model_.save(tmp_path / "model.json")
    np.testing.assert_allclose(
        lk.load(tmp_path / "model.json").predict_proba(X.assign(offset=offset))[ours.classes_], probabilities
    )


def test_scikit_learns_scorers_pair_each_label_with_its_own_column():
    ours = lk.OrdinalLogisticRegression(alpha=0, order=ORDER).fit(X, WORDS)
    assert 400 * get_scorer("neg_log_loss")(ours, X, WORDS) == pytest.approx(ours.model_.log_likelihood)


@pytest.mark.parametrize(
    "y",
    [
        RANKS / 3,
        pd.Categorical(WORDS, ORDER, ordered=True),
        pd.Series(pd.Categorical(WORDS, ["less", *ORDER], ordered=True)),
        BACKWARDS,
        pa.DictionaryArray.from_arrays(RANKS, ORDER, ordered=True),
        pl.Series(WORDS.tolist(), dtype=pl.Enum(ORDER)),
        pytest.param(BACKWARDS.to_frame(), marks=pytest.mark.filterwarnings("ignore:A column-vector")),
    ],
    ids=["fractions", "categorical", "series", "numbers backwards", "arrow", "polars", "frame"],
)
def test_numbers_and_ordered_categories_need_no_order(y):
    ours, wanted = (lk.OrdinalLogisticRegression().fit(X, each) for each in (y, RANKS))
    np.testing.assert_allclose(ours.thresholds_, wanted.thresholds_, 1e-9)


def test_a_dask_series_keeps_its_order():
    frame = dd.from_pandas(table()[["x", "w"]].assign(y=BACKWARDS), 3)
    ours = lk.OrdinalLogisticRegression().fit(frame[["x", "w"]], frame.y)
    np.testing.assert_allclose(ours.coef_, lk.OrdinalLogisticRegression().fit(NUMBERS, RANKS).coef_, 1e-8)


def test_labels_that_are_fractions_can_be_scored():
    halves, wanted = (lk.OrdinalLogisticRegression().fit(X, y).score(X, y, table().w) for y in (RANKS / 2, RANKS))
    assert halves == pytest.approx(wanted)


def test_labels_that_scikit_learn_has_recoded_are_explained():
    with pytest.raises(lk.InputError, match="has recoded y"):
        cross_val_predict(lk.OrdinalLogisticRegression(order=ORDER), X, WORDS, method="predict_proba")


def test_sparse_rows_and_dask_arrays_give_the_same_fit():
    def fitted(X, y):
        return lk.OrdinalLogisticRegression(alpha=3, order=[3, 2, 1, 0], standardize=True).fit(X, y)

    wanted, chunked = fitted(NUMBERS, RANKS), da.from_array(NUMBERS, (90, 2))
    for ours in fitted(sparse.csr_array(NUMBERS), RANKS), fitted(chunked, da.from_array(RANKS.to_numpy(), 90)):
        np.testing.assert_allclose([*ours.coef_[0], *ours.thresholds_], [*wanted.coef_[0], *wanted.thresholds_], 1e-8)
    np.testing.assert_allclose(wanted.predict_proba(chunked).compute(), wanted.predict_proba(NUMBERS))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, (X, WORDS), "are text"),
        ({"order": ORDER[1:]}, (X, WORDS), 'lacks "none"'),
        ({}, (X, RANKS, RANKS != 1), "class 1 has a weight of zero"),
        ({}, (np.where(NUMBERS > 2.9, np.nan, NUMBERS), RANKS), "NaN in row"),
        ({}, (asarray(NUMBERS), RANKS), "X on a device needs"),
    ],
)
def test_bad_input_is_refused_by_name(settings, arguments, message):
    with pytest.raises(lk.InputError, match=message):
        lk.OrdinalLogisticRegression(**settings).fit(*arguments)
