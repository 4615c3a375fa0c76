import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

import logitkit as lk
from logitkit.fitting.inputs.features import read_features
from logitkit.fitting.inputs.labels import read_labels
from tests.estimators.problems import assert_same_fit, numbers, reference

X, y = numbers()
X[np.abs(X) < 0.5] = 0
NAMES = list("abcd")
FORMS = {
    "list": lambda X: X.tolist(),
    "columns": np.asfortranarray,
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "rows stored backwards": lambda X: X[::-1].copy()[::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "objects": lambda X: X.astype(object),
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "pandas, nullable": lambda X: pd.DataFrame(X, columns=NAMES).astype("Float64"),
    "pandas, sparse": lambda X: pd.DataFrame(X, columns=NAMES).astype(pd.SparseDtype(float, 0)),
    "pandas, one sparse": lambda X: pd.DataFrame(X, columns=NAMES).astype({"c": pd.SparseDtype(float, 0)}),
    "polars": lambda X: pl.DataFrame(X, NAMES, orient="row"),
    "arrow": lambda X: pl.DataFrame(X, NAMES, orient="row").to_arrow(),
    **{kind: getattr(sparse, f"{kind}_array") for kind in ("csr", "csc", "coo", "lil", "dok", "bsr")},
}


def changed(values, place, value):
    values = np.array(values, np.result_type(values, np.asarray(value)))
    values[place] = value
    return values


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_X_gives_the_same_fit_and_predictions(form):
    fit, expected = lk.LogisticRegression().fit(form(X), y), reference().fit(X, y)
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.predict_proba(form(X)), expected.predict_proba(X), rtol=1e-6)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_placed(form, value, word):
    spoilt, place = form(changed(X, (17, 2), value)), f'{word} in row 17, column (2|"c")'
    with pytest.raises(lk.InputError, match=place):
        lk.LogisticRegression().fit(spoilt, y)
    with pytest.raises(lk.InputError, match=place):
        lk.LogisticRegression().fit(form(X), y).predict(spoilt)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("rows", [17, slice(None)], ids=["one row", "all rows"])
@pytest.mark.parametrize(
    "fit",
    [
        lk.LogisticRegression(alpha=0).fit,
        lk.LogisticRegression(l1_ratio=1, standardize=True).fit,
        lk.LogisticRegression(max_iter=0).fit,
        lambda X, y: lk.LogisticRegression().fit(X, y, sample_weight=np.arange(len(y)) != 17),
        lambda X, y: lk.LogisticRegression().fit(X, np.arange(len(y)) % 3),
        lk.LogisticRegressionCV().fit,
        lk.LogisticRegressionCV(alphas=[1], scoring="accuracy").fit,
        lk.path,
    ],
)
def test_every_kind_of_fit_places_such_a_value(fit, rows, value):
    with pytest.raises(lk.InputError, match=r"in row (17|0), column 2"):
        fit(changed(X, (rows, 2), value), y)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_such_a_value_is_found_under_a_coefficient_of_zero(form):
    fit = lk.LogisticRegression(alpha=1e6, l1_ratio=1).fit(X, y)
    assert not fit.coef_.any()
    with pytest.raises(lk.InputError, match="row 3, column 1"):
        fit.predict_proba(form(changed(np.tile(X, (200, 1)), (3, 1), np.inf)))


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y, used: lk.LogisticRegression().fit(X, y, used),
        lambda X, y, used: lk.LogisticRegression(l1_ratio=1).fit(X, y, used),
        lambda X, y, used: lk.LogisticRegression(class_weight={2: 0}).fit(X, np.where(used, y, 2)),
        lambda X, y, used: lk.path(X, y, alphas=[1], sample_weight=used),
        lambda X, y, used: lk.LogisticRegressionCV(alphas=[1], cv=[(used, used)], refit=False).fit(X, y),
        lambda X, y, used: lk.GradientDescentClassifier(n_iterations=1).fit(X, y, used),
        lambda X, y, used: lk.GaussianClassifier().fit(X, y, used),
    ],
)
def test_such_a_value_is_found_in_a_long_run_of_rows_that_count_for_nothing(fit):
    rows, labels = np.tile(X, (1000, 1)), np.tile(y, 1000)
    with pytest.raises(lk.InputError, match="NaN in row 17, column 2"):
        fit(changed(rows, (17, 2), np.nan), labels, np.arange(len(rows)) > 100_000)


@pytest.mark.parametrize("form", ["columns", "every other column", "pandas", "polars", "arrow"])
def test_a_large_X_in_its_own_layout_gives_the_same_fit(form):
    given, expected = FORMS[form](np.tile(X, (200, 1))), reference().fit(X, y)
    fit = lk.LogisticRegression(alpha=200).fit(given, np.tile(y, 200))
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.predict_proba(given)[-120:], expected.predict_proba(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:0], "y": y[:0]}, "no rows"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": X[:, 0]}, "two dimensions"),
        ({"X": [[1, 2], [3]], "y": [0, 1]}, "one length"),
        ({"X": changed(X.astype(object), (5, 1), "tall")}, "row 5, column 1"),
        ({"X": np.ma.masked_equal(changed(X, (4, 3), 99), 99)}, "masked in row 4, column 3"),
        ({"X": X * [1, 1e200, 1, 1]}, "overflow.*column 1"),
        ({"y": y[1:]}, "X has 120 rows and y has 119"),
        ({"y": np.ones(120)}, "only one class: 1"),
        ({"y": changed(y, 9, np.nan)}, "NaN.* row 9"),
        ({"y": changed(y, 0, np.nan)}, "NaN.* row 0"),
        ({"y": changed(y, 9, np.inf)}, "infinity in row 9"),
        ({"y": changed(y, 9, 0.5)}, "continuous.* 0.5 in row 9"),
        ({"y": ["a", "b", None] * 40}, "missing label, in row 2"),
        ({"y": ["a", "b", np.nan] * 40}, "missing label, in row 2"),
        ({"y": pl.Series(["a", "b", None] * 40)}, "missing label, in row 2"),
        ({"y": pd.Series([1, 0, None] * 40, dtype="Int64")}, "missing label, in row 2"),
        ({"y": pd.Series(["a", 1] * 60)}, "row 1 of y"),
        ({"y": np.eye(2)[y][:, :, None]}, "1d array"),
        ({"sample_weight": changed(np.ones(120), 7, -1)}, "negative in row 7"),
        ({"sample_weight": changed(np.ones(120), 7, np.nan)}, "sample_weight contains NaN in row 7"),
        ({"sample_weight": np.ones(3)}, "sample_weight has 3"),
        ({"sample_weight": np.zeros(120)}, "zero"),
        ({"offset": changed(np.ones(120), 8, np.inf)}, "offset contains infinity in row 8"),
        ({"offset": np.ones(120), "y": np.arange(120) % 3}, "two labels"),
    ],
)
def test_bad_input_is_refused_by_its_place(arguments, message):
    with pytest.raises(lk.InputError, match=message):
        lk.LogisticRegression().fit(**{"X": X, "y": y, **arguments})


@pytest.mark.parametrize("fit", [lk.LogisticRegression(alpha=0), lk.LogisticRegressionCV()])
def test_one_class_with_weight_is_refused_where_there_is_nothing_to_estimate(fit):
    with pytest.raises(lk.InputError, match="class 0 has a weight of zero"):
        fit.fit(X, y, sample_weight=y)


def test_a_column_of_labels_warns_as_in_scikit_learn():
    with pytest.warns(DataConversionWarning, match="column-vector"):
        fit = lk.LogisticRegression().fit(X, pd.DataFrame({"y": y}))
    assert_same_fit(fit, reference().fit(X, y))


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        lambda y: np.array(y, np.int8),
        lambda y: np.array(y) * 5000,
        lambda y: np.array(y, float),
        lambda y: np.array(y) > 0,
        lambda y: np.array(y, str),
        lambda y: np.array(y, bytes),
        lambda y: pd.Series(map(str, y)),
        lambda y: pd.Index(list(map(str, y))),
        lambda y: pd.Series(y, dtype=pd.CategoricalDtype(range(5, -3, -1))),
        lambda y: pd.Series(map(str, y), dtype=pd.CategoricalDtype(list(map(str, range(5, -3, -1))))),
        lambda y: pl.Series(list(map(str, y))),
    ],
)
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-1, 4), min_size=1, max_size=9))
def test_labels_are_coded_as_numpy_would(form, values):
    given = form(values)
    labels = read_labels(given, len(values))
    for ours, theirs in zip(labels, np.unique(given, return_inverse=True, return_counts=True), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert labels.classes.dtype == np.asarray(given).dtype


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "form",
    [
        np.ascontiguousarray,
        np.asfortranarray,
        pd.DataFrame,
        lambda X: pd.DataFrame(X, copy=False),
        lambda X: pd.DataFrame({j: X[:, j].copy() for j in range(X.shape[1])}, copy=False),
        lambda X: pd.DataFrame(X).rename(columns=str).assign(flag=X[:, 0] > 0, town=["a", "b"] * (len(X) // 2)),
        pl.DataFrame,
        sparse.csr_array,
    ],
)
def test_floats_are_read_where_they_lie(form, dtype):
    values = np.random.default_rng(0).standard_normal((20_000, 60), dtype)
    given = form(values)
    read_features(given)  # Anything to compile is compiled here.
    tracemalloc.start()
    read_features(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 3
