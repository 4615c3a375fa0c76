"""Defaults that decide what the data means give the right answer, or refuse and name the way out."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitkit as lk


def study(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": rng.normal(size=n), "y": (rng.random(n) < expit(x)).astype(int)})


@pytest.fixture(params=["memory", "streamed"])
def fit(request, tmp_path):
    def streamed(formula, rows, **options):
        rows.to_parquet(tmp_path / "rows.parquet")
        return lk.fit(formula, tmp_path / "rows.parquet", memory_limit=100, **options)

    return lk.fit if request.param == "memory" else streamed


@pytest.mark.parametrize(("n", "weights", "sign"), [(60, [1, 2.5], "fractions in 30 rows"), (600, [5, 7], "average 6")])
def test_weights_that_may_be_a_surveys_need_their_kind(fit, n, weights, sign):
    rows = study(n).assign(w=weights * (n // 2))
    with pytest.raises(lk.InputError, match=f'"w" .*{sign}.*"sampling".*"frequency"'):
        fit("y ~ x", rows, weights="w")
    counted = fit("y ~ x", rows, weights="w", weight_kind="frequency")
    twice = lk.fit("y ~ x", rows.loc[rows.index.repeat((2 * rows.w).astype(int))])
    assert counted.std_err.to_numpy() == pytest.approx(twice.std_err * np.sqrt(2))
    assert fit("y ~ x", rows, weights="w", alpha=1).n_used == n


@pytest.mark.parametrize(("n", "weights"), [(500, [90, 0.1 * 3 * 100]), (600, [4, 6])])
def test_counts_need_no_kind(fit, n, weights):
    rows = study(n).assign(w=weights * (n // 2))
    repeated = lk.fit("y ~ x", rows.loc[rows.index.repeat(rows.w.round().astype(int))])
    model = fit("y ~ x", rows, weights="w")
    assert model.std_err.to_numpy() == pytest.approx(repeated.std_err)
    assert "w (frequency weights)" in str(model)


@pytest.mark.parametrize("declared", [None, 1, -1])
@pytest.mark.parametrize(
    ("event", "other"),
    [
        ("Yes", "No"),
        ("Y", "N"),
        ("case", "control"),
        ("Case", "Referent"),
        ("1. Yes", "2. No"),
        ("cured", "not cured"),
        ("abnormal", "normal"),
        ("event", "nonevent"),
        ("Ja", "Nein"),
        ("+", "-"),
    ],
)
def test_the_event_is_the_label_that_means_yes_in_any_order(event, other, declared):
    rows = study(100)
    labels = pd.Series(np.where(rows.y, event, other))
    labels = pd.Categorical(labels, [event, other][::declared]) if declared else labels
    model = lk.fit("y ~ x", rows.assign(y=labels))
    assert model.event == event
    assert model.coef.to_numpy() == pytest.approx(lk.fit("y ~ x", rows).coef)
    assert lk.fit("y ~ x", rows.assign(y=labels), event=other).event == other


@pytest.mark.parametrize("labels", [("M", "F"), ("east", "north"), ("employed", "unemployed"), ("none", "not known")])
def test_labels_that_mean_neither_keep_their_order(labels):
    rows = study(100)
    assert lk.fit("y ~ x", rows.assign(y=pd.Categorical.from_codes(rows.y, labels))).event == labels[1]


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ("x + x^2", "I(x^2)"),
        ("x**3", "I(x^3)"),
        ("exp(x) * exp(x)", "I(exp(x)^2)"),
        ("z + x:x", "I(x^2)"),
        ("x - z", "I(x - z)"),
        ("-x + z", "I(-x)"),
        ("x - x:z", "I(x - x * z)"),
        (". - exp(x)", "I(-exp(x))"),
    ],
)
def test_arithmetic_between_terms_is_refused_with_a_formula_that_works(terms, advice):
    with pytest.raises(lk.InputError) as refusal:
        lk.fit(f"y ~ {terms}", study(100))
    assert advice in str(refusal.value)
    assert len(lk.fit(f"y ~ {advice}", study(100)).coef) == 2


def test_a_column_that_an_option_uses_can_still_be_taken_from_a_dot():
    assert list(lk.fit("y ~ . - z", study(100), offset="z").coef.index) == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("n", "ids"),
    [(100, lambda at: f"P{at}x"), (8, lambda at: f"P{at}x"), (200, lambda at: f"p{at // 20}@example.org")],
    ids=["one each", "a short table", "addresses"],
)
def test_a_dot_does_not_take_in_an_identifier(fit, n, ids):
    rows = study(n).assign(who=list(map(ids, range(n))))
    with pytest.raises(lk.InputError, match=r'"~ \. - who"') as refusal:
        fit("y ~ .", rows, alpha=1)
    assert rows.who[0] not in str(refusal.value)
    assert len(fit("y ~ . - who", rows, alpha=1).coef) == 3


def test_an_identifier_that_is_named_is_kept():
    with pytest.warns(lk.DataWarning, match="identifier"):
        assert len(lk.fit("y ~ . + who", study(100).assign(who=[f"P{at}x" for at in range(100)]), alpha=1).coef) == 102


def test_a_coefficient_for_each_pair_is_refused_as_it_squares_the_odds_ratio(fit):
    rows = pd.DataFrame({"pair": np.arange(80) // 2, "y": [1, 0] * 40, "exposed": [1, 0] * 30 + [0, 1] * 10})
    with pytest.raises(lk.InputError, match="conditional"):
        fit("y ~ exposed + C(pair)", rows)
    assert np.exp(fit("y ~ exposed + C(pair)", rows, bias_correction=False).coef["exposed"]) == pytest.approx(9)


@pytest.mark.parametrize("term", ["year", "log(year)"])
def test_a_penalty_treats_a_column_with_gaps_alike_wherever_its_zero_is(fit, term, tmp_path):
    rows = study(300).assign(year=lambda own: (2000 + 10 * own.x).where(own.index % 7 > 0))
    values = rows.eval(term)
    by_hand = rows.assign(v=values.fillna(values.mean()), gap=values.isna().astype(float))
    right = lk.fit("y ~ v + gap", by_hand, alpha=5, standardize=True).predict_proba(by_hand)[1].to_numpy()

    fit(f"y ~ {term}", rows, alpha=5, standardize=True, missing="level").save(tmp_path / "model.json")
    model = lk.load(tmp_path / "model.json")
    assert model.predict_proba(rows)[1].to_numpy() == pytest.approx(right)
    assert model.predict_proba({"year": None})[1].item() == pytest.approx(right[0])
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("data", database)
        assert [row[-1] for row in database.execute(model.to_sql("sqlite"))] == pytest.approx(right)
