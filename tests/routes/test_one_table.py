"""One messy table, sent by every route, gives one model. The right answer is Newton's method on the clean design."""

import pickle
import warnings
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import expit

import logitkit as lk
from logitkit.data.files import delimited
from logitkit.fitting import partitioned_fit

N, N_SCORED = 600, 60
FORMULA = "state ~ x + k + town + gene + C(stage) + flag"
READING = {"na_values": {"x": [999]}}  # In k, 999 is a real value.

# Each label's spellings. The last is the commonest, though the first fills the early rows.
STATES = [
    [["alive", "ALIVE ", "Alive"], ["Dead"]],  # Sorted by their early spellings, the two would change places.
    [["FALSE", "n", "no"], ["TRUE", "1", "Yes"]],
    [["0"], ["1.0", "1"]],
]
TOWNS = [
    [["bath", "Bath"], ["Ely.", " Ely"], ["New\xa0York", "New  York"]],
    [[" 12 months"], [" 36 months"], [" 60 months"]],
    [["Aarau"], ['Bern, "old"'], ["Zu\u0308rich", "Zürich"]],
]
STAGES = [[["1"], ["2"], ["3+"]], [["01"], ["02"], ["10"]], [["1.0", "1"], ["2.5"], ["10"]]]
BLANKS = ["", " ", None]
GENES = [["AA"], ["Aa"], ["aa"]]


class Study(NamedTuple):
    messy: pd.DataFrame
    design: np.ndarray
    complete: np.ndarray
    coef: np.ndarray

    @property
    def probabilities(self):
        return np.where(self.complete, expit(self.design @ self.coef), np.nan)


def spelt(codes, spellings):
    stretch = np.searchsorted([N // 4, N // 3], np.arange(N))
    return [spellings[c][-1 if s == 2 else min(s, len(spellings[c]) - 1)] for c, s in zip(codes, stretch, strict=True)]


def newton(X, y):
    coef = np.zeros(X.shape[1])
    for _ in range(30):
        p = expit(X @ coef)
        coef += np.linalg.solve(X.T @ (X * (p * (1 - p))[:, None]), X.T @ (y - p))
    return coef


def make_study(seed, states, towns, stages, blank):
    rng = np.random.default_rng(seed)
    x, k, flag = rng.standard_normal(N).round(12), rng.choice([0, 500, 999], N), rng.random(N) < 0.4
    town, gene, stage = rng.integers(3, size=(3, N))
    stage[: N // 2] %= 2  # Its last level comes late.
    design = np.column_stack([np.ones(N), x, k, *(codes == n for codes in (town, gene, stage) for n in (1, 2)), flag])
    y = (rng.random(N) < expit(x + 0.5 * (gene == 1) - 0.5 * flag)).astype(int)
    no_x, coded, no_town = rng.random((3, N)) < 0.03
    messy = pd.DataFrame(
        {
            "state": spelt(y, states),
            "x": np.where(no_x, np.nan, np.where(coded, 999, x)),
            "k": k,
            "town": np.where(no_town, blank, spelt(town, towns)),
            "gene": spelt(gene, GENES),
            "stage": spelt(stage, stages),
            "flag": flag,
        }
    )
    complete = ~(no_x | coded | no_town)
    return Study(messy, design, complete, newton(design[complete], y[complete]))


def studies():
    return st.builds(make_study, st.integers(0, 2**16), *map(st.sampled_from, (STATES, TOWNS, STAGES, BLANKS)))


def tables_of(frame, folder):
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_csv(folder / "commas.csv", index=False, sep=";", decimal=",")
    frame.to_parquet(folder / "rows.parquet")
    pl.from_pandas(frame).write_excel(folder / "rows.xlsx")
    for part, start in enumerate(range(0, N, N // 3)):
        frame[start : start + N // 3].to_csv(folder / f"part-{part}.csv", index=False)
    return {
        "pandas": frame,
        "dict": frame.to_dict("list"),
        "polars": pl.from_pandas(frame),
        "lazy": pl.from_pandas(frame).lazy(),
        "arrow": pa.Table.from_pandas(frame),
        "dask": dd.from_pandas(frame, 5),
        **{name: folder / name for name in ("rows.csv", "commas.csv", "rows.parquet", "rows.xlsx", "part-*.csv")},
    }


def assert_right(model, study, route):
    assert model.n_used == study.complete.sum(), route
    np.testing.assert_allclose(model.coef, study.coef, rtol=1e-6, atol=1e-8, err_msg=route)


def assert_scores(found, expected, route):
    np.testing.assert_allclose(np.array(found, float), expected, rtol=0, atol=1e-7, err_msg=route)


@pytest.mark.parametrize("way", range(3))
@pytest.mark.filterwarnings("ignore:Column .* spells a label", "ignore:Read the sheet")
def test_every_route_gives_the_same_model_and_the_same_scores(tmp_path, monkeypatch, engines, way):
    study = make_study(way, STATES[way], TOWNS[way], STAGES[way], BLANKS[way])
    tables = tables_of(study.messy, tmp_path)
    models = {route: lk.fit(FORMULA, table, **READING) for route, table in tables.items()}
    models["reversed"] = lk.fit(FORMULA, study.messy[::-1], **READING)
    for rows in 37, 250:
        with monkeypatch.context() as small:
            small.setattr(partitioned_fit, "FEWEST_ROWS", rows)
            small.setattr(delimited, "BLOCK_CHARACTERS", 60 * rows)
            for route in "rows.csv", "commas.csv", "rows.parquet", "part-*.csv", "lazy":
                models[f"{route} by {rows}"] = lk.fit(FORMULA, tables[route], memory_limit=1, **READING)
    models["rows.csv"].save(tmp_path / "model.json")
    models["loaded"], models["unpickled"] = lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(models["dask"]))
    for route, model in models.items():
        assert_right(model, study, route)
        assert list(model.coef.index) == list(models["pandas"].coef.index), route
        assert_scores(model.predict_proba(study.messy)[model.event], study.probabilities, route)
    for route, table in tables.items():
        assert_scores(models["loaded"].predict_proba(table).iloc[:, 1], study.probabilities, route)

    some = slice(None, None, N // N_SCORED)
    rows, expected = study.messy[some], study.probabilities[some]
    for route in "loaded", "pandas", "rows.parquet by 37":
        for dialect, query in engines.items():
            for unseen in "nan", "reference":
                _, scored = query(rows, models[route].to_sql(dialect, unseen=unseen))
                assert_scores([row[-1] for row in scored], expected, f"{route} in {dialect}")
        session = onnxruntime.InferenceSession(models[route].to_onnx().SerializeToString())
        types = {"tensor(double)": float, "tensor(bool)": bool, "tensor(string)": object}
        inputs = {c.name: rows.fillna({"town": ""})[c.name].to_numpy(types[c.type]) for c in session.get_inputs()}
        assert_scores(session.run(None, inputs)[0][:, 1], expected, f"{route} in ONNX")


@settings(max_examples=9, suppress_health_check=list(HealthCheck))
@given(studies(), st.sampled_from([0.0, 1.0]))
def test_an_estimator_agrees_with_the_formula_and_with_its_own_model(tmp_path, engines, study, alpha):
    """It compares text exactly, so each spelling is a level of its own; and so it is in all that it exports."""
    rows = study.messy[study.complete]
    X, y = rows.drop(columns=["state", "stage"]), study.probabilities[study.complete] > np.arange(len(rows)) % 10 / 10
    X.loc[X.index[::20], "town"] = ""
    with warnings.catch_warnings(action="ignore", category=lk.SeparationWarning):
        estimator = lk.LogisticRegression(alpha=alpha).fit(X, y)
    expected = estimator.predict_proba(X)[:, 1]
    estimator.model_.save(tmp_path / "model.json")
    for model in estimator.model_, lk.load(tmp_path / "model.json"):
        assert_scores(model.predict_proba(X)[True], expected, "model_")
    for dialect, query in engines.items():
        _, scored = query(X[:N_SCORED], estimator.model_.to_sql(dialect))
        assert_scores([row[-1] for row in scored], expected[:N_SCORED], dialect)
    clean = X[["x", "k", "gene"]]
    by_formula = lk.fit("y ~ x + k + gene", clean.assign(y=y), alpha=0)
    pd.testing.assert_series_equal(lk.LogisticRegression(alpha=0).fit(clean, y).model_.coef, by_formula.coef)
