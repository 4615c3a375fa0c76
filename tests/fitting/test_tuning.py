import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import logitkit as lk
from logitkit.fitting import tuning
from logitkit.fitting.options import FitOptions
from logitkit.fitting.problem import Problem
from logitkit.fitting.refits import only, stratified_folds
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block
from logitkit.responses.likelihood import Outcome
from logitkit.responses.response import Classes
from tests.deploy.models import rows
from tests.estimators.problems import numbers, reference

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def source(y, clusters=None):
    block = Block(from_array(np.ones((len(y), 1))), Outcome(np.array(y, float)), clusters=clusters)
    return MemorySource.of(block, centred=False)


@quick
@given(st.lists(st.integers(0, 2), min_size=5, max_size=60))
def test_folds_share_out_each_class_evenly(y):
    folds = stratified_folds(source(y), 5)
    assert np.all(sum(fold.test for fold in folds) == 1)
    assert all(np.all(fold.train != fold.test) for fold in folds)
    counts = [np.bincount(np.array(y)[fold.test], minlength=3) for fold in folds]
    assert np.ptp(counts, axis=0).max() <= 1


@quick
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 12)), min_size=2, max_size=60))
def test_no_cluster_is_split(pairs):
    y, clusters = np.transpose(pairs)
    for fold in stratified_folds(source(y, clusters), 5):
        assert fold.test.any()
        assert not set(clusters[fold.train]) & set(clusters[fold.test])


def test_a_fold_is_the_same_storage_with_other_weights():
    whole = source([0, 1, 0, 1])
    part = only(Problem(whole, Classes((0, 1), 0, (2, 2)), True, None, FitOptions()), np.array([3, 1, 3])).source
    assert part.whole.X is whole.whole.X
    assert part.whole.outcome.weight.tolist() == [0, 1, 0, 2]


def test_a_formulas_alpha_has_the_least_loss_on_rows_left_out():
    X, y = numbers(60, 12)
    model = lk.fit("y ~ .", pd.DataFrame(X).add_prefix("x").assign(y=y), alpha="cv")
    problem, chosen = model._training.problem, model._record.estimate.alpha
    alphas = tuning.alpha_grid(problem, tuning.ALPHAS, [0])
    at = int(np.flatnonzero(alphas == chosen)[0])

    def loss(alpha):
        pipeline = make_pipeline(StandardScaler(), reference(alpha))
        folds = stratified_folds(problem.source, tuning.FOLDS)
        return np.mean([log_loss(y[out], pipeline.fit(X[fit], y[fit]).predict_proba(X[out])) for fit, out in folds])

    assert loss(alphas[at - 1]) > loss(chosen) < loss(alphas[at + 1])


def test_a_fold_without_a_score_is_passed_over():
    scores = np.array([[[1.0, 2.0]], [[9.0, np.nan]]])
    assert tuning.best(scores, np.array([2.0, 1.0])) == (0, 1)
    with pytest.raises(lk.InputError, match="No fold"):
        tuning.best(scores[1:], np.array([2.0, 1.0]))


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("standardize", [False, True])
def test_empty_columns_do_not_move_the_grid(standardize, l1_ratio):
    X, y = numbers(60, 12)
    padded = sparse.hstack([sparse.csr_array(X / 50), sparse.csr_array((60, 200))], "csr")
    plain, wide = (lk.path(own, y, alphas=3, l1_ratio=l1_ratio, standardize=standardize) for own in (X / 50, padded))
    np.testing.assert_allclose(wide.alphas, plain.alphas, rtol=1e-6)


def strong_signal_in_a_small_column():
    """Its coefficient is 500, and the grid follows the other columns, which are noise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5))
    return X * [4e-3, 1, 1, 1, 1], (rng.logistic(size=300) < 2 * X[:, 0]).astype(int)


@pytest.mark.parametrize("l1_ratios", [[0], [0.0, 0.5]])
def test_a_best_alpha_at_the_end_of_our_grid_extends_it(l1_ratios):
    X, y = strong_signal_in_a_small_column()
    fit = lk.LogisticRegressionCV(l1_ratios=l1_ratios, cv=3).fit(X, y)
    assert len(fit.alphas_) > 10
    assert (np.diff(fit.alphas_) < 0).all()
    assert fit.coef_[0, 0] == pytest.approx(500, rel=0.25)
    at_once = lk.LogisticRegressionCV(alphas=fit.alphas_, l1_ratios=l1_ratios, cv=3).fit(X, y)
    np.testing.assert_allclose(fit.scores_, at_once.scores_, rtol=1e-4)
    assert fit.coefs_paths_.shape == at_once.coefs_paths_.shape


def test_a_formulas_grid_is_extended_too():
    X, y = strong_signal_in_a_small_column()
    model = lk.fit("y ~ .", pd.DataFrame(X).add_prefix("x").assign(y=y), alpha="cv", standardize=False)
    assert model.coef["x0"] == pytest.approx(500, rel=0.25)


def test_a_grid_grows_upward_for_noise_and_a_given_one_never_grows():
    X = np.random.default_rng(1).normal(size=(40, 1))
    y = np.arange(40) % 2
    first = lk.path(X, y, alphas=10, l1_ratio=0).alphas
    assert lk.LogisticRegressionCV().fit(X, y).alpha_ > first[0]
    assert lk.LogisticRegressionCV(alphas=first).fit(X, y).alpha_ == first[0]


def test_a_fold_is_not_scored_on_a_class_that_it_did_not_train_on():
    X, y = numbers(60, 3)
    y, train, test = np.append(y[:-1], 2), np.arange(40), np.arange(40, 60)
    with pytest.warns(UserWarning, match='no training rows of class "2", so it says nothing of that class'):
        fit = lk.LogisticRegressionCV(alphas=[2], cv=[(train, test)]).fit(X, y)
    two_classes = reference(1).fit(X[train], y[train])  # Two rows of coefficients carry half the penalty of one.
    assert fit.scores_.item() == pytest.approx(-log_loss(y[40:59], two_classes.predict_proba(X[40:59])), rel=1e-5)


@pytest.mark.parametrize("standardize", [None, True, False])
def test_by_default_a_penalty_standardises_numbers_and_not_indicators(standardize):
    table = rows()
    model = lk.fit("y ~ n + g + z:g", table, alpha=5, standardize=standardize)
    levels = pd.get_dummies(table.g).to_numpy(float)
    X = np.column_stack([table.n, levels[:, 1:], levels * table[["z"]].to_numpy()])
    by_default = [X[:, 0].std(), 1, 1, *[np.sqrt(X[:, 3:].var(axis=0).sum())] * 3]
    scales = {None: np.array(by_default), True: X.std(axis=0), False: 1}[standardize]
    wanted = reference(5).fit(X / scales, table.y).coef_[0] / scales
    np.testing.assert_allclose(model.coef[1:], wanted, rtol=1e-5)


def test_separated_classes_do_not_extend_the_grid_once_the_loss_is_near_zero():
    X = np.random.default_rng(0).normal(size=(100, 2))
    X[:, 0] = np.arange(100) % 2
    fit = lk.LogisticRegressionCV().fit(X, X[:, 0])
    assert 10 < len(fit.alphas_) < 20
    assert -fit.scores_.mean(axis=0).max() < 1e-4
