import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from logitkit import ConvergenceWarning, GradientDescentClassifier, InputError, SeparationWarning

IRIS, SPECIES = load_iris(return_X_y=True)
stops_short = pytest.mark.filterwarnings("ignore::logitkit.ConvergenceWarning")


def overlapping(n=200, p=3, classes=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, np.argmax(X @ rng.normal(size=(p, classes)) * 1.5 + rng.gumbel(size=(n, classes)), axis=1)


def complaint(model, X, y):
    with pytest.warns(ConvergenceWarning) as caught:
        model.fit(X, y)
    (warning,) = caught
    assert np.isfinite(model.coef_).all()
    return str(warning.message)


@stops_short
@parametrize_with_checks([GradientDescentClassifier(0.01, 500), GradientDescentClassifier(0.01, 500, alpha=1.0)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("width", "coef", "intercept"),
    [(3.1, [-1.48102123, 1.37684754], 3.773931680340649), (3.6, [-1.48480644, 1.38210154], 3.772127642546061)],
    ids=["old UCI copy", "corrected copy"],
)
def test_the_published_descent_on_setosa_has_no_optimum_to_reach(width, coef, intercept):
    X, y = IRIS[:100, :2].copy(), SPECIES[:100] == 0
    X[37, 1] = width
    model = GradientDescentClassifier(0.001, 10_000, coef_init=[1, 1], intercept_init=4)
    assert "separated" in complaint(model, X, y)
    np.testing.assert_allclose(model.coef_[0], coef, rtol=0, atol=1e-8)
    assert model.intercept_[0] == pytest.approx(intercept, abs=1e-12)
    with pytest.warns(SeparationWarning, match="no optimum"):
        distance = model.distance_from_optimum(X, y)
    assert (distance.exists, distance.coef, distance.coef_distance) == (False, None, np.inf)


@stops_short
@pytest.mark.parametrize("seed", range(3))
def test_the_published_descent_on_unit_rows_oscillates_and_gets_31_of_33(seed):
    order = np.arange(50, 150)
    np.random.RandomState(1).shuffle(order)
    X, y = IRIS[order], SPECIES[order]
    model = GradientDescentClassifier(0.1, 4000, reduction="sum", random_state=seed)
    assert (make_pipeline(Normalizer(), model).fit(X[:67], y[:67]).predict(X[67:]) == y[67:]).sum() == 31
    assert model.stable_rate_ < 0.1
    assert 200 < np.flatnonzero(np.diff(model.history_.loss) > 0).max() < 300


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"learning_rate": 2}, 1e-7), ({"learning_rate": 1, "batch_size": 10, "decay": 0.05}, 5e-3)],
)
def test_it_reaches_scikit_learns_optimum_and_knows_how_closely(classes, options, tolerance):
    X, y = overlapping(classes=classes)
    weight = np.arange(len(y)) % 3
    model = GradientDescentClassifier(alpha=1.0, random_state=0, **options).fit(X, y, weight)
    exact = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, weight)
    np.testing.assert_allclose(model.coef_, exact.coef_, atol=tolerance)
    distance = model.distance_from_optimum(X, y, weight)
    np.testing.assert_allclose(distance.coef, exact.coef_, atol=1e-8)
    apart = np.append(model.coef_ - exact.coef_, model.intercept_ - exact.intercept_)
    assert distance.coef_distance == pytest.approx(np.linalg.norm(apart), abs=1e-7)
    assert distance.loss == pytest.approx(model.history_.loss[-1])


def test_a_repeated_column_does_not_hide_arrival():
    X, y = overlapping()
    X = X[:, [0, 1, 2, 2]]
    assert GradientDescentClassifier(1, random_state=0).fit(X, y).distance_from_optimum(X, y).coef_distance < 0.01


def test_coefficients_that_change_nothing_are_at_no_distance():
    X, y = np.zeros((6, 2)), [0, 1] * 3
    assert GradientDescentClassifier(random_state=0).fit(X, y).distance_from_optimum(X, y).coef_distance < 1e-9


def test_a_flag_with_no_events_leaves_no_optimum():
    X, y = overlapping()
    X[:, 2] = (y == 0) & (np.arange(len(y)) < 10)
    with pytest.warns(SeparationWarning):
        assert not GradientDescentClassifier(1).fit(X, y).distance_from_optimum(X, y).exists


@stops_short
def test_the_random_start_is_uniform_within_one_over_root_p():
    model = GradientDescentClassifier(n_iterations=0, random_state=0).fit(*overlapping(10, 400))
    assert 0.049 < -model.coef_.min() < 0.05
    assert 0.049 < model.coef_.max() < 0.05
    assert model.intercept_ == 0


@pytest.mark.parametrize("options", [{}, {"reduction": "sum"}, {"batch_size": 20}, {"alpha": 500.0}])
@pytest.mark.parametrize("n", [200, 200_000])
def test_the_rate_that_the_warning_offers_cures_the_overshoot(options, n):
    X, y = overlapping(n)
    model = GradientDescentClassifier(300, 5, random_state=0, **options)
    offered = float(re.search(r"overshoot: any rate below (\S+)", complaint(model, X, y))[1])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        loss = model.set_params(learning_rate=offered / 2).fit(X, y).history_.loss
    assert loss[-1] < loss[0]
    assert "batch_size" in options or (np.diff(loss) <= 1e-15).all()


@stops_short
def test_the_stable_rate_is_tight_where_the_optimum_has_the_greatest_curvature():
    X, y = np.array([[1.0], [1], [3], [3]]), [0, 1, 0, 1]
    bound = GradientDescentClassifier().fit(X, y).stable_rate_
    below, above = (GradientDescentClassifier(bound * f, coef_init=0.1).fit(X, y) for f in (0.98, 1.02))
    assert abs(below.coef_) < 1e-9
    assert abs(above.coef_) > 1e-3


def test_each_cause_is_named():
    X, y = overlapping()
    start = {"coef_init": 0, "random_state": 0}
    assert "is small" in complaint(GradientDescentClassifier(1e-5, **start), X, y)
    assert "Lower decay" in complaint(GradientDescentClassifier(3, decay=1e4, batch_size=100, coef_init=-3), X, y)
    assert "Raise n_iterations" in complaint(GradientDescentClassifier(3, 1, coef_init=-3), X, y)
    assert "noisy" in complaint(GradientDescentClassifier(0.45, 20, batch_size=1, **start), X, y)
    assert "column 2 has a mean of" in complaint(
        GradientDescentClassifier(0.1, 100, **start), X + np.array([0, 0, 6]), y
    )
    frame = pd.DataFrame(X * [1, 1000, 1], columns=["a", "income", "c"])
    model = GradientDescentClassifier(**start)
    assert re.search('StandardScaler.*"income"', complaint(model, frame, y))
    make_pipeline(StandardScaler(), model).fit(frame, y)


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize(("options", "scale"), [({"learning_rate": 1e308}, 1), ({"alpha": 1e6}, 1), ({}, 1e200)])
def test_it_never_overflows(options, scale, batch_size):
    X, y = overlapping()
    model = GradientDescentClassifier(batch_size=batch_size, **options)
    assert "diverged" in complaint(model, X * scale, y)
    assert np.isfinite(model.history_.loss).all()
    assert np.isfinite(model.predict_proba(X)).all()


@stops_short
@pytest.mark.parametrize("batch_size", [None, 1, 16])
def test_partial_fit_on_the_same_rows_is_fit(batch_size):
    X, y = overlapping(classes=3)
    whole, stream = (
        GradientDescentClassifier(0.1, 5, batch_size=batch_size, decay=1, alpha=2, random_state=0) for _ in "ab"
    )
    for _ in range(5):
        stream = pickle.loads(pickle.dumps(stream.partial_fit(X, y)))
    np.testing.assert_allclose(stream.coef_, whole.fit(X, y).coef_, rtol=1e-12)
    np.testing.assert_allclose(stream.history_.loss, whole.history_.loss, rtol=1e-12)


def test_a_stream_of_single_rows_takes_the_textbook_steps():
    X, y = overlapping(20)
    model, coef, intercept = GradientDescentClassifier(0.5, coef_init=0), np.zeros(3), 0.0
    for row, label in zip(X, y, strict=True):
        model.partial_fit([row], ["ab"[label]], classes=["b", "a"])
        error = expit(row @ coef + intercept) - label
        coef, intercept = coef - 0.5 * error * row, intercept - 0.5 * error
    np.testing.assert_allclose([*model.coef_[0], *model.intercept_], [*coef, intercept], rtol=1e-12)


@pytest.mark.parametrize("classes", [None, 3, "ab", [0]])
def test_a_first_chunk_of_one_class_needs_a_list_of_classes(classes):
    with pytest.raises(InputError, match=r"\[0, 1\]"):
        GradientDescentClassifier().partial_fit([[1.0]], [0], classes=classes)


def test_a_bad_chunk_leaves_the_stream_as_it_was():
    X, y = overlapping()
    model = GradientDescentClassifier().partial_fit(X, y)
    before = pickle.dumps(model)
    for chunk, message in [
        (([[1, np.nan, 0]], [1]), "NaN in row 0, column 1"),
        ((X[:1], [7]), "not among the classes"),
    ]:
        with pytest.raises(InputError, match=message):
            model.partial_fit(*chunk)
    assert pickle.dumps(model) == before


@stops_short
def test_sparse_rows_and_categories_descend_as_their_dense_form():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"level": pd.Categorical(rng.integers(60, size=2000)), "x": rng.normal(size=2000)})
    dense, y = np.column_stack([pd.get_dummies(frame.level), frame.x]), rng.integers(3, size=2000)
    model = GradientDescentClassifier(0.1, 2, batch_size=1, alpha=5, random_state=0)
    expected = model.fit(dense, y).coef_
    for X in (frame, sparse.csc_array(dense)):
        np.testing.assert_allclose(model.fit(X, y).coef_, expected, atol=1e-12)


@stops_short
def test_a_wide_model_needs_a_penalty_to_be_measured():
    X, y = sparse.eye_array(20, 50_000, format="csr"), np.arange(20) % 2
    model = GradientDescentClassifier(1, 100, reduction="sum", coef_init=0, alpha=0.1).fit(X, y)
    assert model.distance_from_optimum(X, y).coef_distance < 1e-6
    with pytest.raises(InputError, match="limited to 6,000 coefficients"):
        model.set_params(alpha=0).distance_from_optimum(X, y)


@stops_short
def test_it_keeps_no_rows():
    assert len(pickle.dumps(GradientDescentClassifier(n_iterations=2).fit(*overlapping(20_000)))) < 5000


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0},
        {"n_iterations": 2.5},
        {"batch_size": 0},
        {"reduction": "avg"},
        {"coef_init": [1, 2]},
        {"intercept_init": np.nan},
        {"intercept_init": 1, "fit_intercept": False},
        {"decay": -1},
        {"random_state": "seed"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        GradientDescentClassifier(**options).fit(*overlapping())
