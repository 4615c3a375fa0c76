import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import logitkit as lk
from logitkit.fitting import tuning
from logitkit.fitting.folds import only, stratified_folds
from logitkit.likelihoods.likelihood import Outcome
from logitkit.matrices.building import from_array
from logitkit.sources.memory import MemorySource
from logitkit.sources.source import Block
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
def test_no_cluster_is_split(rows):
    y, clusters = np.transpose(rows)
    for fold in stratified_folds(source(y, clusters), 5):
        assert fold.test.any()
        assert not set(clusters[fold.train]) & set(clusters[fold.test])


def test_a_fold_is_the_same_storage_with_other_weights():
    whole = source([0, 1, 0, 1])
    part = only(whole, np.array([3, 1, 3]))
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
