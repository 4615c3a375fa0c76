"""Small fits that between them use every feature of a model."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import logitkit as lk

HOSTILE = "a \"b'); DROP TABLE data; -- <i>\\"

CASES = {
    "plain": ("y ~ x + n + g", {}),
    "interactions": ("y ~ g * flag + x:g + C(k):n + x:z", {"event": "no", "reference": {"g": "q"}}),
    "no_intercept": ("y ~ 0 + g:C(k) + x", {"alpha": 0.5, "l1_ratio": 0.5}),
    "transforms": (
        "y ~ log(x) + log1p(n) + exp(z) + sqrt(x) + abs(z) + I(n / k) + I(n // 2) + scale(z) + I(x ** z)",
        {"offset": "shift"},
    ),
    "tests": (
        'y ~ I(x > 1 & z <= 0) + I(g == "p" | !flag) + C(n >= 3) + I(k != 2) + C(n // 3) + I(z < 1)',
        {"weights": "w", "weight_kind": "sampling"},
    ),
    "bases": ("y ~ ns(x, df=3):flag + g:bs(z, df=4) + poly(n, 2) + unit(x, z, n)", {"alpha": 0.01}),
    "many_classes": ("c ~ x * g + C(k) + I(z ** 2)", {"baseline": 2}),
    "trials": ("wins ~ x + g", {"trials": "games", "cluster": "n"}),
    "hostile": (f"label ~ `{HOSTILE}` + p_no + 城市", {"cov": "HC3", "weights": "w"}),
    "firth": ("I(z > 0.2) ~ x + flag", {"method": "firth"}),
    "diagnosed": ("y ~ x + I(2 * x) + rare + gaps + same", {}),
    "reading": ("y ~ n + C(k) + g", {"na_values": ["3", "10", "r"], "exact_labels": True}),
    "diagnosed_classes": ("c ~ x + rare", {}),
    "raw_powers": ("c ~ g + I(n + 2010) + I((n + 2010) ** 2)", {"cov": "HC1"}),
    "bands": (
        "y ~ cut(x, [1.1, 2]):flag + clip(z, -1, 1) + days(seen, opened) + C(n) + I(n ** 2)",
        {"bounds": {"clip(z, -1, 1)": (0.1, None)}},
    ),
    "gaps": (
        "y ~ income + log(income):home + cut(income, [2]) + C(rooms) + owner"
        ' + I(region == "n") + days("2020-01-01", paid)',
        {"missing": "level", "na_values": {"income": [-9], "rooms": [99], "home": ["unknown"]}},
    ),
}

# Scored in the same ways, but with no intervals for known groups.
GROUPED = {
    "absorbed": ("y ~ x + g", {"absorb": ["pair", "k"], "offset": "shift"}),
    "nested": ("y ~ x + (1 | k/flag) + (1 | pair)", {}),
    "slopes": (f"wins ~ n + (1 + log(x) + flag | n) + (0 + z:g || `{HOSTILE}`)", {"trials": "games"}),
}


def rows(n_rows=240, seed=0):
    return _rows(n_rows, seed).copy()


@cache
def _rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0.5, 3, n_rows), rng.normal(size=n_rows)
    event = rng.random(n_rows) < 1 / (1 + np.exp(1.5 - x + z / 2))
    c = rng.choice([1, 2, 30], n_rows)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "n": rng.integers(0, 8, n_rows),
            "k": rng.choice([1, 2, 10], n_rows),
            "g": rng.choice(["p", "q", "r"], n_rows),
            "flag": rng.random(n_rows) < 0.5,
            "shift": rng.normal(size=n_rows) / 4,
            "w": rng.integers(1, 4, n_rows),
            "games": 5,
            "wins": rng.binomial(5, x / 4),
            HOSTILE: rng.choice(["it's", "\\'; --", '"50%"'], n_rows),
            "p_no": rng.normal(size=n_rows),
            "城市": rng.choice(["北京", "上海"], n_rows),
            "rare": np.where(event & (c == 1) & (z > 0), "b", "a"),
            "gaps": np.where(z > 2, np.nan, rng.normal(size=n_rows)),
            "same": "one",
            "y": np.where(event, "yes", "no"),
            "label": np.where(event, HOSTILE, "no"),
            "c": c,
            "pair": np.arange(n_rows) // 4 * 3,
            "opened": _dates(rng, n_rows),
            "seen": _dates(rng, n_rows),
            "paid": _with_gaps(_dates(rng, n_rows), rng, None),
            "income": _with_gaps(rng.uniform(1, 3, n_rows), rng, np.nan, -9).astype(float),
            "rooms": _with_gaps(rng.integers(1, 4, n_rows), rng, np.nan, 99).astype(float),
            "home": _with_gaps(rng.choice(["own", "rent"], n_rows), rng, None, "unknown"),
            "region": _with_gaps(rng.choice(["n", "s"], n_rows), rng, None),
            "owner": pd.array(_with_gaps(rng.random(n_rows) < 0.5, rng, None), "boolean"),
        }
    )


def _dates(rng, n_rows):
    return (np.datetime64("2020-01-01") + rng.integers(-400, 400, n_rows)).astype(str)


def _with_gaps(values, rng, *gaps):
    values = values.astype(object)
    for gap in gaps:
        values[rng.random(len(values)) < 0.15] = gap
    return values


def quiet(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return function(*arguments, **options)


@cache
def fitted(case):
    formula, options = (CASES | GROUPED)[case]
    return quiet(lk.fit, formula, rows(), **options)


def new_rows():
    """With missing values, unseen levels, and values far enough out to overflow a bare exp()."""
    return _new_rows().copy()


@cache
def _new_rows():
    frame = rows(16, seed=1)
    frame.loc[0, "x"], frame.loc[1, "g"], frame.loc[2, "g"], frame.loc[3, "k"] = np.nan, None, "new", 7
    frame.loc[4, "x"], frame.loc[5, "z"], frame.loc[6, "shift"], frame.loc[7, "shift"] = 1e5, -3.5, 5e3, -5e3
    frame.loc[4, "z"], frame.loc[8, "shift"], frame.loc[9, "same"] = 0.5, np.nan, None
    frame.loc[10, "pair"], frame.loc[11, "n"] = 1, 9
    return frame
