import gc
import pickle
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse, special
from sklearn import exceptions
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import logitkit as lk
from tests.estimators.problems import assert_optimal, assert_same_fit, numbers, reference

X, y = numbers()
WEIGHT, OFFSET = np.arange(120) % 4, np.linspace(-1, 2, 120)


# The checks fit tiny samples, whose folds may lack a class.
@pytest.mark.filterwarnings("ignore::logitkit.SeparationWarning", "ignore:Fold .* has no", "ignore:The least pop")
@estimator_checks.parametrize_with_checks([lk.LogisticRegression(), lk.LogisticRegressionCV(alphas=2, cv=2)])
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [lk.LogisticRegression(), lk.LogisticRegressionCV(alphas=2, cv=2)])
def test_feature_names_are_checked_as_scikit_learn_expects(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "settings", [{}, {"fit_intercept": False}, {"class_weight": "balanced"}, {"class_weight": {1: 3}}], ids=str
)
def test_the_fit_and_every_prediction_are_scikit_learns(classes, settings):
    X, y = numbers(classes=classes)
    ours = lk.LogisticRegression(alpha=2, **settings).fit(X, y, WEIGHT)
    theirs = reference(2, **settings).fit(X, y, WEIGHT)
    assert_same_fit(ours, theirs)
    for method in ("decision_function", "predict_proba", "predict_log_proba", "predict"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-6, strict=True)
    assert ours.score(X, y, WEIGHT) == theirs.score(X, y, WEIGHT)
    assert ours.n_iter_.shape == theirs.n_iter_.shape


@pytest.mark.parametrize(
    ("settings", "l1", "l2"),
    [
        ({"C": 0.25, "solver": "lbfgs", "n_jobs": -1, "multi_class": "multinomial"}, 0, 4),
        ({"C": np.inf}, 0, 0),
        ({"penalty": None}, 0, 0),
        ({"penalty": "l2", "l1_ratio": None, "dual": True, "solver": "liblinear"}, 0, 1),
        ({"penalty": "l1", "C": 0.1}, 10, 0),
        ({"penalty": "elasticnet", "l1_ratio": 0.25, "C": 0.125}, 2, 6),
        ({"alpha": 8, "l1_ratio": 0.25, "C": "deprecated", "penalty": "deprecated"}, 2, 6),
    ],
    ids=str,
)
def test_old_and_new_arguments_give_their_penalty(settings, l1, l2):
    fit = lk.LogisticRegression(**settings).fit(X, y)
    assert_optimal(X, y, fit.coef_[0], fit.intercept_[0], l1, l2)


def test_every_argument_of_scikit_learns_is_accepted():
    assert_same_fit(lk.LogisticRegression(**reference().get_params()).fit(X, y), reference().fit(X, y))


@pytest.mark.parametrize("settings", [{"penalty": None, "C": 3}, {"penalty": "l2", "l1_ratio": 0.5}])
def test_an_argument_that_penalty_overrules_warns(settings):
    with pytest.warns(UserWarning, match="ignored"):
        lk.LogisticRegression(**settings).fit(X, y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"multi_class": "ovr"}, "OneVsRestClassifier"),
        ({"alpha": 2, "C": 2}, "not both"),
        ({"alpha": -1}, "alpha"),
        ({"alpha": np.nan}, "alpha"),
        ({"alpha": "cv"}, "alpha"),
        ({"C": 0}, "C must"),
        ({"l1_ratio": 2}, "l1_ratio.*0 to 1"),
        ({"penalty": "l3"}, "penalty"),
        ({"penalty": "elasticnet", "l1_ratio": None}, "needs an l1_ratio"),
        ({"solver": "adam"}, "solver"),
        ({"tol": -1}, "tol"),
        ({"max_iter": 2.5}, "max_iter"),
        ({"fit_intercept": "no"}, "fit_intercept"),
        ({"handle_unknown": "skip"}, "handle_unknown"),
        ({"class_weight": "even"}, "class_weight"),
        ({"class_weight": {"1": 2}}, "class_weight names '1'"),
        ({"class_weight": {1: -2}}, "class_weight for 1"),
        ({"penalty_factor": [1, 1]}, "2 entries, but X has 4"),
        ({"penalty_factor": [1, 1, -1, 1]}, r"penalty_factor\[2\]"),
    ],
    ids=str,
)
def test_a_bad_argument_is_refused_by_name(settings, message):
    with pytest.raises(lk.InputError, match=message):
        lk.LogisticRegression(**settings).fit(X, y)


def test_factors_scaling_weights_and_an_offset_work_together():
    wide, factors = X * [1, 30, 0.1, 1], np.array([0, 1, 2, 9])
    fit = lk.LogisticRegression(alpha=6, l1_ratio=0.5, penalty_factor=factors, standardize=True)
    fit.fit(wide, y, WEIGHT, OFFSET)
    spread = np.repeat(wide, WEIGHT, axis=0).std(axis=0)
    l1, l2 = 3 * factors * spread, 3 * factors * spread**2
    assert_optimal(wide, y, fit.coef_[0], fit.intercept_[0], l1, l2, WEIGHT, OFFSET)
    expected = special.expit(wide @ fit.coef_[0] + fit.intercept_ + OFFSET)
    np.testing.assert_allclose(fit.predict_proba(wide, offset=OFFSET)[:, 1], expected)
    assert fit.score(wide, y, offset=OFFSET) == np.mean((expected > 0.5) == y)


@pytest.mark.parametrize("category", [lk.ConvergenceWarning, exceptions.ConvergenceWarning])
def test_stopping_short_warns_under_either_name(category):
    with pytest.warns(category) as caught:
        fit = lk.LogisticRegression(max_iter=1).fit(X, y)
    assert caught[0].filename == __file__
    assert not fit.diagnosis_.converged
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", category)
        fit.fit(X, y)


def test_the_diagnosis_names_the_frames_columns():
    frame = pd.DataFrame({"dose": X[:, 0], "twice": 2 * X[:, 0]})
    with pytest.warns(lk.AliasWarning, match="twice"):
        assert lk.LogisticRegression(alpha=0).fit(frame, y).diagnosis_.aliased == ["twice"]
    with pytest.warns(lk.SeparationWarning, match="dose"):
        fit = lk.LogisticRegression(alpha=0).fit(frame[["dose"]], frame.dose > 0)
    assert fit.diagnosis_.separated["dose"] == "+"


def test_an_unpenalised_fit_has_standard_errors():
    flag, y = np.repeat([0, 0, 1, 1], [30, 10, 5, 15]), np.repeat([0, 1, 0, 1], [30, 10, 5, 15])
    model = lk.LogisticRegression(alpha=0).fit(flag[:, None], y).model_
    assert model.coef["x0"] == pytest.approx(np.log(9))
    assert model.std_err["x0"] == pytest.approx(np.sqrt(1 / 30 + 1 / 10 + 1 / 5 + 1 / 15))


def test_a_warm_start_saves_steps_and_survives_other_columns():
    X, y = numbers(70_000, classes=3)  # A small problem takes one step from any start.
    fit = lk.LogisticRegression(warm_start=True, tol=1e-9)
    cold = fit.fit(X, y).n_iter_[0]
    assert fit.sparsify().fit(X, y).n_iter_[0] < cold - 2
    assert_same_fit(fit.fit(X[:, :2], y), reference().fit(X[:, :2], y))


def test_a_fit_keeps_no_training_data():
    rows, labels = numbers(5000)
    fit, alive = lk.LogisticRegression(alpha=0).fit(rows, labels), weakref.ref(rows)
    gc.disable()  # Counting references alone must free it.
    del rows
    is_freed = alive() is None
    gc.enable()
    assert is_freed
    assert len(pickle.dumps(fit)) < 5000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict_proba(X), fit.predict_proba(X))


def test_sparsify_shrinks_a_lasso_and_changes_no_prediction():
    rows, labels = numbers(40, 3000)
    fit = lk.LogisticRegression(alpha=5, l1_ratio=1).fit(rows, labels)
    size, expected = len(pickle.dumps(fit)), fit.predict_proba(rows)
    assert len(pickle.dumps(fit.sparsify())) < size / 5
    np.testing.assert_array_equal(fit.predict_proba(rows), expected)


def test_a_refused_fit_leaves_the_last_one_whole():
    fit = lk.LogisticRegression().fit(X, y)
    before = fit.predict(X)
    with pytest.raises(lk.InputError):
        fit.fit(pd.DataFrame({"a": [1, np.nan]}), ["no", "yes"])
    np.testing.assert_array_equal(fit.predict(X), before)


def test_coefficients_set_by_hand_predict_to_the_far_tails():
    model = lk.LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = np.array([[1]]), np.array([0]), np.array(["no", "yes"])
    logit = np.array([[-2000.0], [-500], [-40], [0], [40], [500], [2000]])
    np.testing.assert_allclose(model.predict_proba(logit), special.expit(logit * [-1, 1]), rtol=1e-14, atol=1e-300)
    assert model.predict_log_proba(logit)[0].tolist() == [0, -2000]
    assert model.predict(logit).tolist() == ["no"] * 4 + ["yes"] * 3


@pytest.mark.parametrize("classes", [2, 11])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
def test_equal_rows_get_equal_predictions_alone_or_among_many(classes, form):
    rows, labels = numbers(300, 37, classes)
    fit = lk.LogisticRegression().fit(rows, labels)
    many = fit.predict_proba(form(np.tile(rows[:3], (20_001, 1))))
    assert many.flags.c_contiguous
    np.testing.assert_array_equal(many, np.tile(many[:3], (20_001, 1)))
    np.testing.assert_array_equal(fit.predict_proba(form(rows[:3])), many[:3])
    np.testing.assert_allclose(fit.predict_proba(form(rows[:1])), many[:1], rtol=1e-13)


def test_it_works_inside_scikit_learns_tools():
    frame = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler(), lk.LogisticRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"logisticregression__C": [1e-6, 1]}, cv=2, scoring="neg_log_loss").fit(frame, y)
    assert search.best_params_ == {"logisticregression__C": 1}
    assert search.best_estimator_[-1].feature_names_in_.tolist() == list("abcd")
    assert RFE(lk.LogisticRegression()).fit(X, y).ranking_.tolist() == RFE(reference()).fit(X, y).ranking_.tolist()


@pytest.mark.parametrize("settings", [{"penalty": "l1"}, {"l1_ratio": 1}])
def test_feature_selection_keeps_what_the_lasso_keeps(settings):
    selector = SelectFromModel(lk.LogisticRegression(alpha=3, **settings)).fit(X, y)
    np.testing.assert_array_equal(selector.get_support(), selector.estimator_.coef_[0] != 0)


@pytest.mark.filterwarnings("ignore::logitkit.SeparationWarning")
def test_one_of_three_classes_may_have_no_weight():
    labels = np.where(np.arange(120) == 0, -1, y)
    fit = lk.LogisticRegression().fit(X, labels, sample_weight=labels >= 0)
    expected = reference(0.5).fit(X[1:], y[1:]).predict_proba(X)  # Two symmetric rows halve the penalty.
    np.testing.assert_allclose(fit.predict_proba(X), np.column_stack([np.zeros(120), expected]), atol=1e-6)
    assert BaggingClassifier(lk.LogisticRegression(), 4, random_state=0).fit(X, labels).score(X, labels) > 0.6


def test_weights_and_offsets_are_routed():
    with sklearn.config_context(enable_metadata_routing=True):
        model = lk.LogisticRegression().set_fit_request(sample_weight=True, offset="base")
        pipeline = make_pipeline(model.set_predict_proba_request(offset="base"))
        routed = pipeline.fit(X, y, sample_weight=WEIGHT, base=OFFSET).predict_proba(X, base=OFFSET)
    direct = lk.LogisticRegression().fit(X, y, WEIGHT, OFFSET).predict_proba(X, OFFSET)
    np.testing.assert_array_equal(routed, direct)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_fit_keeps_the_means_that_its_rows_had(order):
    rng = np.random.default_rng(0)
    X, weight = np.array(rng.normal(3, 1, (40_003, 61)), order=order), rng.random(40_003)
    fit = lk.LogisticRegression().fit(X, X[:, 0] + rng.logistic(size=len(X)) > 3, weight)
    row, means = X[:1].copy(), np.average(X, axis=0, weights=weight)
    X[:] = 0
    np.testing.assert_allclose(fit.model_.contributions(row).iloc[:, :-1], (row - means) * fit.coef_, atol=1e-12)
