import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

import logitkit as lk
from logitkit.cli.main import commands
from tests.deploy.models import CASES, GROUPED, fitted, new_rows, quiet, rows

TYPES = {"tensor(double)": float, "tensor(bool)": bool, "tensor(string)": object}


def run(model, frame, **options):
    graph = model.to_onnx(**options)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    frame = frame.fillna(dict.fromkeys(["g", "same", "home", "region"], "")).astype({"owner": float})
    for name in "opened", "seen", "paid":
        frame[name] = (pd.to_datetime(frame[name]) - pd.Timestamp(0)).dt.days
    return session.run(None, {i.name: frame[i.name].to_numpy(TYPES[i.type]) for i in session.get_inputs()})[0]


@pytest.mark.parametrize("case", CASES | GROUPED)
def test_the_graph_agrees_with_predict_proba(case):
    wanted = quiet(fitted(case).predict_proba, new_rows(), unseen="nan")
    np.testing.assert_allclose(run(fitted(case), new_rows()), wanted, rtol=0, atol=1e-12)


def test_an_undefined_value_gives_nan():
    assert np.isnan(run(fitted("transforms"), rows(2).assign(x=[0.0, -1.0]))).all()


def test_columns_may_have_the_names_that_the_graph_uses():
    frame = rows().rename(columns={"x": "probabilities", "z": "step0"})
    model = lk.fit("y ~ probabilities + step0", frame)
    np.testing.assert_allclose(run(model, frame), model.predict_proba(frame), rtol=0, atol=1e-12)


def test_the_classes_are_in_the_metadata():
    described = {entry.key: json.loads(entry.value) for entry in fitted("many_classes").to_onnx().metadata_props}
    assert described["classes"] == [1, 2, 30]


@pytest.mark.parametrize("unseen", ["reference", "ignore"])
@pytest.mark.parametrize("case", ["interactions", "no_intercept", "tests", "gaps", "absorbed", "slopes"])
def test_an_unseen_level_can_have_a_score(case, unseen):
    wanted = quiet(fitted(case).predict_proba, new_rows(), unseen=unseen)
    np.testing.assert_allclose(run(fitted(case), new_rows(), unseen=unseen), wanted, rtol=0, atol=1e-12)


def run_on_matrix(graph, **inputs):
    onnx.checker.check_model(graph, full_check=True)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, inputs)[0]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_wide_model_is_one_product_by_default(n_classes):
    X, y = sparse.random(60, 1500, 0.02, "csr", random_state=0), np.arange(60) % n_classes
    fit = lk.LogisticRegression().fit(X, y)
    graph, values = fit.model_.to_onnx(), X.toarray()
    values[0, np.flatnonzero(~fit.coef_.any(axis=0))[0]] = np.nan
    found = run_on_matrix(graph, X=values)
    assert len(graph.graph.node) < 40
    assert np.isnan(found[0]).all()
    np.testing.assert_allclose(found[1:], fit.predict_proba(X[1:]), rtol=1e-12)


@pytest.mark.parametrize(("target", "options"), [("y", {"offset": "shift"}), ("c", {"family": "ordinal"})])
def test_a_formula_of_plain_numbers_can_take_a_matrix(target, options, tmp_path):
    model, frame = lk.fit(f"{target} ~ z + x", rows(), **options), rows()
    model.save(tmp_path / "model.json")
    result = CliRunner().invoke(commands, ["export", str(tmp_path / "model.json"), "--to", "onnx", "--matrix"])
    graph = onnx.load_from_string(result.stdout_bytes)
    columns = json.loads({entry.key: entry.value for entry in graph.metadata_props}["columns"])
    offset = {"shift": frame["shift"].to_numpy()} if "offset" in options else {}
    assert columns == ["z", "x"]
    found = run_on_matrix(graph, X=frame[columns].to_numpy(), **offset)
    np.testing.assert_allclose(found, model.predict_proba(frame), rtol=1e-12)


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        ("y ~ x + g", {}, 'term "g"'),
        ("y ~ log(x)", {}, r'term "log\(x\)"'),
        ("y ~ x:z", {}, 'term "x:z"'),
        ("y ~ x + (1 | k)", {}, "groups"),
        ("y ~ n", {"na_values": [3]}, "codes for missing"),
    ],
)
def test_a_matrix_is_refused_for_anything_but_plain_numbers(formula, options, reason):
    with pytest.raises(lk.InputError, match=reason):
        quiet(lk.fit, formula, rows(), **options).to_onnx(matrix=True)
