"""Small inputs that break other solvers, at default settings, against answers in high precision."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import logitkit as lk

CASES = {file.parent.name: json.loads(file.read_text()) for file in Path(__file__).parent.glob("cases/*/case.json")}
TOLERANCE = 1e-6


def of_kind(kind):
    return sorted(name for name, case in CASES.items() if case["expect"]["kind"] == kind)


def load(name):
    case, table = SimpleNamespace(**CASES[name]), pd.read_csv(Path(__file__).parent / "cases" / name / "data.csv")
    case.table, case.X = table, table[case.features].astype(case.dtype)
    return case


def fit(case, form=lambda X: X):
    estimator = lk.LogisticRegression(**{name: value for name, value in case.params.items() if value is not None})
    weight, offset = (case.table[column] if column else None for column in (case.sample_weight, case.offset))
    return estimator.fit(form(case.X), case.table[case.target], weight, offset)


def assert_coefficients(case, coef, intercept, wanted):
    """In units of the larger of the coefficient and one over its column's spread."""
    units = np.maximum(np.abs(wanted["coef"]), 1 / case.X.astype(float).std(ddof=0).replace(0, 1).to_numpy())
    np.testing.assert_array_less(np.abs(coef - np.array(wanted["coef"])), TOLERANCE * units)
    np.testing.assert_array_equal(np.equal(coef, 0), np.equal(wanted["coef"], 0))
    units = np.maximum(np.abs(wanted["intercept"]), 1)
    np.testing.assert_array_less(np.abs(intercept - np.array(wanted["intercept"])), TOLERANCE * units)


@pytest.mark.parametrize("form", [pd.DataFrame, np.ascontiguousarray, sparse.csr_array])
@pytest.mark.parametrize("name", of_kind("optimum"))
def test_the_optimum_is_reached_without_a_warning(name, form):
    case = load(name)
    fitted = fit(case, form)
    assert fitted.classes_.tolist() == case.expect["classes"]
    assert_coefficients(case, fitted.coef_, fitted.intercept_, case.expect)
    if case.expect["std_err"] is not None:
        np.testing.assert_allclose(fitted.model_.std_err, case.expect["std_err"], rtol=TOLERANCE)


@pytest.mark.parametrize("name", of_kind("separation"))
def test_separation_is_named_and_firth_stays_finite(name):
    case = load(name)
    with pytest.warns(lk.SeparationWarning):
        separated = fit(case).diagnosis_.separated
    assert separated
    assert {term: separated.get(term) for term in case.expect["infinite"]} == case.expect["infinite"]
    if case.expect["firth"]:
        formula = f"{case.target} ~ {' + '.join(case.features)}"
        coef = lk.fit(formula, case.table, method="firth", weights=case.sample_weight, offset=case.offset).coef
        assert_coefficients(case, coef[case.features].to_numpy()[None], [coef["Intercept"]], case.expect["firth"])


@pytest.mark.parametrize("name", of_kind("aliased"))
def test_aliased_columns_are_named_and_change_no_prediction(name):
    case = load(name)
    with pytest.warns(lk.AliasWarning):
        fitted = fit(case)
    assert fitted.diagnosis_.aliased == case.expect["aliased"]
    np.testing.assert_allclose(fitted.predict_proba(case.X)[:20, -1], case.expect["probability"], rtol=TOLERANCE)


@pytest.mark.parametrize("name", of_kind("error"))
def test_what_cannot_be_fitted_is_refused(name):
    case = load(name)
    with pytest.raises(lk.InputError) as refusal:
        fit(case)
    assert [word for word in case.expect["mentions"] if word not in str(refusal.value).lower()] == []
