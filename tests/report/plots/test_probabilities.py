import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import sparse
from scipy.special import expit

import logitkit as lk

rng = np.random.default_rng(0)
DATA = pd.DataFrame({name: rng.uniform(0, 4, 301) for name in "abc"} | {"g": rng.choice(list("uvv"), 301)})
DATA["y"] = np.where(rng.random(301) < expit(2 * DATA.a - DATA.b - DATA.c), "yes", "no")
NUMBERS = DATA[["a", "b", "c"]]


@pytest.fixture
def ax():
    axes = Figure(layout="constrained").subplots()
    yield axes
    axes.figure.draw_without_rendering()


def lines(ax):
    sets = [found for found in ax.collections if isinstance(found, ContourSet) and not found.filled]
    return [(level, path.vertices) for s in sets for level, path in zip(s.levels, s.get_paths(), strict=True)]


def points(ax):
    return {found.get_label(): found.get_offsets() for found in ax.collections if not isinstance(found, ContourSet)}


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, pl.from_pandas, sparse.csr_array])
def test_contours_lie_where_the_model_gives_their_probability(form, ax):
    model = lk.LogisticRegression().fit(form(NUMBERS), DATA.y)
    assert lk.plot.contours(model, form(NUMBERS), DATA.y, columns=[2, 0], ax=ax) is ax
    held = 0 if form is sparse.csr_array else DATA.b.median()
    for level, vertices in lines(ax):
        z = vertices @ model.coef_[0, [2, 0]] + held * model.coef_[0, 1] + model.intercept_
        np.testing.assert_allclose(expit(z), level, atol=1e-3)
    assert sorted(text.get_text() for text in ax.texts) == ["0.1", "0.25", "0.5", "0.75", "0.9"]
    np.testing.assert_array_equal(points(ax)["yes"], DATA[DATA.y == "yes"][["c", "a"]])


@pytest.mark.parametrize("data", [None, DATA])
def test_a_formula_finds_its_own_rows_and_event_and_holds_the_commonest_level(data, ax):
    model = lk.fit("y ~ g + log(a) + b", DATA, event="no")
    lk.plot.contours(model, data, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    assert ax.get_title().startswith("P(no)")
    boundary = dict(lines(ax))[0.75]
    at = pd.DataFrame({"a": boundary[:, 0], "b": boundary[:, 1], "g": "v"})
    np.testing.assert_allclose(model.predict_proba(at)["no"], 0.75, atol=0.01)
    assert len(points(ax)["no"]) == (DATA.y == "no").sum()


def test_borders_between_many_classes_lie_where_the_two_likeliest_tie(ax):
    X, y = NUMBERS[["a", "b"]].to_numpy(), np.argmax(NUMBERS.to_numpy(), axis=1)
    model = lk.GaussianClassifier("separate").fit(X, y)
    lk.plot.contours(model, X, y, ax=ax)
    assert len(lines(ax)) == 3
    for _, vertices in lines(ax):
        ranked = np.sort(model.predict_proba(vertices), axis=1)
        np.testing.assert_allclose(ranked[:, -1], ranked[:, -2], atol=0.01)


def test_the_sigmoid_is_the_models_curve_between_its_rows(ax):
    model = lk.fit("y ~ a", DATA, event="no")
    curve, shares = lk.plot.sigmoid(model, ax=ax).lines
    np.testing.assert_allclose(curve.get_ydata(), expit(model.coef["Intercept"] + model.coef["a"] * curve.get_xdata()))
    assert set(points(ax)["no"][:, 1]) == {1}
    np.testing.assert_allclose(shares.get_ydata(), (DATA.y == "no").groupby(pd.qcut(DATA.a, 10), observed=True).mean())


def test_trials_are_drawn_at_their_shares(ax):
    counts = {"dose": [1, 2, 3, 4], "dead": [1, 3, 6, 9], "n": [10, 10, 10, 10]}
    lk.plot.sigmoid(lk.fit("dead ~ dose", counts, trials="n"), ax=ax)
    assert sorted(np.concatenate(list(points(ax).values()))[:, 1]) == [0.1, 0.3, 0.6, 0.9]


def test_many_classes_have_a_curve_each(ax):
    X, y = DATA[["g", "a"]], np.argmax(NUMBERS.to_numpy(), axis=1)
    curves = lk.plot.sigmoid(lk.LogisticRegression().fit(X, y), X, y, column="a", ax=ax).lines
    assert len(curves) == 3
    np.testing.assert_allclose(sum(curve.get_ydata() for curve in curves), 1)


def test_names_stay_text_and_missing_values_are_left_out(ax):
    data = DATA.rename(columns={"a": r"$\nonsense$"}).replace({"yes": "_yes"})
    model = lk.fit("y ~ .", data, event="no")
    data.loc[:3, ["b", "y"]] = None
    lk.plot.contours(model, data, ax=ax)
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["_yes", "no"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": None}, "keeps no rows"),
        ({"columns": ["a", "bb"]}, 'Did you mean "b"'),
        ({"columns": ["a", "a"]}, "2 different columns"),
        ({"y": DATA.y[:5]}, "301 rows"),
        ({"y": DATA.g}, "no class"),
        ({"model": lk.LogisticRegression()}, "fitted"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(lk.InputError, match=message):
        lk.plot.contours(**{"model": lk.LogisticRegression().fit(NUMBERS, DATA.y), "X": NUMBERS} | arguments)


def test_without_matplotlib_the_import_names_the_extra():
    code = "import sys; sys.modules['matplotlib'] = None; import logitkit.plot"
    assert 'the "plot" extra' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_given_rows_are_read_with_the_fits_na_values():
    rows = DATA.assign(a=DATA.a.mask(DATA.index == 0, -999))
    model = lk.fit("y ~ a", rows, na_values=["-999"])
    assert lk.plot.sigmoid(model, rows, ax=Figure().subplots()).get_xlim()[0] > -100
