"""The array-API path, on array-api-strict's second device, which NumPy cannot read, and on PyTorch."""

import pickle
from math import prod

import array_api_strict
import numpy as np
import pytest

import logitkit as lk
from logitkit.backends.device import arrays as devices
from logitkit.backends.device import estimators as door
from logitkit.backends.device import likelihood as likelihoods
from logitkit.backends.device import matrix as matrices
from logitkit.backends.device import source as sources
from logitkit.backends.device.arrays import to_host

N, P = 20_000, 6
METHODS = ["decision_function", "predict", "predict_proba", "predict_log_proba"]


@pytest.fixture(params=["strict", "torch", "torch-cuda", "cupy"])
def put(request, monkeypatch):
    """Moves a NumPy array to the device, whose blocks are made small."""
    for module in (sources, door):
        monkeypatch.setattr(module, "BLOCK_VALUES", 50_000)
    if request.param == "strict":
        return lambda values: array_api_strict.asarray(values, device=array_api_strict.Device("device1"))
    if request.param == "cupy":
        return pytest.importorskip("cupy").asarray
    torch = pytest.importorskip("torch")
    if request.param == "torch-cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return lambda values: torch.tensor(values, device="cpu" if request.param == "torch" else "cuda")


@pytest.fixture
def moved(monkeypatch):
    """The size of each array that comes to the host."""
    sizes = []
    for module in (devices, matrices, likelihoods, door):
        monkeypatch.setattr(module, "to_host", lambda array: sizes.append(prod(array.shape)) or to_host(array))
    return sizes


def problem(classes, n=N):
    rng = np.random.default_rng(classes)
    X = rng.standard_normal((n, P))
    y = (X @ rng.standard_normal((P, classes)) + rng.gumbel(size=(n, classes))).argmax(axis=1)
    return X * np.geomspace(0.01, 100, P) + np.geomspace(1, 1e5, P), 3 * y + 2


def assert_same(found, expected):
    np.testing.assert_array_equal(found.classes_, expected.classes_, strict=True)
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(found.model_.std_err, expected.model_.std_err, rtol=1e-7)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "settings", [{}, {"alpha": 0}, {"fit_intercept": False}, {"class_weight": "balanced", "standardize": True}], ids=str
)
def test_the_fit_is_the_hosts_and_only_sums_leave_the_device(classes, settings, put, moved):
    (X, y), weight = problem(classes), np.random.default_rng(0).integers(0, 3, N)
    X = X if settings.get("fit_intercept", True) else X - X.mean(axis=0)
    found = lk.LogisticRegression(tol=1e-9, **settings).fit(put(X), put(y), put(weight))
    assert 0 < max(moved) <= (P + 1) ** 2
    assert_same(found, lk.LogisticRegression(tol=1e-9, **settings).fit(X, y, weight))


def test_float32_and_an_offset_are_summed_in_float64(put, moved):
    (X, y), offset = problem(2), np.linspace(-1, 1, N)
    found = lk.LogisticRegression(alpha=0).fit(put(X.astype(np.float32)), put(y), offset=put(offset))
    assert max(moved) <= (P + 1) ** 2
    assert_same(found, lk.LogisticRegression(alpha=0).fit(X.astype(np.float32), y, offset=offset))


def test_a_lasso_runs_there_too(put, moved):
    (X, y), settings = problem(2), {"alpha": 50.0, "l1_ratio": 1.0, "tol": 1e-9}
    found = lk.LogisticRegression(**settings).fit(put(X), put(y))
    assert max(moved) <= (P + 1) ** 2
    assert_same(found, lk.LogisticRegression(**settings).fit(X, y))


@pytest.mark.parametrize("classes", [2, 4])
def test_predictions_stay_on_the_device(classes, put, moved):
    X, y = problem(classes)
    model, there = pickle.loads(pickle.dumps(lk.LogisticRegression().fit(put(X), put(y)))), put(X)
    moved.clear()
    found = [getattr(model, method)(there) for method in METHODS]
    assert not moved
    for method, values in zip(METHODS, found, strict=True):
        assert (type(values), values.device) == (type(there), there.device)
        np.testing.assert_allclose(to_host(values), getattr(model, method)(X), rtol=1e-8, atol=1e-9)
    assert model.score(there, put(y)) == model.score(X, y)


def test_text_labels_may_stay_on_the_host(put):
    X, y = problem(2, 300)
    labels = np.where(y == 2, "low", "high")
    found, expected = lk.LogisticRegression().fit(put(X), labels), lk.LogisticRegression().fit(X, labels)
    assert_same(found, expected)
    np.testing.assert_array_equal(found.predict(put(X)), expected.predict(X))


@pytest.mark.parametrize("classes", [2, 4])
def test_aliases_and_separation_are_diagnosed(classes, put):
    X, y = problem(classes, 500)
    X = np.column_stack([X, 2 * X[:, 0], (y == 5) & (np.arange(500) < 50)])
    fits = []
    for data in ((put(X), put(y)), (X, y)):
        with pytest.warns(lk.AliasWarning), pytest.warns(lk.SeparationWarning):
            fits.append(lk.LogisticRegression(alpha=0).fit(*data).diagnosis_)
    assert fits[0].aliased == ["x6"]
    assert fits[0].separated == fits[1].separated


def test_bad_values_are_named(put):
    X, y = problem(2, 300)
    spoilt, model = X.copy(), lk.LogisticRegression().fit(X, y)
    spoilt[17, 3] = np.nan
    for call, message in [
        (lambda: lk.LogisticRegression().fit(put(spoilt), put(y)), "NaN in row 17, column 3"),
        (lambda: model.predict(put(spoilt)), "NaN in row 17, column 3"),
        (lambda: model.predict(put(X[:, :2])), "2 features"),
        (lambda: lk.LogisticRegression().fit(put(X), put(X[:, 0])), "continuous"),
        (lambda: lk.LogisticRegression().fit(put(X), put(y[1:])), "inconsistent"),
        (lambda: lk.LogisticRegression().fit(put(X), put(0 * y)), "only one class"),
        (lambda: lk.LogisticRegression().fit(put(X), put(y), put(-y)), "negative in row 0"),
    ]:
        with pytest.raises(lk.InputError, match=message):
            call()


def test_a_tensor_that_records_gradients_is_fitted():
    torch, (X, y) = pytest.importorskip("torch"), problem(2, 300)
    found = lk.LogisticRegression().fit(torch.tensor(X, requires_grad=True), torch.tensor(y))
    assert_same(found, lk.LogisticRegression().fit(X, y))
