import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import logitkit as lk

pytestmark = pytest.mark.filterwarnings("ignore::logitkit.ConvergenceWarning")

IRIS, SPECIES = load_iris(return_X_y=True)
X, y = IRIS[50:, :2] - [6, 3], SPECIES[50:]
EXACT = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
LOWEST = log_loss(y, EXACT.predict_proba(X)) + (EXACT.coef_**2).sum() / 2 / len(y)


def descent(**options):
    return lk.GradientDescentClassifier(1.0, 30, **{"alpha": 1, "random_state": 0} | options).fit(X, y)


def drawn(plot, *arguments, **options):
    ax = Figure(layout="constrained").subplots()
    assert plot(*arguments, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    return {line.get_label(): line.get_xydata() for line in ax.lines}


@pytest.mark.parametrize("excess", [False, True])
def test_loss_curves_share_a_start_and_newton_ends_at_the_optimum(excess):
    models = {"full": descent(), "stochastic": descent(batch_size=1)}
    curves = drawn(lk.plot.loss_curves, models, X, y, excess=excess)
    for name, model in models.items():
        np.testing.assert_allclose(curves[name][:, 1], model.history_.loss - excess * LOWEST)
    assert curves["Newton"][0] == pytest.approx(curves["full"][0])
    assert curves["Newton"][-1, 1] == pytest.approx(0 if excess else LOWEST, abs=1e-12)


def test_the_path_runs_from_the_start_towards_the_optimum():
    model = descent()
    ways = drawn(lk.plot.descent_path, model, X, y, parameters=["x1", "Intercept"])
    assert ways["gradient descent"][-1].tolist() == [model.coef_[0, 1], model.intercept_[0]]
    for name in ("optimum", "Newton"):
        np.testing.assert_allclose(ways[name][-1], [EXACT.coef_[0, 1], EXACT.intercept_[0]], atol=1e-7)


def test_separated_classes_are_given_no_optimum():
    rows, labels = IRIS[:100, :2], SPECIES[:100]
    model = lk.GradientDescentClassifier(n_iterations=50).fit(rows, labels)
    assert drawn(lk.plot.descent_path, model, rows, labels).keys() == {"gradient descent", "start"}
    assert "limit (separated: no optimum)" in drawn(lk.plot.loss_curves, model, rows, labels)


def test_many_classes_have_loss_curves_but_no_surface():
    model = lk.GradientDescentClassifier(0.01, 20, alpha=1).fit(IRIS, SPECIES)
    curves = drawn(lk.plot.loss_curves, model, IRIS, SPECIES)
    assert curves["Newton"][-1, 1] == pytest.approx(curves["optimum"][0, 1])
    with pytest.raises(lk.InputError, match="two classes"):
        lk.plot.descent_path(model, IRIS, SPECIES)


def test_learning_curves_show_the_tables_means():
    curves = lk.learning_curves(X, y, sizes=[10, 40], n_repeats=3)
    for kind, points in drawn(lk.plot.learning_curves, curves).items():
        np.testing.assert_array_equal(points, curves.table[kind].reset_index())


def test_bad_arguments_are_named():
    with pytest.raises(lk.InputError, match="same alpha"):
        lk.plot.loss_curves({"a": descent(), "b": descent(alpha=2)}, X, y)
    with pytest.raises(lk.InputError, match="GradientDescentClassifier"):
        lk.plot.loss_curves(EXACT, X, y)
    with pytest.raises(lk.InputError, match='Did you mean "Intercept"'):
        lk.plot.descent_path(descent(), X, y, parameters=["x0", "intercept"])
