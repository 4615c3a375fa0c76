"""The tutorial's pictures in order, and the irises that they use.

Each function that fills a figure has its caption as its docstring.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_iris, make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler, normalize

from logitkit.estimators.logistic import LogisticRegression
from logitkit.report.plots import probabilities, style
from logitkit.teaching import plots
from logitkit.teaching.descent_classifier import GradientDescentClassifier
from logitkit.teaching.gaussian import GaussianClassifier
from logitkit.teaching.learning_curves import learning_curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OVERLAPPING = ("versicolor", "virginica")
SEPALS, PETALS = ["sepal length (cm)", "sepal width (cm)"], ["petal length (cm)", "petal width (cm)"]
HELD_OUT = 33


def bayes(figure: Figure) -> None:
    """Bayes' rule: one variance gives straight log odds, two give a parabola"""
    figure.set_size_inches(9, 5.6)
    x = np.linspace(-6, 6, 400)
    panels = figure.subplots(3, 2, sharex=True, sharey="row")
    cases = {"One variance: a line, and a sigmoid": (1.3, 1.3), "Two variances: a parabola, and no sigmoid": (0.9, 2.0)}
    for column, (title, spreads) in zip(panels.T, cases.items(), strict=True):
        densities, log_odds, probability = map(style.axes, column)
        curves = [
            np.exp(-(((x - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
            for mean, sd in zip((-1, 1.5), spreads, strict=True)
        ]
        for k, curve in enumerate(curves):
            densities.plot(x, curve, color=style.colour(k), linestyle=("-", "--")[k], label=f"class {k}")
            densities.fill_between(x, curve, color=style.colour(k), alpha=style.BAND_OPACITY, linewidth=0)
        for ax, height, even in (
            (log_odds, np.log(curves[1] / curves[0]), 0),
            (probability, curves[1] / sum(curves), 0.5),
        ):
            ax.axhline(even, color=style.GREY, linewidth=0.7, linestyle=":")
            ax.plot(x, height, color=style.INK, linewidth=2)
        style.heading(densities, title)
        log_odds.set_ylim(-9, 9)
        probability.set(xlabel="x", xlim=(x[0], x[-1]))
    for ax, name in zip(panels[:, 0], ("p(x | class)", "Log odds", "P(class 1 | x)"), strict=True):
        ax.set_ylabel(name)
    panels[0, 0].legend(frameon=False, fontsize=9)


def sigmoid(figure: Figure) -> None:
    """A fitted sigmoid, and the cross-entropy that it minimises"""
    left, right = _panels(figure, 2)
    X, y = irises(*OVERLAPPING)
    X = X[SEPALS[:1]]
    probabilities.sigmoid(LogisticRegression(alpha=0).fit(X, y), X, y, ax=left)
    style.heading(left, "The model")
    z = np.linspace(-5, 5, 200)
    for label in (0, 1):
        right.plot(
            z,
            np.logaddexp(0, z) - label * z,
            color=style.colour(label),
            ls=("-", "--")[label],
            lw=2,
            label=f"y = {label}",
        )
    right.set(xlabel="Log odds z", ylabel="log(1 + exp z) − y·z", xlim=(z[0], z[-1]))
    style.heading(right, "One row's loss")
    style.legend_below(right)


def descent_path(figure: Figure) -> None:
    """The way down, on a column as measured and on the same column standardised"""
    X, y = irises(*OVERLAPPING)
    X = X[SEPALS[:1]]
    scaled = ((X - X.mean()) / X.std()).set_axis(["sepal length, standardised"], axis=1)
    cases = {
        "As measured: 2,000 steps, and still in the ravine": (X, 0.18, 2000, 0),
        "Standardised: 30 steps to the bottom of a bowl": (scaled, 2, 30, -1),
    }
    for ax, (title, (rows, rate, steps, intercept)) in zip(_panels(figure, 2), cases.items(), strict=True):
        model = GradientDescentClassifier(rate, steps, coef_init=-0.2, intercept_init=intercept).fit(rows, y)
        plots.descent_path(model, rows, y, ax=ax)
        style.heading(ax, title)


def loss_curves(figure: Figure) -> None:
    """Gradient descent, stochastic descent and Newton's method against the optimum"""
    X, y = irises(*OVERLAPPING)
    X = StandardScaler().fit_transform(X[PETALS])
    descents = {
        "full batch": GradientDescentClassifier(2.0, 3000, random_state=0),
        "stochastic": GradientDescentClassifier(0.2, 3000, batch_size=1, random_state=0),
        "stochastic, decaying": GradientDescentClassifier(0.5, 3000, batch_size=1, decay=0.1, random_state=0),
    }
    fitted = {name: model.fit(X, y) for name, model in descents.items()}
    for ax, excess in zip(_panels(figure, 2), (False, True), strict=True):
        plots.loss_curves(fitted, X, y, excess=excess, ax=ax)
        style.legend_below(ax, columns=3 - excess)
        style.heading(ax, "How far it is above the optimum" if excess else "The loss")


def iris_contours(figure: Figure) -> None:
    """Result 1: setosa against versicolor after 10,000 steps"""
    (ax,) = _panels(figure, 1)
    probabilities.contours(*setosa_by_sepals(), ax=ax)
    for points, name in zip(ax.get_legend_handles_labels()[0], ("versicolor", "setosa"), strict=True):
        points.set_label(name)
    style.legend_below(ax)
    style.heading(ax, "P(setosa) after 10,000 steps")


def oscillation(figure: Figure) -> None:
    """Result 2: a rate above the stable bound oscillates before it settles"""
    (ax,) = _panels(figure, 1)
    run, _ = virginica_by_unit_rows()
    plots.loss_curves(*run, newton=False, ax=ax)
    style.heading(ax, f"A rate of {run.model.learning_rate:g}, where {run.model.stable_rate_:.2g} is stable")


def boundaries(figure: Figure) -> None:
    """Straight and curved boundaries"""
    X, y = irises()
    X = X[SEPALS]
    panels = _panels(figure, 3)
    for ax, covariance in zip(panels, ("shared", "separate"), strict=False):
        probabilities.contours(GaussianClassifier(covariance).fit(X, y), X, y, ax=ax)
        style.heading(ax, f"Gaussians, {covariance} covariance")
    points, y = make_moons(200, noise=0.25, random_state=0)
    X = pd.DataFrame(points, columns=["x1", "x2"])
    cubic = make_pipeline(PolynomialFeatures(3, include_bias=False), LogisticRegression(alpha=0.1))
    probabilities.contours(cubic.fit(X, y), X, y, ax=panels[2])
    style.heading(panels[2], "Logistic, on cubic terms")


def little_data(figure: Figure) -> None:
    """Naive Bayes against logistic regression, as the rows grow"""
    X, y = load_breast_cancer(return_X_y=True)
    cases = {"With almost no penalty": 1e-4, "With a ridge penalty of 1": 1.0}
    names = ["naive Bayes (generative)", "logistic regression (discriminative)"]
    panels = _panels(figure, 2)
    panels[1].sharey(panels[0])
    for ax, (title, alpha) in zip(panels, cases.items(), strict=True):
        logistic = LogisticRegression(alpha=alpha, standardize=True)
        curves = learning_curves(X, y, discriminative=logistic, sizes=2 ** np.arange(2, 9), n_repeats=40)
        plots.learning_curves(curves, ax=ax).legend(ax.lines, names, frameon=False, fontsize=9)
        style.heading(ax, title)


def _panels(figure: Figure, count: int) -> list[Axes]:
    figure.set_size_inches({1: (6.8, 4.8), 2: (10, 4.4), 3: (12, 4.3)}[count])
    return [style.axes(ax) for ax in figure.subplots(1, count, squeeze=False)[0]]


LESSONS = (bayes, sigmoid, descent_path, loss_curves, iris_contours, oscillation, boundaries, little_data)


# Anderson's irises (Fisher 1936), as scikit-learn ships them, and two well-known descents on them.


class Run(NamedTuple):
    model: GradientDescentClassifier
    X: pd.DataFrame | np.ndarray
    y: np.ndarray


def irises(*species: str) -> tuple[pd.DataFrame, np.ndarray]:
    data = load_iris(as_frame=True)
    names = data.target_names[data.target]
    rows = np.isin(names, species or data.target_names)
    return data.data[rows], names[rows]


def setosa_by_sepals(old_copy: bool = False) -> Run:
    """Setosa, as 1, against versicolor. The old copy of the data, at UCI, has an error in its 38th row."""
    X, species = irises("setosa", "versicolor")
    X, y = X[SEPALS].copy(), (species == "setosa").astype(int)
    if old_copy:
        X.iloc[37, 1] = 3.1
    return Run(GradientDescentClassifier(0.001, 10_000, coef_init=[1, 1], intercept_init=4).fit(X, y), X, y)


def virginica_by_unit_rows() -> tuple[Run, int]:
    """Virginica against versicolor by a summed gradient, and how many of the held-out rows it gets right."""
    X, species = irises("versicolor", "virginica")
    order = np.arange(len(X))
    np.random.RandomState(1).shuffle(order)
    rows, y = normalize(X)[order], species[order]
    train, test = slice(-HELD_OUT), slice(-HELD_OUT, None)
    model = GradientDescentClassifier(0.1, 4000, reduction="sum", random_state=0).fit(rows[train], y[train])
    return Run(model, rows[train], y[train]), int((model.predict(rows[test]) == y[test]).sum())
