"""The estimators among scikit-learn's own tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import cross_val_score

import logitkit as lk
from tests.deploy.models import rows

FRAME = rows().assign(size=lambda frame: pd.Categorical(frame.k, [10, 1, 2]))
MIXED = ["x", "g", "size", "z", "flag", "城市"]


@pytest.mark.parametrize("target", ["y", "c"])
@pytest.mark.parametrize(
    "X", [FRAME[MIXED], FRAME[["x", "z"]], FRAME[["x", "z"]].to_numpy()], ids=["mixed", "numbers", "array"]
)
@pytest.mark.parametrize(
    "fit",
    [
        lk.LogisticRegression(),
        lk.LogisticRegression(alpha=0, fit_intercept=False),
        lk.LogisticRegressionCV(alphas=2, cv=2),
    ],
)
def test_to_sklearn_has_the_same_probabilities_and_nothing_of_ours(fit, X, target):
    plain = fit.fit(X, FRAME[target]).to_sklearn()
    np.testing.assert_allclose(plain.predict_proba(X), fit.predict_proba(X), rtol=1e-12)
    np.testing.assert_array_equal(plain.predict(X), fit.predict(X))
    assert b"logitkit" not in pickle.dumps(plain)


def test_to_sklearn_treats_a_new_level_as_we_do():
    fit, new = lk.LogisticRegression(alpha=0).fit(FRAME[MIXED], FRAME.y), FRAME[MIXED].assign(g="new")
    with pytest.raises(ValueError, match="unknown categories"):
        fit.to_sklearn().predict(new)
    fit.set_params(handle_unknown="ignore")
    np.testing.assert_allclose(fit.to_sklearn().predict_proba(new), fit.predict_proba(new), rtol=1e-12)
    with pytest.raises(lk.InputError, match="no ordinal model"):
        lk.OrdinalLogisticRegression().fit(FRAME[["x"]], FRAME.c).to_sklearn()


def test_each_coefficient_has_a_name_and_each_column_an_importance():
    X = FRAME[["x", "g", "p_no"]]
    fit = lk.LogisticRegression(alpha=0).fit(X, FRAME.y)
    named = pd.Series(fit.coef_[0], fit.coef_names_)
    np.testing.assert_allclose(named, lk.fit("y ~ x + g + p_no", FRAME).coef[named.index], rtol=1e-6)
    np.testing.assert_allclose(fit.feature_importances_, [abs(named.x), np.ptp([0, *named[1:3]]), abs(named.p_no)])
    selector = SelectFromModel(lk.LogisticRegression(), importance_getter="feature_importances_", max_features=1)
    assert list(selector.fit(X, FRAME.y).get_feature_names_out()) == ["x"]
    selector = RFE(lk.LogisticRegression(), n_features_to_select=1).fit(pd.get_dummies(X), FRAME.y)
    assert list(selector.get_feature_names_out()) == ["x"]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_bagging_goes_on_when_a_resample_has_one_class(n_classes):
    X, y = FRAME[["x", "z"]].to_numpy(), np.append(np.arange(1, n_classes), np.zeros(241 - n_classes, int))
    with pytest.warns(lk.SeparationWarning, match="has a weight of zero"):
        bag = BaggingClassifier(lk.LogisticRegression(), 30, random_state=0).fit(X, y)
    alone = next(fit for fit in bag.estimators_ if "weight of zero" in " ".join(fit.diagnosis_.notes))
    np.testing.assert_allclose(alone.predict_proba(X)[:, 0], 1, rtol=1e-15)
    assert 0 < bag.predict_proba(X)[:, 1].mean() < 0.05


def test_one_class_without_an_intercept_has_scikit_learns_optimum():
    X, y = FRAME[["x", "z"]].to_numpy() + 1, np.arange(240) < 3
    with pytest.warns(lk.SeparationWarning, match="has a weight of zero"):
        found = lk.LogisticRegression(fit_intercept=False).fit(X, y, 1.0 - y)
    wanted = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12).fit(X, y, 1.0 - y)
    np.testing.assert_allclose(found.coef_, wanted.coef_, rtol=1e-7)


@pytest.mark.parametrize(
    ("labels", "scoring"),
    [
        ((1, 2), "recall"),
        ((1, 2), make_scorer(recall_score, pos_label=1)),
        (("a", "b"), make_scorer(recall_score, pos_label="a")),
    ],
)
def test_a_scorer_sees_the_users_labels(labels, scoring):
    X, y = FRAME[["x", "z"]], np.where(FRAME.y == "yes", labels[1], labels[0])
    found = lk.LogisticRegressionCV(alphas=[1], cv=3, scoring=scoring).fit(X, y).scores_.ravel()
    np.testing.assert_allclose(found, cross_val_score(lk.LogisticRegression(), X, y, cv=3, scoring=scoring))


def test_a_metric_that_wants_the_label_1_gets_the_second_class_where_there_is_none():
    fits = [
        lk.LogisticRegressionCV(alphas=2, cv=3, scoring="recall").fit(FRAME[["x"]], y)
        for y in (FRAME.y, FRAME.y == "yes")
    ]
    np.testing.assert_array_equal(fits[0].scores_, fits[1].scores_)


@pytest.mark.parametrize(
    ("fit", "steps"),
    [(lk.LogisticRegression(), 0), (lk.OrdinalLogisticRegression(), 0), (lk.LogisticRegressionCV(alphas=2, cv=3), 3)],
)
def test_callbacks(fit, steps):
    callback, heard = pytest.importorskip("sklearn.callback"), []

    class Listener(callback.FitCallback):
        def setup(self, estimator, context):
            heard.append("setup")

        def on_fit_task_begin(self, estimator, context):
            heard.append(context.task_name)

        def on_fit_task_end(self, estimator, context, *, X, y, fitted_estimator):
            heard.append(None if fitted_estimator is None else fitted_estimator.score(X, y))

        def teardown(self, estimator, context):
            heard.append("teardown")

    X = FRAME[["x", "z"]]
    fit.set_callbacks(Listener()).fit(X, FRAME.c)
    assert heard == ["setup", "fit", *["fold", None] * steps, fit.score(X, FRAME.c), "teardown"]


def test_the_scoring_monitor_sees_the_weighted_fit():
    pytest.importorskip("sklearn", minversion="1.10")
    from sklearn.callback import ScoringMonitor

    monitor, X, weight = ScoringMonitor(scoring_train="accuracy"), FRAME[["x", "z"]], FRAME.w.to_numpy()
    fit = lk.LogisticRegression().set_callbacks(monitor).fit(X, FRAME.y, weight)
    assert pytest.approx(fit.score(X, FRAME.y, weight)) in monitor.get_logs().train_scores[0].values()


@pytest.mark.parametrize("estimator", [lk.LogisticRegression, lk.OrdinalLogisticRegression, lk.LogisticRegressionCV])
def test_a_callback_gets_the_weights_and_other_metadata_that_it_requests(estimator):
    pytest.importorskip("sklearn", minversion="1.10")
    from sklearn.callback import FitCallback

    class Listener(FitCallback):
        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...
        def on_fit_task_end(self, estimator, context, *, sample_weight=None, tag=None):
            self.heard = sample_weight, tag

    with config_context(enable_metadata_routing=True):
        listener = Listener().set_on_fit_task_end_request(sample_weight=True, tag=True)
        estimator().set_callbacks(listener).fit(FRAME[["x", "z"]], FRAME.c, FRAME.w, tag="first")
    assert (listener.heard[0].tolist(), listener.heard[1]) == (FRAME.w.tolist(), "first")


@pytest.mark.parametrize("routing", [False, True])
def test_an_argument_of_fit_that_nothing_takes_is_refused(routing):
    with config_context(enable_metadata_routing=routing), pytest.raises(TypeError, match="weights"):
        lk.LogisticRegression().fit(FRAME[["x"]], FRAME.y, weights=FRAME.w)


@pytest.mark.parametrize("target", ["y", "c"])
def test_a_warm_start_takes_assigned_coefficients(target):
    X, y = FRAME[["x", "z"]], FRAME[target]
    wanted, warm = lk.LogisticRegression().fit(X, y), lk.LogisticRegression(warm_start=True, max_iter=0)
    warm.coef_, warm.intercept_ = wanted.coef_.tolist(), wanted.intercept_.tolist()
    np.testing.assert_allclose(warm.fit(X, y).coef_, wanted.coef_, atol=1e-8)
    for coef in wanted.coef_ * np.nan, wanted.coef_ + 1e3, np.ones((1, 5)):
        warm = lk.LogisticRegression(warm_start=True)
        warm.coef_ = coef
        np.testing.assert_allclose(warm.fit(X, y).coef_, wanted.coef_, atol=1e-5)


@pytest.mark.parametrize("estimator", [lk.LogisticRegression(), lk.LogisticRegressionCV(alphas=2, cv=2)])
def test_bfloat16_labels_and_weights_are_read(estimator):
    torch = pytest.importorskip("torch")
    X, y, weight = (
        torch.tensor(np.array(own, float)).bfloat16() for own in (FRAME[["x", "z"]], FRAME.y == "yes", FRAME.w)
    )
    right = estimator.fit(X, y, weight).predict(X) == y
    assert estimator.score(X, y, weight) == pytest.approx(np.average(right.numpy(), weights=FRAME.w))
