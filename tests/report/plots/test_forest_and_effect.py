import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import logitkit as lk


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=150), "g": rng.choice(["$a$", "b", "c"], 150, p=[0.2, 0.6, 0.2])})
    return frame.assign(y=rng.logistic(size=150) < frame.x)


def test_the_forest_draws_the_intervals_of_the_table(data, ax):
    model = lk.fit("y ~ x + g", data)
    assert lk.plot.forest(model, crude=True, ax=ax) is ax
    table = model.odds_ratios(crude=True).dropna(subset="lower")
    for drawn, prefix in zip(ax.collections, ["", "crude_"], strict=True):
        np.testing.assert_allclose(np.array(drawn.get_segments())[..., 0], table[[f"{prefix}lower", f"{prefix}upper"]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "g", r"\$a\$", "b", "c"]


def test_a_separated_level_is_an_arrow_at_the_edge(data, ax):
    with pytest.warns(lk.SeparationWarning):
        model = lk.fit("y ~ g", data.assign(y=data.y | (data.g == "c")))
    lk.plot.forest(model, ax=ax).figure.draw_without_rendering()
    assert [line.get_marker() for line in ax.lines].count(">") == 1
    assert ax.get_xlim()[1] < 100


@pytest.mark.parametrize(("at", "level"), [(None, "b"), ({"g": "c"}, "c")])
def test_a_curve_and_its_band_are_a_loaded_models_predictions(data, ax, at, level):
    model = pickle.loads(pickle.dumps(lk.fit("y ~ x + g", data)))
    x, p = lk.plot.effect(model, "x", at=at, ax=ax).lines[0].get_data()
    rows = pd.DataFrame({"x": x, "g": level})
    assert (x[0], x[-1]) == (data.x.min(), data.x.max())
    np.testing.assert_allclose(p, model.predict_proba(rows)[True])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == set(model.proba_interval(rows).to_numpy().flat)


def test_levels_are_points_with_other_numbers_at_their_mean(data, ax):
    model = lk.fit("y ~ x + g", data)
    expected = model.predict_proba({"x": [data.x.mean()] * 3, "g": ["$a$", "b", "c"]})[True]
    np.testing.assert_allclose(lk.plot.effect(model, "g", ax=ax).lines[0].get_ydata(), expected)


def test_a_column_of_0_and_1_is_two_points(data, ax):
    model = lk.fit("y ~ flag", data.assign(flag=1 * (data.g == "b")))
    (points,) = lk.plot.effect(model, "flag", ax=ax).lines
    np.testing.assert_allclose(points.get_ydata(), data.y.groupby(data.g == "b").mean(), rtol=1e-6)


def test_many_classes_get_a_curve_each(data, ax):
    lk.plot.effect(lk.fit("g ~ x", data), "x", ax=ax)
    np.testing.assert_allclose(sum(line.get_ydata() for line in ax.lines), 1)
    assert len(ax.get_legend().get_texts()) == 3


@pytest.mark.parametrize(("column", "at"), [("z", {}), ("x", {"z": 1}), ("g", {"x": "high"}), ("x", {"g": "d"})])
def test_unknown_columns_and_values_are_refused(data, ax, column, at):
    with pytest.raises(lk.InputError, match=r'"(z|x|d)"'):
        lk.plot.effect(lk.fit("y ~ x + g", data), column, at=at, ax=ax)


def test_the_axis_of_a_rare_event_stops_short_of_one():
    rows = {"x": np.arange(1000) % 7, "y": np.arange(1000) % 50 == 0}
    assert 0.02 < lk.plot.effect(lk.fit("y ~ x", rows), "x").get_ylim()[1] < 0.1
