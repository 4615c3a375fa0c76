"""Marginal effects of steps, and of categories with many levels, against their definition in plain NumPy."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitkit as lk


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("I(age > 60)", "I(age > 60)"),
        ("C(age > 60)", "C(age > 60)[T.True]"),
        ("I(2 * (age > 60))", "step 1 of age in I(2 * (age > 60))"),
    ],
)
def test_a_threshold_gives_the_difference_between_its_sides(term, name):
    y = np.concatenate([np.arange(20) < events for events in (5, 5, 15)])
    found = lk.fit(f"y ~ {term}", {"y": y, "age": np.repeat([30, 50, 70], 20)}).marginal_effects()
    error = np.sqrt(0.25 * 0.75 / 40 + 0.75 * 0.25 / 20)
    assert list(found.index) == [name]
    assert found.iloc[0, :2].tolist() == pytest.approx([0.5, error])


def test_steps_have_the_effects_of_the_columns_that_they_compute():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.uniform(20, 80, 300), "x": rng.normal(size=300), "y": rng.random(300) < 0.4})
    found = lk.fit("y ~ I(age // 10) + x * I(age > 65)", rows).marginal_effects()
    expected = lk.fit("y ~ I(decade) + x * old", rows.assign(decade=rows.age // 10, old=rows.age > 65))
    np.testing.assert_allclose(found, expected.marginal_effects().iloc[[0, 2, 1]])


@pytest.mark.parametrize("formula", ["y ~ x + g + h", "y ~ 0 + g + x:h"])
@pytest.mark.parametrize("event", [False, True])
@pytest.mark.parametrize("separated", [False, True])
def test_many_levels_have_the_effects_of_their_definition(formula, event, separated):
    rng, n = np.random.default_rng(0), 4000
    rows = pd.DataFrame({"x": 3 * rng.normal(size=n), "g": rng.integers(10, 90, n), "h": rng.choice([*"ab"], n)})
    rows["y"], rows["w"], rows["o"] = rng.random(n) < expit(rows.x + rows.g / 20 - 2), rng.integers(1, 4, n), rows.x % 1
    rows["y"] &= (rows.g != 50) | (not separated)
    rows["g"] = "g" + rows.g.astype(str)
    with warnings.catch_warnings(action="ignore", category=lk.SeparationWarning):
        model = lk.fit(formula, rows, weights="w", offset="o", event=event, reference={"g": "g20"})
    design, share = model._record.design, (rows.w / rows.w.sum()).to_numpy()

    def mean_and_gradient(level):
        columns = {"Intercept": 1.0, "x": rows.x, "h[T.b]": rows.h == "b", f"g[T.{level}]": 1.0, f"g[{level}]": 1.0}
        columns |= {f"x:h[{h}]": rows.x * (rows.h == h) for h in "ab"}
        X = pd.DataFrame(columns).reindex(columns=model.coef.index, fill_value=0).to_numpy(float)
        p = expit(X @ model.coef.to_numpy() + rows.o.to_numpy())
        return share @ p, (share * p * (1 - p)) @ X

    found, covariance = model.marginal_effects(), model.covariance.fillna(0).to_numpy()
    at_reference = mean_and_gradient("g20")
    for level in set(design.levels["g"]) - {"g20"}:
        change, gradient = (a - b for a, b in zip(mean_and_gradient(level), at_reference, strict=True))
        error = np.nan if separated and level == "g50" else np.sqrt(gradient @ covariance @ gradient)
        within = 1e-9 if separated else 1e-13  # A separated fit counts a few rows' tiny probabilities as 0.
        assert found.loc[f"g[T.{level}]"].iloc[:2].tolist() == pytest.approx([change, error], abs=within, nan_ok=True)
