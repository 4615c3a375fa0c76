"""What a fit had, an offset or a rule for new levels, holds wherever its model goes."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sklearn
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import logitkit as lk
from tests.deploy.models import rows

FRAME = rows()
X, y, OFFSET = FRAME[["x", "z"]], FRAME.y == "yes", 8 * FRAME["shift"].to_numpy()
ESTIMATORS = [lk.LogisticRegression(), lk.LogisticRegressionCV(alphas=[1], cv=2), lk.OrdinalLogisticRegression()]


def in_onnx(model, frame, **options):
    session = onnxruntime.InferenceSession(model.to_onnx(**options).SerializeToString())
    return session.run(None, {name: frame[name].to_numpy() for name in frame})[0][:, 1]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_forgotten_offset_is_refused(estimator):
    fit = pickle.loads(pickle.dumps(sklearn.clone(estimator).fit(X, y, offset=OFFSET)))
    for method in fit.predict, fit.predict_proba, fit.predict_log_proba, fit.decision_function:
        with pytest.raises(lk.InputError, match="offset=0"):
            method(X)
        np.testing.assert_array_equal(method(X, offset=0), method(X, np.zeros(len(X))))
    with pytest.raises(lk.InputError, match="offset=0"):
        fit.score(X, y)
    assert fit.fit(X, y).score(X, y) > 0.5


def test_the_model_of_a_fit_with_an_offset_needs_one(tmp_path, engines):
    fit = lk.LogisticRegression().fit(X, y, offset=OFFSET)
    fit.model_.save(tmp_path / "model.json")
    model, whole = lk.load(tmp_path / "model.json"), X.assign(offset=OFFSET)
    wanted = pytest.approx(special.expit(X.to_numpy() @ fit.coef_[0] + fit.intercept_ + OFFSET))
    for data in X, X.to_numpy(), sparse.csr_array(X), X.to_dict("records"):
        with pytest.raises(lk.InputError, match='column "offset", or pass offset='):
            model.predict_proba(data)
        assert model.predict_proba(data, offset=OFFSET)[True].to_numpy() == wanted
    for method in model.predict, model.contributions, model.evaluate:
        with pytest.raises(lk.InputError, match="fitted with an offset"):
            method({"x": 1.0, "z": 0.0, "y": True})
    assert model.predict_proba(whole)[True].to_numpy() == wanted
    assert in_onnx(model, whole) == wanted
    assert [row[-1] for row in engines["sqlite"](whole, model.to_sql("sqlite"))[1]] == wanted
    with pytest.raises(lk.InputError, match="one for each of the 240 rows"):
        model.predict(X, offset=[1, 2])


def test_a_column_of_x_is_not_taken_for_the_offset():
    named = X.rename(columns={"z": "offset"})
    with pytest.raises(lk.InputError, match='column "offset_"'):
        lk.LogisticRegression().fit(named, y, offset=OFFSET).model_.predict_proba(named)


def test_to_sklearn_takes_one_offset_for_all_rows():
    fit = lk.LogisticRegression().fit(X, y, offset=OFFSET)
    with pytest.raises(lk.InputError, match=r"to_sklearn\(offset=0\)"):
        fit.to_sklearn()
    np.testing.assert_allclose(fit.to_sklearn(offset=-1.5).predict_proba(X), fit.predict_proba(X, -1.5), rtol=1e-12)


def test_a_grid_search_scores_with_the_offset_or_not_at_all():
    train, test = np.arange(160), np.arange(160, 240)
    alone = lk.LogisticRegression().fit(X[:160], y[:160], offset=OFFSET[:160])
    with sklearn.config_context(enable_metadata_routing=True):
        model = lk.LogisticRegression().set_fit_request(offset=True).set_score_request(offset=True)
        search = GridSearchCV(model, {"alpha": [1]}, cv=[(train, test)], error_score="raise")
        assert search.fit(X, y, offset=OFFSET).best_score_ == alone.score(X[160:], y[160:], offset=OFFSET[160:])
        with pytest.raises(lk.InputError, match="tune such a model with LogisticRegressionCV"):
            search.set_params(scoring="neg_log_loss").fit(X, y, offset=OFFSET)


def test_a_new_level_that_the_estimator_ignores_is_ignored_everywhere(tmp_path, engines):
    known, new = FRAME[["g", "城市"]], pd.DataFrame({"g": ["new", "p", "new"], "城市": ["北京", "广州", "广州"]})
    peer = make_pipeline(
        OneHotEncoder(handle_unknown="ignore"), LogisticRegression(solver="newton-cholesky", tol=1e-12)
    )
    wanted = pytest.approx(peer.fit(known, y).predict_proba(new)[:, 1], abs=1e-6)
    lk.LogisticRegression(handle_unknown="ignore").fit(known, y).model_.save(tmp_path / "model.json")
    model = pickle.loads(pickle.dumps(lk.load(tmp_path / "model.json")))
    assert model.predict_proba(new)[True].to_numpy() == wanted
    assert model.predict_proba(new.to_dict("records"))[True].to_numpy() == wanted
    assert special.expit(model.contributions(new).sum(axis=1)).to_numpy() == wanted
    assert in_onnx(model, new) == wanted
    for dialect, query in engines.items():
        assert [row[-1] for row in query(new, model.to_sql(dialect))[1]] == wanted
    assert model.predict_proba(new, unseen="nan").isna().all(axis=None)
    assert np.isnan(in_onnx(model, new, unseen="nan")).all()


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("size", [1e6, 1e20, 1e50, 1e200, np.nan])
def test_no_warm_start_is_far_enough_to_change_the_answer(size, alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y, warm = X[:, 0] > rng.logistic(size=200), lk.LogisticRegression(alpha=alpha, warm_start=True)
    warm.coef_ = np.array([[-size, size]])
    np.testing.assert_allclose(warm.fit(X, y).coef_, lk.LogisticRegression(alpha=alpha).fit(X, y).coef_, atol=1e-5)
