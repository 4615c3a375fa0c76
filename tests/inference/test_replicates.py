"""Replicate weights, against a separate fit for each; and the refusals of every design."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import root
from scipy.special import expit

import logitkit as lk

COUNT, SAMPLED = 12, {"weights": "w", "weight_kind": "sampling"}
NAMES, REPLICATED = [f"w{k}" for k in range(COUNT)], SAMPLED | {"replicates": "w[0-9]*", "replicate_scale": "sdr"}


def table(n=400):
    rng = np.random.default_rng(0)
    x, w, games = rng.normal(size=n), rng.uniform(1, 5, n), rng.integers(1, 5, n)
    latent = x + rng.logistic(size=n)
    columns = {"x": x, "w": w, "g": rng.choice(list("abc"), n), "games": games, "wins": rng.binomial(games, expit(x))}
    columns |= {"y": (latent > 0) * 1, "k": np.digitize(latent, [-1, 1]), "stratum": np.arange(n) % 4}
    return pd.DataFrame(columns | {name: w * rng.choice([0.3, 1, 1.7], n) for name in NAMES})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * g", {}),
        ("y ~ I(x + 1e4) + I((x + 1e4) ** 2)", {}),
        ("k ~ x + g", {"baseline": 1}),
        ("k ~ x + g", {"family": "ordinal", "offset": "games"}),
        ("wins ~ x", {"trials": "games", "subset": "g != 'a'"}),
    ],
)
def test_each_replicate_is_a_refit(formula, options):
    frame = table()
    model = lk.fit(formula, frame, **REPLICATED, **options)
    refits = [lk.fit(formula, frame, weights=name, weight_kind="sampling", **options).coef for name in NAMES]
    np.testing.assert_allclose(model.std_err**2, 4 / COUNT * sum((coef - model.coef) ** 2 for coef in refits), 1e-5)


def test_a_negative_replicate_weight_enters_the_equations_as_it_is():
    frame = table()
    frame.loc[:4, "w3"] = -2.0
    model, X = lk.fit("y ~ x", frame, **REPLICATED), np.column_stack([np.ones(len(frame)), frame.x])
    solved = [root(lambda b, w=frame[name]: X.T @ (w * (frame.y - expit(X @ b))), model.coef).x for name in NAMES]
    np.testing.assert_allclose(model.std_err**2, 4 * np.mean((solved - model.coef.to_numpy()) ** 2, axis=0), 1e-6)


def test_a_replicate_without_a_finite_estimate_counts_with_its_first_step():
    counts = pd.DataFrame({"y": [0, 1], "w": [3.0, 1], "w0": [4.0, 0], "w1": [2.0, 2], "w2": [3.0, 1]})
    with pytest.warns(lk.DataWarning, match="1 of the 3 replicates"):
        model = lk.fit("y ~ 1", counts, **REPLICATED | {"replicate_scale": 1})
    assert model.std_err.item() ** 2 == pytest.approx((4 / 3) ** 2 + np.log(3) ** 2)


def test_margins_have_nearly_the_errors_of_the_replicates_own():
    """They agree to first order, so the gap shrinks as the root of the rows."""
    frame = table(40_000)
    found = lk.fit("y ~ x + g", frame, **REPLICATED).margins("g")
    each = [lk.fit("y ~ x + g", frame, weights=name, weight_kind="sampling").margins("g").estimate for name in NAMES]
    np.testing.assert_allclose(found.std_err**2, 4 / COUNT * sum((one - found.estimate) ** 2 for one in each), 0.01)


def test_the_options_survive_saving_and_a_dot_leaves_the_replicates_out(tmp_path):
    options = REPLICATED | {"replicate_scale": np.linspace(0.1, 0.2, COUNT), "df": 40, "replicates": "w*"}
    fitted = lk.fit("y ~ .", table()[["y", "x", "w", *NAMES]], **options)
    fitted.save(tmp_path / "model.json")
    model = lk.load(tmp_path / "model.json")
    assert (list(model.coef.index), model.df) == (["Intercept", "x"], 40)
    assert model._record.options == fitted._record.options
    assert "12 replicate weights" in str(model.summary())
    assert len(model.predict_proba({"x": [0.0]})) == 1


@pytest.mark.parametrize(
    ("options", "change", "said"),
    [
        (REPLICATED | {"replicate_scale": None}, "", "needs replicate_scale"),
        (REPLICATED | {"replicate_scale": "jacknife"}, "", 'Did you mean "jackknife"'),
        (REPLICATED | {"replicate_scale": [1, 2]}, "", "2 numbers, for 12 replicates"),
        (REPLICATED | {"replicate_scale": 0}, "", "a number above 0"),
        (REPLICATED | {"replicates": "rep*"}, "", "no column matches"),
        (REPLICATED | {"replicates": "w*"}, "", "unlike names: w0 and wins"),
        (REPLICATED | {"replicates": "w1"}, "", "two or more"),
        (REPLICATED | {"weight_kind": None}, "", "replicates describes a survey"),
        (REPLICATED | {"strata": "stratum"}, "", "already hold the design"),
        (REPLICATED | {"absorb": "stratum"}, "", "replicates is not available"),
        (REPLICATED, "w = 100 * w", "same scale"),
        (REPLICATED, "w = w * (index != 7)", '"w0" gives weight to'),
        (SAMPLED | {"strata": "stratum", "fpc": "f"}, "f = 200 + index", "same in all rows"),
        (SAMPLED | {"strata": "stratum", "fpc": "f"}, "f = 99 + stratum", "has 99 at .* fewer units"),
        (SAMPLED | {"strata": "stratum", "fpc": "f"}, "f = stratum / 10 - 0.1", "cannot be negative"),
        (SAMPLED | {"strata": "f"}, "f = index == 0", 'lonely="centre"'),
        (SAMPLED | {"lonely": "centre"}, "", "needs strata"),
        (SAMPLED | {"cluster": ["g", "stratum"]}, "", "one column"),
        (SAMPLED | {"cluster": "g", "cov": "CR2"}, "", "own kind of errors"),
        ({"cov": "CR2"}, "", "needs cluster"),
        ({"cluster": ["g", "stratum"], "cov": "CR2"}, "", "Two-way"),
        ({"cluster": ["g", "stratum", "games"]}, "", "one or two"),
        ({"df": 30}, "", "for sandwich errors"),
        ({"cluster": "g", "df": 0}, "", "above 0"),
    ],
)
def test_a_mistake_in_a_design_is_named(options, change, said):
    with pytest.raises(lk.InputError, match=said):
        lk.fit("y ~ x", table().eval(change) if change else table(), **options)
