import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import logitkit as lk
from logitkit.report.plots import penalties
from tests.estimators.problems import numbers


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_path_names_its_largest_coefficients_and_draws_all(ax):
    X, y = numbers(p=9)
    fits = lk.path(X, y, alphas=8)
    assert penalties.path(fits, ax=ax) is ax
    largest = np.abs(fits.coefs).mean(axis=0).argmax()
    assert (legend(ax)[0], legend(ax)[-1]) == (f"x{largest}", "3 more")
    np.testing.assert_array_equal(ax.lines[1].get_xydata()[::-1].T, [fits.alphas, fits.coefs[:, largest]])
    assert len(ax.collections[0].get_segments()) == 3


def test_a_class_is_chosen_by_its_label_and_names_stay_text(ax):
    X, y = numbers(p=1, classes=3)
    fits = lk.path(pd.DataFrame({r"$\nope$": X[:, 0]}), np.array(list("abc"))[y], alphas=[1, 0], l1_ratio=0)
    penalties.path(fits, label="b", ax=ax).figure.savefig(io.BytesIO(), dpi=20)
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), fits.coefs[::-1, 1, 0])
    with pytest.raises(lk.InputError, match="not for 'd'"):
        penalties.path(fits, label="d", ax=ax)


@pytest.mark.parametrize("legacy", [False, True])
def test_scores_are_drawn_as_a_loss_with_the_choice_marked(ax, legacy):
    settings = {"alphas": [9, 3, 1], "l1_ratios": [0, 1], "cv": 3}
    fit = lk.LogisticRegressionCV(**settings).fit(*numbers())
    penalties.cv_scores(lk.LogisticRegressionCV(**settings, use_legacy_attributes=legacy).fit(*numbers()), ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), -fit.scores_[:, 1, ::-1].mean(axis=0))
    assert ax.lines[2].get_xdata()[0] == fit.alpha_
    assert "log loss" in ax.get_ylabel()


@pytest.mark.parametrize("plot", [penalties.path, penalties.cv_scores])
def test_the_wrong_object_is_refused(plot, ax):
    with pytest.raises(lk.InputError, match="logitkit"):
        plot(lk.LogisticRegressionCV(), ax=ax)
