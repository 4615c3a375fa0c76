"""Scoring in a service: dicts, arrays, very wide models, and a small install."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import logitkit as lk
from tests.deploy.models import CASES, GROUPED, fitted, new_rows, quiet, rows


def outcome(model, data):
    """The probabilities or the error, and the warnings."""
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            found = model.predict_proba(data)
        except lk.InputError as error:
            found = str(error)
    return found, [str(warning.message) for warning in said]


def assert_as_a_table(model, row):
    (found, said), (wanted, told) = outcome(model, row), outcome(model, {name: [cell] for name, cell in row.items()})
    assert said == told
    if isinstance(wanted, str):
        assert found == wanted
    else:
        pd.testing.assert_frame_equal(found, wanted, rtol=1e-14, atol=0)


@pytest.mark.parametrize("case", CASES | GROUPED)
def test_a_dict_gets_what_a_table_does(case):
    records = new_rows().to_dict("records")
    for row in records:
        assert_as_a_table(fitted(case), row)
    wanted = quiet(fitted(case).predict_proba, new_rows(), unseen="nan")
    for some in slice(None), slice(12, None):
        np.testing.assert_allclose(
            quiet(fitted(case).predict_proba, records[some], unseen="nan"), wanted[some], rtol=1e-14
        )


ODD = [
    None,
    np.nan,
    np.inf,
    -1,
    0,
    2,
    2.0,
    -9,
    99,
    1e300,
    10**400,
    True,
    "2",
    "p",
    " P",
    "own",
    "unknown",
    "",
    "2020-02-30",
]


@given(st.sampled_from(["plain", "transforms", "tests", "reading", "bands", "gaps"]), st.data())
def test_and_so_does_one_with_an_odd_value(case, data):
    model, row = fitted(case), rows(1).to_dict("records")[0]
    name = data.draw(st.sampled_from(sorted(model._record.inputs)))
    assert_as_a_table(model, row | {name: data.draw(st.sampled_from(ODD))})
    assert_as_a_table(model, {other: row[other] for other in row if other != name})


@pytest.mark.parametrize("case", ["interactions", "bases", "bands", "gaps", "many_classes"])
def test_a_usual_row_needs_no_table(case, monkeypatch):
    monkeypatch.setattr("logitkit.deploy.predictions.open_rows", None)
    usual = rows().query("income != -9 and rooms != 99 and home != 'unknown'")[:20]
    assert fitted(case).predict(usual.to_dict("records")).notna().all()


def test_an_ordinal_model_takes_a_dict_too():
    assert_as_a_table(lk.fit("c ~ x + g", rows(), family="ordinal"), {"x": 2, "g": "q"})


def test_threads_share_a_model():
    model, frame = pickle.loads(pickle.dumps(fitted("gaps"))), rows()
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(model.predict_proba, frame.to_dict("records")))
    found[0].columns.name = "mine"
    assert found[1].columns.name is None
    np.testing.assert_allclose(np.vstack(found), model.predict_proba(frame), rtol=1e-14)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_wide_lasso_is_stored_by_its_nonzeros(n_classes, tmp_path):
    rng = np.random.default_rng(0)
    X = sparse.csr_array((np.ones(3000), (np.arange(3000) // 10, rng.integers(0, 256, 3000) * 257)), (300, 2**16))
    fit = lk.LogisticRegression(l1_ratio=1).fit(X, rng.integers(0, n_classes, 300))
    fit.model_.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 3000 + 100 * np.count_nonzero(fit.coef_)
    for model in lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit.model_)):
        np.testing.assert_allclose(model.predict_proba(X.tocoo()), fit.predict_proba(X), rtol=1e-12)
        np.testing.assert_array_equal(model.predict(X[:5].toarray()), fit.predict(X[:5]))
    assert list(model.coef.index[:2]) == ["Intercept", "x0"]


def test_a_wide_model_prints_its_odds_ratios_without_making_a_term_for_each_column():
    rng = np.random.default_rng(0)
    model = lk.LogisticRegression().fit(rng.normal(size=(30, 1001)), np.arange(30) % 2).model_
    assert "Odds ratio" in str(model)
    assert "terms" not in vars(model._record.design)


def test_a_wide_frame_keeps_its_names(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(30, 1001))).add_prefix("gene ")
    fit = lk.LogisticRegression().fit(X, [0, 1] * 15)
    fit.model_.save(path := tmp_path / "model.json")
    np.testing.assert_allclose(lk.load(path).predict_proba(X.iloc[:, ::-1]), fit.predict_proba(X), rtol=1e-12)
    np.testing.assert_allclose(lk.load(path).contributions(X).sum(axis=1), fit.decision_function(X), rtol=1e-12)
    text = path.read_text()
    for good, bad in (
        ('"width": 1001', '"width": 1002'),
        ('"positions": [0, 1,', '"positions": [1, 0,'),
        ("gene 7", "gene 8"),
    ):
        path.write_text(text.replace(good, bad))
        with pytest.raises(lk.InputError, match="damaged"):
            lk.load(path)


def test_an_array_is_checked():
    frame = rows()
    X = frame[["x", "z"]].to_numpy()
    model = lk.LogisticRegression(alpha=0).fit(X, frame.y).model_
    np.testing.assert_allclose(model.proba_interval(X), lk.fit("y ~ x + z", frame).proba_interval(frame), rtol=1e-6)
    assert model.predict_proba(np.array([[np.nan, 1], [1, 1]])).isna().sum(axis=1).tolist() == [2, 0]
    for bad, cause in (
        (X[0], "shape"),
        (X[:, :1], "2 columns"),
        (X.astype(str), "real"),
        (X + np.array([0, np.inf]), "Column 1"),
    ):
        with pytest.raises(lk.InputError, match=cause):
            model.predict_proba(bad)
    with pytest.raises(lk.InputError, match="by name"):
        fitted("plain").predict_proba(X)


SMALL_INSTALL = """
import sys
class Absent:
    def find_spec(name, *_):
        if name in "numba llvmlite scipy sklearn polars pyarrow joblib threadpoolctl tqdm click".split():
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
import json, pathlib, pandas, logitkit
folder = pathlib.Path(sys.argv[1])
row = json.loads((folder / "row.txt").read_text("utf-8"))
for path in sorted(folder.glob("*.json")):
    model = logitkit.load(path)
    for data in row, pandas.DataFrame([row]):
        model.predict(data), model.contributions(data)
        print(model.predict_proba(data).iloc[0, 0])
"""


def test_loading_and_scoring_need_only_numpy_and_pandas(tmp_path):
    cases = sorted(CASES | GROUPED)
    rows()[:1].iloc[0].to_json(tmp_path / "row.txt", double_precision=15)
    for case in cases:
        fitted(case).save(tmp_path / f"{case}.json")
    run = subprocess.run([sys.executable, "-c", SMALL_INSTALL, tmp_path], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    wanted = [quiet(fitted(case).predict_proba, rows()[:1]).iloc[0, 0] for case in cases]
    np.testing.assert_allclose(np.array(run.stdout.split(), float), np.repeat(wanted, 2), rtol=1e-9)
