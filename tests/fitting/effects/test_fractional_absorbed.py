"""Shares with absorbed effects: the fit with a column for every level, and its bias removed."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitkit as lk
from tests.deploy.models import quiet


def panel(groups, size, seed=0):
    rng, g = np.random.default_rng(seed), np.arange(groups * size) // size
    effect = rng.normal(size=groups)[g]
    x = effect / 2 + rng.normal(size=len(g))
    return pd.DataFrame({"y": rng.binomial(4, expit(x + effect)) / 4, "x": x, "g": g, "t": np.arange(len(g)) % 3})


def fit(rows, formula="y ~ x", **options):
    return quiet(lk.fit, formula, rows, family="fractional", **options)


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}], ids=["HC0", "CR2"])
def test_without_correction_it_is_the_fit_with_dummies(options):
    rows = panel(15, 6).assign(y=lambda rows: rows.y * (rows.g > 0))
    model = fit(rows, absorb=["g", "t"], bias_correction=False, **options)
    plain = fit(rows[model.rows_used], "y ~ x + C(g) + C(t)", bias_correction=False, **options)
    np.testing.assert_array_equal(model.rows_used, rows.g > 0)
    np.testing.assert_allclose(model.conf_int(), plain.conf_int().loc[["x"]], 1e-6)


@pytest.mark.parametrize(("groups", "size"), [(150, 2), (200, 4), (30, 30)])
def test_by_default_the_bias_is_gone_and_intervals_cover(groups, size):
    models = [fit(panel(groups, size, seed), absorb=["g"]) for seed in range(80)]
    z = np.array([(model.coef["x"] - 1) / model.std_err["x"] for model in models])
    assert abs(z.mean()) < 0.4
    assert np.mean(np.abs(z) < 1.96) > 0.89


def test_too_many_short_groups_are_refused():
    with pytest.raises(lk.InputError, match="mean within the groups"):
        fit(panel(5000, 2), absorb=["g"])
