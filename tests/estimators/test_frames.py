import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import OneHotEncoder

import logitkit as lk
from tests.estimators.problems import assert_same_fit, mixed, reference

FRAME, y = mixed()


def one_hot(frame, **options):
    steps = (("passthrough", ["age"]), (OneHotEncoder(**options), ["town"]), ("passthrough", ["smokes", "visits"]))
    return make_column_transformer(*steps, sparse_threshold=0).fit_transform(frame).astype(float)


def with_cell(column, row, value):
    frame = FRAME.astype({column: object})
    frame.loc[row, column] = value
    return frame


def terms(fit):
    return list(fit.model_.coef.index)


@pytest.mark.parametrize("n", [200, 20_000], ids=["written out", "as codes"])
@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        lambda frame: frame.astype({"town": "category", "smokes": "boolean", "visits": "Int64"}),
        lambda frame: frame.astype({"town": object, "smokes": object, "visits": str}),
        lambda frame: frame.astype({"visits": pd.SparseDtype(int, 0)}),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"town": pl.Categorical}),
    ],
)
def test_a_penalised_category_is_what_one_hot_encoding_gives(form, n):
    frame, y = mixed(n)
    fit, expected = lk.LogisticRegression().fit(form(frame), y), reference().fit(one_hot(frame), y)
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.predict_proba(form(frame)), expected.predict_proba(one_hot(frame)), rtol=1e-6)
    assert fit.feature_names_in_.tolist() == list(frame)
    assert fit.n_features_in_ == 4


def test_an_unpenalised_category_has_a_reference_and_no_empty_level():
    towns = pd.CategoricalDtype(["Hull", "York", "Bath", "Ely"])
    fit = lk.LogisticRegression(alpha=0).fit(FRAME.astype({"town": towns}), y)
    assert terms(fit) == ["Intercept", "age", "town[T.Bath]", "town[T.Ely]", "smokes", "visits"]
    assert_same_fit(fit, reference(1e-12).fit(one_hot(FRAME, drop=["York"]), y))


def test_without_an_intercept_the_first_category_stands_in_for_it():
    frame = FRAME[["town"]].assign(smokes=FRAME.smokes.map({True: "yes", False: "no"}))
    fit = lk.LogisticRegression(alpha=0, fit_intercept=False).fit(frame, y)
    assert terms(fit) == ["town[Bath]", "town[Ely]", "town[York]", "smokes[T.yes]"]


def test_a_penalty_factor_goes_by_column_of_the_frame():
    by_column = lk.LogisticRegression(penalty_factor=[1, 5, 2, 1]).fit(FRAME, y)
    assert_same_fit(by_column, lk.LogisticRegression(penalty_factor=[1, 5, 5, 5, 2, 1]).fit(one_hot(FRAME), y))
    assert "town[T.Ely]" in terms(lk.LogisticRegression(penalty_factor=[1, 0, 1, 1]).fit(FRAME, y))


def test_levels_are_matched_by_label_not_by_code():
    fit, rows = lk.LogisticRegression().fit(FRAME, y), (FRAME.town != "Bath").to_numpy()
    recoded = FRAME[rows].astype({"town": pd.CategoricalDtype(["York", "Hull", "Ely"])})
    np.testing.assert_array_equal(fit.predict_proba(recoded), fit.predict_proba(FRAME)[rows])


def test_numbered_levels_may_come_back_as_plain_numbers():
    fit = lk.LogisticRegression().fit(FRAME.astype({"visits": "category"}), y)
    expected = fit.predict_proba(FRAME.astype({"visits": "category"}))
    np.testing.assert_array_equal(fit.predict_proba(FRAME.astype({"visits": float})), expected)


def test_codes_with_leading_zeros_are_levels():
    frame = pd.DataFrame({"zip": ["01", "02", "10", "10"] * 50})
    assert terms(lk.LogisticRegression().fit(frame, y)) == ["Intercept", "zip[01]", "zip[02]", "zip[10]"]


def test_an_unseen_level_is_named_or_on_request_adds_nothing():
    fit, new = lk.LogisticRegression().fit(FRAME, y), with_cell("town", 3, "york")
    with pytest.raises(lk.InputError, match=r'"town" has "york" in row 3.*Did you mean "York"'):
        fit.predict(new)
    expected = (one_hot(FRAME)[3] * [1, 0, 0, 0, 1, 1]) @ fit.coef_[0] + fit.intercept_[0]
    assert fit.set_params(handle_unknown="ignore").decision_function(new)[3] == pytest.approx(expected)


def test_a_declared_level_may_be_absent_from_a_training_fold():
    frame = with_cell("town", 3, "Hull").astype({"town": "category"})
    assert cross_val_score(lk.LogisticRegression(), frame, y, error_score="raise").min() > 0.5


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (with_cell("town", 5, None), 'missing value.* row 5, column "town"'),
        (FRAME.assign(town=pd.Categorical([None] * 200)), 'missing value.* row 0, column "town"'),
        (with_cell("visits", 5, None), 'NaN in row 5, column "visits"'),
        (with_cell("age", 5, "n/a"), '"age" has "n/a" in row 5'),
        (with_cell("visits", 5, "?").astype({"visits": str}), r'"visits" has "\?" in row 5'),
        (FRAME.assign(day=pd.Timestamp("2024-03-01")), '"day" has the type datetime'),
        (FRAME.assign(day="2024-03-01"), '"day".* is a date'),
        (pl.from_pandas(FRAME.assign(day=pd.Timestamp("2024-03-01"))), '"day"'),
        (FRAME.set_axis(["a", "b", "a", "c"], axis=1), '2 columns named "a"'),
        (FRAME.set_axis(["a", "b", 3, "c"], axis=1), "string names"),
    ],
)
def test_a_bad_column_is_refused_by_name(frame, message):
    with pytest.raises(lk.InputError, match=message):
        lk.LogisticRegression().fit(frame, y)


def test_other_columns_at_prediction_are_refused():
    fit = lk.LogisticRegression().fit(FRAME, y)
    with pytest.raises(lk.InputError, match="same order"):
        fit.predict(FRAME.iloc[:, ::-1])
    with pytest.raises(lk.InputError, match="yet now missing:\n- age"):
        fit.predict(FRAME.iloc[:, 1:])
    with pytest.warns(UserWarning, match="feature names"), pytest.raises(lk.InputError, match="must be a frame"):
        fit.predict(one_hot(FRAME))


@pytest.mark.parametrize("labels", [y, np.arange(200) % 3], ids=["two classes", "three"])
@pytest.mark.parametrize("settings", [{}, {"alpha": 0}, {"l1_ratio": 1, "fit_intercept": False}], ids=str)
def test_the_model_predicts_as_the_estimator_does_even_once_saved(settings, labels, tmp_path):
    fit = lk.LogisticRegression(**settings).fit(FRAME, labels)
    fit.sparsify().model_.save(tmp_path / "model.json")
    loaded = lk.load(tmp_path / "model.json")
    np.testing.assert_allclose(loaded.predict_proba(FRAME), fit.predict_proba(FRAME), rtol=1e-12)


def test_the_models_target_is_named_after_y_and_never_after_a_column():
    data = FRAME.rename(columns={"age": "y"}).assign(state=y)
    fit = lk.LogisticRegression().fit(data.drop(columns="state"), data.state)
    assert fit.model_.evaluate(data).accuracy == fit.score(data.drop(columns="state"), y)
    assert fit.fit(data.drop(columns="state"), y).model_._record.target == "y_"


def test_one_row_of_a_category_is_predicted_as_among_many():
    frame = FRAME.astype({"town": "category"})
    fit = lk.LogisticRegression().fit(frame, y)
    np.testing.assert_allclose(fit.predict_proba(frame[7:8]), fit.predict_proba(frame)[7:8], rtol=1e-14)


def test_a_category_with_one_level_leaves_the_intercept_alone():
    fit = lk.LogisticRegression(alpha=0).fit(pd.DataFrame({"town": ["Ely"] * 200}), y)
    assert fit.predict_proba(pd.DataFrame({"town": ["Ely"]}))[0, 1] == pytest.approx(np.mean(y == "well"))


def test_a_new_label_is_matched_as_the_model_matches_it():
    fit = lk.LogisticRegression(handle_unknown="ignore").fit(FRAME, y)
    new = FRAME[:3].assign(town=["York", " York", "york"])
    with pytest.warns(UserWarning, match="several ways"):
        np.testing.assert_allclose(fit.predict_proba(new), fit.model_.predict_proba(new))


@pytest.mark.parametrize("named", [True, False])
def test_many_floats_keep_their_places_among_other_columns(named):
    floats = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 60))).add_prefix("f")
    frame = pd.concat([floats.iloc[:, :30], FRAME, floats.iloc[:, 30:]], axis=1)
    written = np.hstack([floats.iloc[:, :30], one_hot(FRAME), floats.iloc[:, 30:]])
    frame = frame if named else frame.set_axis(range(64), axis=1)
    fit, expected = pickle.loads(pickle.dumps(lk.LogisticRegression().fit(frame, y))), reference().fit(written, y)
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.predict_proba(frame), expected.predict_proba(written), atol=1e-6)
    np.testing.assert_allclose(fit.to_sklearn().predict_proba(frame), fit.predict_proba(frame))
