"""A y of many labels: each gets the answer of its own fit, whatever the options."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from threadpoolctl import threadpool_limits

import logitkit as lk
from tests.estimators.problems import reference

RANDOM = np.random.default_rng(0)
N, P, NAMES = 2500, 20, ["a", "b", "c", "d"]
X = RANDOM.normal(size=(N, P)) * np.linspace(0.5, 3, P)
Y = (RANDOM.random((N, 4)) < expit(X @ RANDOM.normal(size=(P, 4)) * [0.3, 0.02, 0.2, 0.3] - [0, 1, 2, 5])).astype(int)
WEIGHT, OFFSET = RANDOM.integers(0, 4, N) / 2, RANDOM.normal(size=N)
FRAME = pd.DataFrame(X).add_prefix("v").assign(g=RANDOM.choice(list("pqrstuvwxyz"), N))
HASHED = sparse.hstack([sparse.csr_array((N, 3000)), X], format="csr")


def assert_as_single_fits(estimator, X, Y=Y, **given):
    fit = clone(estimator).fit(X, Y, **given)
    offset = given.get("offset")
    for at, y in enumerate(Y.T):
        alone = clone(estimator).fit(X, y, **given)
        np.testing.assert_allclose(fit.coef_[at], alone.coef_[0], atol=1e-6)
        np.testing.assert_allclose(fit.predict_proba(X, offset)[:, at], alone.predict_proba(X, offset)[:, 1], atol=1e-6)
        if getattr(estimator, "refit", True):
            ours, theirs = fit.model_[at], alone.model_
            assert (ours.alpha, ours.deviance) == pytest.approx((theirs.alpha, theirs.deviance))
            assert ours.null_deviance == pytest.approx(theirs.null_deviance)
    assert fit.diagnosis_.converged
    return fit


def test_the_answer_is_scikit_learns_one_against_the_rest():
    theirs = OneVsRestClassifier(reference(2.0)).fit(X, Y)
    fit = lk.LogisticRegression(C=0.5).fit(X, Y)
    np.testing.assert_allclose(fit.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    np.testing.assert_allclose(fit.predict_log_proba(X), np.log(theirs.predict_proba(X)), atol=1e-8)
    np.testing.assert_array_equal(fit.predict(X), theirs.predict(X))
    assert fit.score(X, Y) == theirs.score(X, Y)
    assert cross_val_score(fit, X, Y, cv=2, scoring="average_precision").min() > 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"fit_intercept": False},
        {"class_weight": "balanced"},
        {"class_weight": {1: 3}, "standardize": True},
        {"standardize": True, "penalty_factor": np.linspace(1, 50, P)},
        {"penalty_factor": np.arange(P)},
        {"l1_ratio": 1, "alpha": 20},
        {"alpha": 0},
        {"bounds": (0, None)},
    ],
    ids=lambda options: "-".join(options),
)
def test_each_option_gives_each_label_its_own_fit(options):
    assert_as_single_fits(lk.LogisticRegression(**options), X, sample_weight=WEIGHT, offset=OFFSET)


@pytest.mark.parametrize("X", [FRAME, HASHED, X.astype(np.float32)], ids=["categories", "hashed", "float32"])
def test_every_kind_of_x(X):
    assert_as_single_fits(lk.LogisticRegression(), X)


@pytest.mark.parametrize(
    "kind",
    [
        sparse.coo_matrix,
        np.ndarray.tolist,
        lambda Y: np.asfortranarray(Y, bool),
        lambda Y: pd.DataFrame(Y, columns=NAMES).astype("boolean"),
        lambda Y: pd.DataFrame(Y, columns=NAMES).astype(pd.SparseDtype(int, 0)),
        lambda Y: pl.DataFrame(Y, NAMES),
        lambda Y: pa.table(dict(zip(NAMES, Y.T, strict=True))),
    ],
)
def test_every_kind_of_y(kind):
    fit = lk.LogisticRegression().fit(X, y := kind(Y))
    np.testing.assert_array_equal(fit.coef_, lk.LogisticRegression().fit(X, Y).coef_)
    assert fit.model_.labels == list(fit.label_names_) == (NAMES if hasattr(y, "columns") else [0, 1, 2, 3])


def test_a_score_finds_a_frames_labels_by_name():
    y = pd.DataFrame(Y, columns=NAMES)
    fit = lk.LogisticRegression().fit(X, y)
    wanted = metrics.accuracy_score(Y, fit.predict(X), sample_weight=WEIGHT)
    assert fit.score(X, y[NAMES[::-1]], WEIGHT) == fit.score(X, sparse.csr_array(Y), WEIGHT) == pytest.approx(wanted)


def test_each_label_may_have_its_own_class_weights():
    fit = lk.LogisticRegression(class_weight=[None, {1: 4}, "balanced", None]).fit(X, Y)
    np.testing.assert_allclose(fit.coef_[[1]], lk.LogisticRegression(class_weight={1: 4}).fit(X, Y[:, 1]).coef_, 1e-6)


@pytest.mark.parametrize(
    "estimator",
    [
        lk.LogisticRegression(),
        lk.LogisticRegression(alpha=0),
        lk.LogisticRegression(l1_ratio=1),
        lk.LogisticRegressionCV(alphas=2, cv=2),
        lk.LogisticRegressionCV(alphas=2, cv=2, refit=False),
    ],
)
def test_labels_with_one_outcome_are_named_and_do_not_stop_the_rest(estimator):
    y = pd.DataFrame(Y, columns=NAMES).assign(never=0, always=1, unweighted=WEIGHT == 0)
    with pytest.warns(lk.SeparationWarning) as caught:
        fit = clone(estimator).fit(X, y, WEIGHT)
    assert [str(each.message).partition(", so")[0] for each in caught] == [
        'Labels "never" and "unweighted": There are no events',
        'Label "always": There are only events',
    ]
    if getattr(estimator, "refit", True):
        assert fit.diagnosis_.separated == {"Intercept": {"never": "-", "always": "+", "unweighted": "-"}}
    np.testing.assert_allclose(fit.predict_proba(X)[:, 4:], np.tile([0, 1, 0], (N, 1)), atol=1e-15)
    np.testing.assert_allclose(fit.coef_[:4], clone(estimator).fit(X, Y, WEIGHT).coef_, atol=1e-8)


def test_separated_and_unfinished_labels_are_named():
    y = pd.DataFrame(Y, columns=NAMES).assign(sign=X[:, 0] > 0)
    with pytest.warns(lk.SeparationWarning, match='Label "sign": Complete separation'):
        assert lk.LogisticRegression(alpha=0).fit(X, y).model_["a"].std_err.notna().all()
    with pytest.warns(lk.ConvergenceWarning, match='"sign": The fit did not converge in 1 iteration'):
        assert not lk.LogisticRegression(max_iter=1, l1_ratio=1).fit(X, y).diagnosis_.converged


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alphas": [300, 3], "rule": "1se", "scoring": "roc_auc", "class_weight": "balanced"},
        {"alphas": [30, 3], "l1_ratios": [0, 1], "cv": KFold(2)},
        {"alphas": [300, 3], "refit": False},
    ],
    ids=lambda options: "-".join(options),
)
def test_cross_validation_chooses_for_each_label_as_it_would_alone(options):
    fit = assert_as_single_fits(lk.LogisticRegressionCV(**{"cv": 3} | options), X, sample_weight=WEIGHT)
    assert fit.alpha_.shape == fit.l1_ratio_.shape == (4,)
    assert len(set(fit.alpha_)) > 1
    if "scoring" in options:
        assert fit.score(X, Y) == pytest.approx(metrics.roc_auc_score(Y, fit.predict_proba(X)))


@pytest.mark.parametrize(
    ("mean", "of_one"),
    [
        ("f1_macro", "f1"),
        ("precision_weighted", "precision"),
        (metrics.make_scorer(metrics.recall_score, average="macro"), "recall"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_a_mean_over_labels_tunes_each_by_its_own_score(mean, of_one):
    fit = lk.LogisticRegressionCV(alphas=[3000, 3], cv=2, scoring=mean).fit(X, Y)
    for at, y in enumerate(Y.T):
        np.testing.assert_allclose(fit.scores_[at], clone(fit).set_params(scoring=of_one).fit(X, y).scores_)
    assert fit.score(X, Y, WEIGHT) == pytest.approx(metrics.get_scorer(mean)(fit, X, Y, sample_weight=WEIGHT))


@pytest.mark.parametrize("refit", [True, False])
def test_a_label_that_no_fold_can_score_is_named_and_fitted(refit):
    y, folds = np.column_stack([Y, np.arange(N) == N - 1]), [(np.arange(1000), np.arange(1000, N))]
    with pytest.warns(UserWarning, match='Label "4": No fold could be scored'):
        fit = lk.LogisticRegressionCV(alphas=[1, 5], cv=iter(folds), refit=refit).fit(X, y)
    np.testing.assert_allclose(fit.coef_[[4]], lk.LogisticRegression(alpha=5).fit(X, y[:, 4]).coef_, atol=1e-6)
    assert fit.alpha_[4] == 5
    assert np.isnan(fit.scores_[4]).all()
    assert fit.diagnosis_.converged


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (lk.LogisticRegression(), Y * [1, 2, 1, 1], 'y has 2 in row \\d+, column "1"'),
        (lk.LogisticRegression(), sparse.csr_array(Y * [1, 1, -1, 1]), 'y has -1 in row \\d+, column "2"'),
        (lk.LogisticRegression(), Y / 2, "soft_labels=True"),
        (lk.LogisticRegression(), pd.DataFrame(Y, columns=NAMES).astype("Int8").shift(), 'row 0, column "a"'),
        (lk.LogisticRegression(), pd.DataFrame(Y, columns=list("abca")), '2 columns named "a"'),
        (lk.LogisticRegression(), Y[1:], "inconsistent numbers of samples"),
        (lk.LogisticRegression(class_weight=[None]), Y, "1 entries, but y has 4 labels"),
        (lk.LogisticRegression(class_weight=dict(enumerate([1, 2, 3, 4]))), Y, "names 2, but .* a list of such"),
        (lk.LogisticRegression(), [np.flatnonzero(row).tolist() for row in Y], "MultiLabelBinarizer"),
        (lk.LogisticRegression(), pd.Series([["a"]] * N), "MultiLabelBinarizer"),
        (lk.LogisticRegressionCV(), [{"a"}] * N, "MultiLabelBinarizer"),
        (lk.LogisticRegressionCV(scoring="f1_micro"), Y, 'cannot be a "micro" mean'),
        (lk.LogisticRegressionCV(scoring=metrics.make_scorer(metrics.f1_score, average="samples")), Y, '"samples"'),
        (lk.LogisticRegressionCV(use_legacy_attributes=True), Y, "no shapes for many labels"),
        (lk.OrdinalLogisticRegression(), Y, "1d array"),
    ],
)
def test_bad_input_is_named(estimator, y, message):
    with pytest.raises(lk.InputError, match=message):
        estimator.fit(X, y)


@pytest.mark.parametrize("count", [0, 1, 3], ids=["empty", "one", "three"])
def test_a_few_sparse_rows_are_scored_without_a_copy_of_the_coefficients(count):
    wide = sparse.random_array((200, 50_000), density=4e-4, format="csr", random_state=np.random.default_rng(0))
    fit, rows = lk.LogisticRegression().fit(wide, Y[:200]), wide[:count] if count else sparse.csr_array((1, 50_000))
    for scorer in fit, fit.model_:
        np.testing.assert_allclose(scorer.predict_proba(rows), expit(rows.toarray() @ fit.coef_.T + fit.intercept_))
        tracemalloc.start()
        scorer.predict_proba(rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < fit.coef_.nbytes / 2


def test_a_fit_can_be_pickled_warmed_and_replaced():
    fit = pickle.loads(pickle.dumps(lk.LogisticRegression(warm_start=True).fit(X, Y).sparsify()))
    cold, probabilities = fit.n_iter_, fit.model_.predict_proba(X)
    assert (fit.fit(X, Y).n_iter_ < cold).all()
    np.testing.assert_allclose(fit.predict_proba(X), probabilities, atol=1e-9)
    assert fit.fit(X, Y[:, 0]).predict_proba(X).shape == (N, 2)
    assert not hasattr(fit, "label_names_")


def test_threads_change_no_bit_and_memory_does_not_follow_rows_times_labels():
    n, count = 6000, 800
    X = sparse.random_array((n, 50), density=0.1, format="csr", random_state=0)
    Y = sparse.random_array((n, count), density=0.01, format="csr", random_state=1) > 0
    with threadpool_limits(1):
        alone = lk.LogisticRegression().fit(X, Y).coef_
    with threadpool_limits(2):
        tracemalloc.start()
        shared = lk.LogisticRegression().fit(X, Y).coef_
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    np.testing.assert_array_equal(alone, shared)
    assert peak < n * count * 8 / 3
