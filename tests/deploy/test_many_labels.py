"""One model for many labels: its file, its exports, its figures and the commands."""

import base64
import io
import json
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse
from scipy.special import expit
from sklearn import metrics

import logitkit as lk
from logitkit.cli.main import commands
from logitkit.deploy.stored import estimate_schema
from logitkit.results.evaluation import by_label

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"x": RANDOM.normal(size=300), "z": RANDOM.normal(size=300), "g": RANDOM.choice(list("pqr"), 300)})
LABELS = ["a", 'it\'s "b"', "c::d"]
Y = pd.DataFrame(RANDOM.random((300, 3)) < expit(np.outer(X.x, [2, -1, 1]) + X[["z"]].to_numpy()), columns=LABELS)


@pytest.fixture(scope="module", params=[2, 3], ids=["two", "three"])
def fit(request):
    """Two labels must not be taken for two classes."""
    return lk.LogisticRegression(alpha=0).fit(X, Y.iloc[:, : request.param])


def test_a_saved_or_pickled_model_scores_as_the_estimator_does(fit, tmp_path):
    fit.model_.save(tmp_path / "model.json")
    for model in lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit.model_)):
        assert list(model.predict_proba(X)) == list(model) == list(model.coef) == list(fit.label_names_)
        np.testing.assert_allclose(model.predict_proba(X), fit.predict_proba(X), rtol=1e-12)
        np.testing.assert_allclose(model.predict_proba(X.iloc[0].to_dict()), fit.predict_proba(X)[:1], rtol=1e-12)
        np.testing.assert_array_equal(model.predict(X, 0.3), fit.predict_proba(X) >= 0.3)
        assert model.predict(X.assign(x=np.nan)).isna().all(axis=None)
        np.testing.assert_allclose(model["a"].std_err, lk.LogisticRegression(alpha=0).fit(X, Y.a).model_.std_err)
        assert str(model) == str(fit.model_)


def test_a_wide_model_with_an_offset_and_an_empty_label(tmp_path):
    wide, offset = sparse.random_array((300, 1500), density=0.02, format="csr", random_state=0), X.z.to_numpy()
    with pytest.warns(lk.SeparationWarning):
        fit = lk.LogisticRegression().fit(wide, Y.assign(never=False).to_numpy(), offset=offset)
    fit.model_.save(tmp_path / "model.json")
    model, wanted = lk.load(tmp_path / "model.json"), fit.predict_proba(wide, offset)
    np.testing.assert_allclose(model.predict_proba(wide, offset=offset), wanted, rtol=1e-12)
    assert model.diagnosis == fit.diagnosis_
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    np.testing.assert_allclose(session.run(None, {"X": wide.toarray(), "offset": offset})[0], wanted, rtol=1e-12)
    assert model.evaluate(wide, Y.assign(never=False), offset=offset).by_label.auc.isna().tolist() == [0, 0, 0, 1]


def test_very_many_coefficients_are_stored_as_their_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(estimate_schema, "MOST_IN_DIGITS", 1000)
    fit = lk.LogisticRegression().fit(sparse.random_array((300, 1500), density=0.02, format="csr", random_state=0), Y)
    fit.model_.save(path := tmp_path / "model.json")
    for model in lk.load(path), pickle.loads(pickle.dumps(fit.model_)):
        np.testing.assert_array_equal(model.coef, fit.model_.coef)

    document = json.loads(path.read_text())
    positions, (first, *_) = document["coefficients"].values()
    stored = np.frombuffer(base64.b64decode(text := first["float64"]), "<f8")
    np.testing.assert_array_equal(stored, np.append(fit.intercept_[0], fit.coef_[0])[positions])
    for damaged in text[32:], text[1:], "é" + text, base64.b64encode((stored + np.inf).tobytes()).decode(), 1:
        first["float64"] = damaged
        path.write_text(json.dumps(document))
        with pytest.raises(lk.InputError, match=r"coefficients.values\[0\]"):
            lk.load(path)


def test_a_damaged_label_is_refused(fit, tmp_path):
    fit.model_.save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["by_label"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(lk.InputError, match="by_label should be a list of length"):
        lk.load(path)


def test_sql_gives_every_label(fit, dialect, query):
    for output, prefix, wanted in ("probability", "p", fit.predict_proba), ("logit", "logit", fit.decision_function):
        names, rows = query(X, fit.model_.to_sql(dialect, output=output))
        assert names[3:] == [f"{prefix}_{label}" for label in fit.label_names_]
        np.testing.assert_allclose([row[3:] for row in rows], wanted(X), rtol=1e-10)


def test_onnx_gives_every_label(fit):
    session = onnxruntime.InferenceSession(fit.model_.to_onnx().SerializeToString())
    (found,) = session.run(None, {name: X[name].to_numpy() for name in X})
    np.testing.assert_allclose(found, fit.predict_proba(X), rtol=1e-12)


def test_the_figures_and_their_means_are_scikit_learns(fit, monkeypatch):
    monkeypatch.setattr(by_label, "LOGITS_AT_ONCE", 600)
    y, p = Y[fit.label_names_], fit.predict_proba(X)
    for found in fit.model_.evaluate(X.join(Y), threshold=0.4), fit.model_.evaluate(X, y.iloc[:, ::-1], threshold=0.4):
        for average, figures in (None, found.by_label), ("micro", found.micro), ("macro", found.macro):
            for name, metric, scores in [
                ("auc", metrics.roc_auc_score, p),
                ("average_precision", metrics.average_precision_score, p),
                ("f1", metrics.f1_score, p >= 0.4),
                ("precision", metrics.precision_score, p >= 0.4),
                ("sensitivity", metrics.recall_score, p >= 0.4),
            ]:
                np.testing.assert_allclose(figures[name], metric(y, scores, average=average), rtol=1e-12)
        assert found.micro.log_loss == pytest.approx(metrics.log_loss(np.ravel(y), p.ravel()))
        assert found.micro.brier == pytest.approx(metrics.brier_score_loss(np.ravel(y), p.ravel()))
        assert found.micro.accuracy == pytest.approx(1 - metrics.hamming_loss(y, p >= 0.4))


def test_a_missing_outcome_drops_its_row_for_that_label_alone(fit):
    found = fit.model_.evaluate(X.join(Y).assign(a=Y.a.astype(float).shift(5)))
    assert found.by_label.n_used.tolist()[:2] == [295, 300]
    assert fit.model_.evaluate(X.join(Y).assign(a=np.nan)).by_label.auc.isna().tolist()[:2] == [True, False]
    with pytest.raises(lk.InputError, match="no rows to evaluate"):
        fit.model_.evaluate(X.assign(x=np.nan), Y)


def test_what_is_about_one_label_says_how_to_ask(fit, tmp_path):
    model = fit.model_
    for ask in (
        lambda: model.std_err,
        model.odds_ratios,
        model.vif,
        lambda: model.contributions(X),
        lambda: model.report(tmp_path / "page.html"),
        lambda: model.evaluate(X.join(Y), by="g"),
        lambda: lk.compare(model, model),
    ):
        with pytest.raises(lk.InputError, match=r"model\['a'\]"):
            ask()


def test_the_commands(fit, tmp_path, monkeypatch):
    def run(*arguments):
        result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    fit.model_.save("model.json")
    X.join(Y).to_csv("rows.csv", index=False)
    scores = pd.read_csv(io.StringIO(run("predict", "model.json", "rows.csv", "--threshold", "0.3")))
    np.testing.assert_allclose(scores[[f"p_{label}" for label in fit.label_names_]], fit.predict_proba(X), rtol=1e-12)
    np.testing.assert_array_equal(scores.filter(like="prediction_"), fit.predict_proba(X) >= 0.3)
    figures = json.loads(run("evaluate", "model.json", "rows.csv", "--format", "json"))
    assert figures["macro"]["auc"] == pytest.approx(metrics.roc_auc_score(Y[fit.label_names_], fit.predict_proba(X)))
    for style in "text", "csv", "markdown":
        assert "macro mean" in run("evaluate", "model.json", "rows.csv", "--format", style)
    assert run("export", "model.json", "--to", "sql").strip() == fit.model_.to_sql("sqlite")
