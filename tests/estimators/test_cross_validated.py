import pickle

import numpy as np
import pytest
import sklearn
from scipy import sparse, special
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import logitkit as lk
from tests.estimators.problems import assert_optimal, assert_same_fit, mixed, numbers, reference

X, y = numbers(p=6)
ALPHAS = [3.0, 300.0, 0.03]  # In no order.
WEIGHT, GROUPS, OFFSET = np.arange(120) % 4 + 1.0, np.arange(120) // 6, np.linspace(-1, 2, 120)
FOLDS = list(StratifiedKFold(3).split(X, y))


def by_hand(model, X, y, folds, scoring="neg_log_loss"):
    """Scores by fold and alpha, from scikit-learn's fits to copies of the rows."""
    scorer = metrics.get_scorer(scoring)
    return [[scorer(model(a).fit(X[fit], y[fit]), X[out], y[out]) for a in ALPHAS] for fit, out in folds]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "scoring",
    [
        "neg_log_loss",
        "accuracy",
        "roc_auc_ovr",
        "neg_brier_score",
        metrics.make_scorer(metrics.fbeta_score, beta=2, average="macro"),
        lambda model, X, y: -np.abs(model.coef_).sum() * X[0, 0] * y.mean(),
    ],
)
def test_scores_are_those_of_separate_fits(classes, scoring):
    X, y = numbers(classes=classes)
    fit = lk.LogisticRegressionCV(alphas=ALPHAS, cv=3, scoring=scoring).fit(X, y)
    expected = by_hand(reference, X, y, StratifiedKFold(3).split(X, y), scoring)
    np.testing.assert_allclose(fit.scores_[:, 0], expected, rtol=1e-6)
    assert fit.alpha_ == ALPHAS[np.mean(expected, axis=0).argmax()] == pytest.approx(1 / fit.C_)
    assert_same_fit(fit, reference(fit.alpha_).fit(X, y))
    assert fit.score(X, y) == pytest.approx(metrics.get_scorer(scoring)(fit, X, y))


def test_by_default_log_loss_chooses_and_score_is_accuracy():
    fit = lk.LogisticRegressionCV(alphas=ALPHAS).fit(X, y)
    np.testing.assert_allclose(fit.scores_[:, 0], by_hand(reference, X, y, StratifiedKFold(5).split(X, y)), 1e-6)
    assert fit.score(X, y) == np.mean(fit.predict(X) == y)


def test_scaling_is_learnt_inside_each_fold():
    skewed = X * np.where(np.arange(120) < 30, 20, 1)[:, None]
    fit = lk.LogisticRegressionCV(alphas=ALPHAS, cv=FOLDS, standardize=True).fit(skewed, y)
    expected = by_hand(lambda alpha: make_pipeline(StandardScaler(), reference(alpha)), skewed, y, FOLDS)
    np.testing.assert_allclose(fit.scores_[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("scoring", ["neg_log_loss", metrics.get_scorer("neg_log_loss")], ids=["name", "scorer"])
def test_weights_and_offsets_reach_every_fit_and_score(scoring):
    ratios = [0, 0.5, 1]
    fit = lk.LogisticRegressionCV(alphas=ALPHAS, l1_ratios=ratios, cv=FOLDS, scoring=scoring)
    fit.fit(X, y, WEIGHT, OFFSET)
    assert fit.coefs_paths_.shape == (3, 3, 3, 1, 7)
    for k, r, a in np.ndindex(fit.scores_.shape):
        (rows, out), (*coef, intercept) = FOLDS[k], fit.coefs_paths_[k, r, a, 0]
        l1, l2 = ALPHAS[a] * ratios[r], ALPHAS[a] * (1 - ratios[r])
        assert_optimal(X[rows], y[rows], np.array(coef), intercept, l1, l2, WEIGHT[rows], OFFSET[rows])
        loss = metrics.log_loss(y[out], special.expit(X @ coef + intercept + OFFSET)[out], sample_weight=WEIGHT[out])
        assert fit.scores_[k, r, a] == pytest.approx(-loss)
    r, a = np.unravel_index(fit.scores_.mean(axis=0).argmax(), (3, 3))
    assert (fit.l1_ratio_, fit.alpha_) == (ratios[r], ALPHAS[a])
    assert fit.score(X, y, offset=OFFSET) == pytest.approx(-metrics.log_loss(y, fit.predict_proba(X, OFFSET)))


def test_folds_may_repeat_rows_skip_rows_or_be_masks():
    folds = [(np.r_[0:60, 0:30], np.arange(70, 100)), (np.arange(120) < 80, np.arange(120) >= 90)]
    fit = lk.LogisticRegressionCV(alphas=ALPHAS, cv=folds).fit(X, y)
    np.testing.assert_allclose(fit.scores_[:, 0], by_hand(reference, X, y, folds), rtol=1e-6)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(("cv", "splitter"), [(3, StratifiedGroupKFold(3)), (GroupKFold(4), GroupKFold(4))])
def test_groups_are_kept_whole(cv, splitter, routing):
    pipeline = make_pipeline(lk.LogisticRegressionCV(alphas=ALPHAS, cv=cv))
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline.fit(X, y, **{"groups" if routing else "logisticregressioncv__groups": GROUPS})
    expected = by_hand(reference, X, y, splitter.split(X, y, GROUPS))
    np.testing.assert_allclose(pipeline[0].scores_[:, 0], expected, rtol=1e-6)


def test_a_scorer_gets_the_weights_that_it_asks_for():
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = metrics.get_scorer("accuracy").set_score_request(sample_weight="value")
        fit = lk.LogisticRegressionCV(alphas=[1], cv=FOLDS, scoring=scorer).fit(X, y, value=WEIGHT)
        assert fit.score(X, y, value=WEIGHT) == pytest.approx(np.average(fit.predict(X) == y, weights=WEIGHT))
    rows, out = FOLDS[0]
    assert fit.scores_[0, 0, 0] == pytest.approx(reference().fit(X[rows], y[rows]).score(X[out], y[out], WEIGHT[out]))


def test_a_nested_search_routes_weights_without_a_request_for_the_default_scorer():
    with sklearn.config_context(enable_metadata_routing=True):
        model = lk.LogisticRegressionCV(alphas=ALPHAS, cv=3).set_fit_request(sample_weight=True)
        search = GridSearchCV(model, {"rule": ["best"]}, cv=2, error_score="raise").fit(X, y, sample_weight=WEIGHT)
    assert_same_fit(search.best_estimator_, lk.LogisticRegressionCV(alphas=ALPHAS, cv=3).fit(X, y, WEIGHT))


def test_one_standard_error_takes_the_largest_alpha_within_it():
    best, cautious = (lk.LogisticRegressionCV(alphas=30, rule=rule).fit(X, y) for rule in ("best", "1se"))
    scores = best.scores_[:, 0]
    at_best = scores[:, best.alphas_ == best.alpha_]
    within = scores.mean(axis=0) >= at_best.mean() - at_best.std(ddof=1) / np.sqrt(5)
    assert best.alpha_ < cautious.alpha_ == best.alphas_[within].max()


@pytest.mark.parametrize("ratio", [0, 1])
def test_the_grid_follows_the_units_and_brackets_the_best(ratio):
    plain, large = (lk.LogisticRegressionCV(l1_ratios=[ratio]).fit(X * unit, y) for unit in (1, 1000))
    np.testing.assert_allclose(large.alphas_, plain.alphas_ * 1000 ** (2 - ratio), rtol=1e-6)
    assert plain.alphas_[0] > plain.alpha_ > plain.alphas_[-1]


@pytest.mark.parametrize("ratio", [0, 1])
def test_one_column_in_huge_units_does_not_hide_the_others(ratio):
    noise = np.random.default_rng(1).normal(size=(120, 1)) * 1e7
    fit = lk.LogisticRegressionCV(alphas=20, l1_ratios=[ratio]).fit(np.hstack([X, noise]), y)
    assert fit.score(np.hstack([X, noise]), y) > reference().fit(X, y).score(X, y) - 0.05


def test_a_ridge_on_many_columns_tries_weak_penalties_only_if_the_score_asks():
    words = sparse.random_array((3000, 1200), density=0.005, format="csr", random_state=0)
    noise = np.random.default_rng(1).random(3000) < 0.3
    deepest = lk.path(words, noise, alphas=2, l1_ratio=0).alphas.min()
    assert lk.LogisticRegressionCV(cv=2).fit(words, noise).alphas_.min() == pytest.approx(100 * deepest)
    revealing = sparse.hstack([words, noise[:, None] * 1.0])
    assert lk.LogisticRegressionCV(cv=2).fit(revealing, noise).alpha_ < deepest


def test_Cs_mean_what_they_did():
    np.testing.assert_allclose(lk.LogisticRegressionCV(Cs=5).fit(X, y).Cs_, np.logspace(-4, 4, 5))
    fit = lk.LogisticRegressionCV(Cs=[0.5, np.inf], penalty="l1", l1_ratios=None, solver="saga").fit(X, y)
    assert (fit.alphas_.tolist(), fit.l1_ratio_) == ([2, 0], 1)


def test_without_refit_the_folds_best_fits_are_averaged():
    fit = lk.LogisticRegressionCV(alphas=ALPHAS, cv=FOLDS, refit=False).fit(X, y)
    alphas = np.take(ALPHAS, np.argmax(by_hand(reference, X, y, FOLDS), axis=1))
    coefs = [reference(alpha).fit(X[rows], y[rows]).coef_ for alpha, (rows, _) in zip(alphas, FOLDS, strict=True)]
    np.testing.assert_allclose(fit.coef_, np.mean(coefs, axis=0), rtol=1e-6)
    assert fit.alpha_ == pytest.approx(alphas.mean())
    assert not hasattr(fit, "model_")


@pytest.mark.parametrize(("ratios", "grid"), [(None, (3,)), ([0, 1], (3, 2))])
def test_the_older_shapes_are_on_offer(ratios, grid):
    X, y = numbers(classes=3)
    fit = lk.LogisticRegressionCV(Cs=3, cv=2, l1_ratios=ratios, use_legacy_attributes=True).fit(X, y)
    assert list(fit.scores_) == list(fit.coefs_paths_) == [0, 1, 2]
    assert (fit.scores_[1].shape, fit.coefs_paths_[1].shape) == ((2, *grid), (2, *grid, 5))
    assert (fit.n_iter_.shape, fit.C_.shape) == ((1, 2, *grid), (3,))


def test_a_frame_with_a_level_in_one_row_is_tuned_and_pickled():
    frame, y = mixed()
    frame.loc[0, "town"] = "Hull"
    fit = pickle.loads(pickle.dumps(lk.LogisticRegressionCV(standardize=True).fit(frame, y)))
    assert_same_fit(fit, lk.LogisticRegression(alpha=fit.alpha_, standardize=True).fit(frame, y))
    assert "town[Hull]" in fit.model_.coef


@pytest.mark.parametrize("refit", [True, False])
def test_a_fold_that_trains_on_one_class_warns_and_does_not_choose(refit):
    folds = [*FOLDS, (np.flatnonzero(y == 0), np.flatnonzero(y == 1))]
    with pytest.warns(UserWarning, match='Fold 4 has no training rows of class "1"'):
        fit = lk.LogisticRegressionCV(alphas=ALPHAS, cv=folds, refit=refit).fit(X, y)
    assert_same_fit(fit, lk.LogisticRegressionCV(alphas=ALPHAS, cv=FOLDS, refit=refit).fit(X, y))


def test_fits_that_stop_short_are_counted_in_one_warning():
    with pytest.warns(sklearn.exceptions.ConvergenceWarning, match="9 of 9 fits"):
        fit = lk.LogisticRegressionCV(alphas=ALPHAS, cv=3, max_iter=0, refit=False).fit(X, y)
    assert not fit.diagnosis_.converged


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alphas": 0}, "alphas"),
        ({"alphas": [1, -1]}, r"alphas\[1\]"),
        ({"alphas": 3, "Cs": 3}, "not both"),
        ({"Cs": [1, 0]}, "Cs"),
        ({"l1_ratios": [0, 2]}, r"l1_ratios\[1\]"),
        ({"cv": 1}, "cv"),
        ({"cv": 500}, "cv cannot split"),
        ({"cv": "five"}, "cv must"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 999], [1])]}, "cv cannot split"),
        ({"scoring": "rocauc"}, 'Did you mean "roc_auc"'),
        ({"rule": "min"}, "rule"),
        ({"rule": "1se", "refit": False}, "refit=True"),
        ({"penalty_factor": [0] * 6}, "No column is penalised"),
    ],
    ids=str,
)
def test_a_bad_argument_is_refused_by_name(settings, message):
    with pytest.raises(lk.InputError, match=message):
        lk.LogisticRegressionCV(**settings).fit(X, y)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_column_in_huge_units_does_not_make_the_grid_miss_the_best_alpha(l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 60))
    y, X = X[:, :20].sum(axis=1) > rng.logistic(size=300), X * np.append(np.ones(59), 1e9)
    found = lk.LogisticRegressionCV(cv=3, l1_ratios=[l1_ratio]).fit(X, y)
    fine = lk.LogisticRegressionCV(cv=3, l1_ratios=[l1_ratio], alphas=np.geomspace(100, 0.01, 30)).fit(X, y)
    assert (np.diff(found.alphas_) < 0).all()
    assert found.scores_.mean(axis=0).max() > 1.03 * fine.scores_.mean(axis=0).max()
