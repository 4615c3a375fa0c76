"""The array-API path, on array-api-strict's second device, which NumPy cannot read, and on PyTorch."""

import pickle
import re
import warnings
from functools import partial
from math import prod

import array_api_strict
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits

import logitkit as lk
from logitkit.backends.device import arrays as devices
from logitkit.backends.device import estimators as door
from logitkit.backends.device import likelihood as likelihoods
from logitkit.backends.device import matrix as matrices
from logitkit.backends.device import products
from logitkit.backends.device import source as sources
from logitkit.backends.device.arrays import Device, Resident, to_host
from logitkit.fitting.softmax import maximum
from logitkit.solvers import duality
from logitkit.solvers.lasso import working_set
from logitkit.solvers.smooth import choice

N, P = 20_000, 6
METHODS = ["decision_function", "predict", "predict_proba", "predict_log_proba"]


@pytest.fixture(params=["strict", "torch", "torch-cuda", "cupy"])
def put(request, monkeypatch):
    """Moves a NumPy array to the device, whose blocks are made small."""
    for module in (sources, door):
        monkeypatch.setattr(module, "BLOCK_VALUES", 30_000)
    monkeypatch.setattr(matrices, "TILE", 50_000)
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
    for module in (devices, matrices, likelihoods, products, door):
        monkeypatch.setattr(module, "to_host", lambda array: sizes.append(prod(array.shape)) or to_host(array))
    return sizes


def hessian_size(classes, p):
    """Of the largest sum. It is smaller than the number of rows in every test that uses it."""
    return ((1 if classes == 2 else classes) * (p + 1)) ** 2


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
    assert 0 < max(moved) <= hessian_size(classes, P)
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


def small(classes, n=300, p=4):
    rng = np.random.default_rng(classes)
    X = rng.standard_normal((n, p))
    return X, (X[:, :4] @ rng.standard_normal((4, classes)) / 2 + rng.gumbel(size=(n, classes))).argmax(axis=1)


def fit_and_warnings(settings, data):
    model = lk.LogisticRegression(**{"tol": 1e-9} | settings)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if model.warm_start:
            model.fit(*(values[:100, ...] for values in data))
        model.fit(*data)
    return model, [(warning.category, str(warning.message)) for warning in caught]


def assert_agrees(put, settings, *data):
    """The same warnings and diagnosis, and the same estimates wherever there are any."""
    found, said = fit_and_warnings(settings, [None if values is None else put(values) for values in data])
    expected, to_say = fit_and_warnings(settings, data)
    assert said == to_say
    for field in ("converged", "aliased", "separated", "notes"):
        assert getattr(found.diagnosis_, field) == getattr(expected.diagnosis_, field)
    if not expected.diagnosis_.separated:
        assert_same(found, expected)
    else:  # How far out a diverging coefficient stops is arbitrary, but the probabilities have a limit.
        rows = data[0], *data[3:]  # With any offset.
        np.testing.assert_allclose(found.predict_proba(*rows), expected.predict_proba(*rows), atol=1e-7)
        np.testing.assert_allclose(found.model_.std_err, expected.model_.std_err, rtol=1e-7)
    return found


PENALTIES = {
    "none": {"alpha": 0},
    "ridge": {"alpha": 2.0},
    "lasso": {"alpha": 2.0, "l1_ratio": 1.0},
    "elastic net": {"alpha": 2.0, "l1_ratio": 0.5},
}
by_penalty = pytest.mark.parametrize("penalty", PENALTIES.values(), ids=PENALTIES)
by_classes = pytest.mark.parametrize("classes", [2, 3])


@by_classes
@by_penalty
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"penalty_factor": [0, 1, 2, 0]},
        {"class_weight": {0: 3.0}},
        {"standardize": True},
        {"fit_intercept": False},
        {"warm_start": True},
    ],
    ids=str,
)
def test_every_setting_agrees_and_moves_only_sums(classes, penalty, settings, put, moved):
    assert_agrees(put, penalty | settings, *small(classes))
    assert max(moved) <= hessian_size(classes, 4)


@by_classes
@by_penalty
def test_weights_with_zeros_and_an_offset_agree_and_move_only_sums(classes, penalty, put, moved):
    offset = np.linspace(-1, 1, 300) if classes == 2 else None
    assert_agrees(put, penalty, *small(classes), np.arange(300) % 3 * 0.7, offset)
    assert max(moved) <= hessian_size(classes, 4)


@by_classes
@by_penalty
def test_a_start_from_a_sample_agrees_and_moves_only_sums(classes, penalty, put, moved, monkeypatch):
    sizes, sample = [], sources.DeviceSource.sample
    monkeypatch.setattr(sources.DeviceSource, "sample", lambda self, size: sizes.append(size) or sample(self, size))
    offset = np.linspace(-1, 1, 13_000) if classes == 2 else None
    assert_agrees(put, penalty, *small(classes, 13_000), np.arange(13_000) % 3, offset)
    assert sizes
    assert max(moved) <= hessian_size(classes, 4)


@by_classes
@by_penalty
def test_a_fit_that_is_cut_short_says_so_and_can_go_on(classes, penalty, put):
    """Where it stops depends on the solver, which is chosen by what a pass costs there."""
    (X, y), model = small(classes), lk.LogisticRegression(max_iter=1, tol=1e-9, warm_start=True, **penalty)
    with pytest.warns(lk.ConvergenceWarning, match="1 iteration, which is the limit"):
        model.fit(put(X), put(y))
    model.set_params(max_iter=15).fit(put(X), put(y))
    assert_same(model, lk.LogisticRegression(tol=1e-9, **penalty).fit(X, y))


def extra_columns(kind, X, y):
    rows, noise = np.arange(len(y)), np.random.default_rng(0).random((2, len(y)))
    return {
        "aliased": [X[:, 0] - 2 * X[:, 1], np.full(len(y), 3.0), 0.0 * rows],
        "polynomial": [(20 + noise[0]) ** power for power in (1, 2, 3)],
        "timestamps": [1.7e9 + 3e7 * noise[0], 1.7e9 + 3e7 * noise[0] + 600 * noise[1]],
        "complete": [y + noise[0] / 2],
        "quasi-complete": [(y == 1) & (rows < 40)],
        "by a combination": [X[:, 0] + ((y == 1) & (rows < 40))],
        "extreme": [np.where(rows == 7, 1e9, noise[0])],
    }[kind]


TROUBLES = ["aliased", "polynomial", "timestamps", "complete", "quasi-complete", "by a combination", "extreme"]


@by_classes
@pytest.mark.parametrize("kind", TROUBLES)
@pytest.mark.parametrize("route", ["plain", "weighted", "ridge", "unpenalised in a lasso"])
def test_troublesome_columns_agree(classes, kind, route, put, monkeypatch):
    if route == "plain":
        monkeypatch.setattr(sources, "BLOCK_VALUES", 400)  # So that the diagnosis joins several blocks.
    X, y = small(classes)
    X, settings = np.column_stack([X, *extra_columns(kind, X, y)]), PENALTIES["ridge" if route == "ridge" else "none"]
    if route == "unpenalised in a lasso":
        settings = PENALTIES["lasso"] | {"penalty_factor": np.isin(np.arange(X.shape[1]), [2, 3]) * 1.0}
    rest = (np.arange(300) % 3, np.linspace(-1, 1, 300) if classes == 2 else None) if route == "weighted" else ()
    diagnosis = assert_agrees(put, settings, X, y, *rest).diagnosis_
    assert bool(diagnosis.aliased) == (route != "ridge" and kind == "aliased")
    assert bool(diagnosis.separated) == (route != "ridge" and kind in TROUBLES[3:6])


@by_classes
@by_penalty
def test_more_columns_than_rows_agree(classes, penalty, put):
    assert_agrees(put, penalty, *small(classes, 40, 140))


@by_classes
def test_a_lasso_that_leaves_most_columns_out_agrees(classes, put):
    settings = {"alpha": 18.0, "l1_ratio": 1.0, "penalty_factor": np.sign(np.arange(140))}
    found = assert_agrees(put, settings, *small(classes, 300, 140))
    assert 0 < found.coef_.any(axis=0).mean() < duality.MOSTLY_IDLE


@by_classes
def test_columns_that_differ_only_in_light_rows_agree(classes, put):
    (X, y), light = small(classes), np.arange(300) < 100
    X = np.column_stack([X, X[:, 0] + light * np.cos(np.arange(300))])
    assert_agrees(put, {"alpha": 0}, X, y, np.where(light, 1e-6, 1.0))


@pytest.fixture
def too_wide(monkeypatch):
    for module in (duality, choice, maximum, working_set):
        monkeypatch.setattr(module, "MOST_UNKNOWNS", 3)
    monkeypatch.setattr(working_set, "NEWTON_UNKNOWNS", 3)


@by_classes
@by_penalty
def test_a_model_too_wide_for_a_hessian_agrees(classes, penalty, put, too_wide):
    assert_agrees(put, penalty, *small(classes))


@by_classes
@pytest.mark.parametrize("kind", ["complete", "quasi-complete", "by a combination"])
def test_a_model_too_wide_for_a_hessian_is_screened_for_separation(classes, kind, put, too_wide):
    X, y = small(classes)
    X = np.column_stack([X, *extra_columns(kind, X, y)])
    (found, said), (expected, to_say) = (fit_and_warnings({"alpha": 0}, data) for data in ((put(X), put(y)), (X, y)))
    assert [category for category, _ in said] == [category for category, _ in to_say]
    assert said[0][1].lower().startswith("the classes may be separated" if kind == "by a combination" else kind)
    assert found.diagnosis_.separated.keys() == expected.diagnosis_.separated.keys()
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-7)


@by_classes
@by_penalty
@pytest.mark.parametrize(("n", "bad"), [(300, np.nan), (13_000, np.inf), (13_000, np.nan)])
def test_a_bad_value_is_named_as_on_the_host_even_in_rows_without_weight(classes, penalty, n, bad, put):
    (X, y), weight = small(classes, n), np.arange(n) < 0.7 * n
    X[-5, 2] = bad
    with pytest.raises(lk.InputError) as expected:
        lk.LogisticRegression(**penalty).fit(X, y, weight)
    with pytest.raises(lk.InputError, match=re.escape(str(expected.value))):
        lk.LogisticRegression(**penalty).fit(put(X), put(y), put(weight))


def test_an_unforeseen_operation_raises_and_copies_nothing(put, moved):
    there = put(np.ones((2, 5)))
    values = Resident(Device.of(there), there)
    for operation in [
        np.asarray,
        np.exp,
        np.ptp,
        np.add.accumulate,
        list,
        bool,
        lambda a: np.concatenate([a, a]),
        lambda a: np.where(a > 0, 1, 0),
        lambda a: np.add(a, 1, out=a),
        lambda a: np.ones((2, 5)).__iadd__(a),
        lambda a: np.ones((3, 2)) @ a,
        lambda a: a @ np.ones((5, 2)),
        lambda a: a == 0,
        lambda a: a.sum(dtype=np.float32),
        lambda a: a.max(axis=0, initial=2),
        lambda a: a[0][0],
        lambda a: a[:, 0],
        lambda a: a[np.array([0])],
    ]:
        with pytest.raises(TypeError, match="not implemented for per-row values on a device"):
            operation(values)
    with pytest.raises(AttributeError, match="reshape"):
        values.reshape(-1)
    with pytest.raises(TypeError, match="X is on a device"):
        matrices.DeviceMatrix(values.device, there).to_array()
    assert not moved
    np.testing.assert_array_equal(values.to_host(), np.ones((2, 5)), strict=True)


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


def test_many_classes_are_solved_with_vectors_that_stay_on_the_device(put, monkeypatch):
    X, y = load_digits(return_X_y=True)
    monkeypatch.setattr(choice, "MANY_COLUMNS", 0)
    counted, times = [], products.DeviceProducts.times
    monkeypatch.setattr(products.DeviceProducts, "times", lambda *both: counted.append(1) or times(*both))
    found, again = (lk.LogisticRegression().fit(put(X), put(y), put(np.arange(len(y)) % 3)) for _ in range(2))
    assert 0 < len(counted) / 2 < 250
    assert found.diagnosis_.converged
    np.testing.assert_array_equal(found.coef_, again.coef_)
    expected = lk.LogisticRegression().fit(X, y, np.arange(len(y)) % 3)
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("price", [-1, np.inf], ids=["each class", "pooled"])
@pytest.mark.parametrize("kind", ["near zero", "far from zero", "no intercept", "some unpenalised", "collinear"])
def test_each_preconditioner_alone_leads_to_the_optimum(price, kind, put, monkeypatch):
    (X, y), weight = small(12, 2500, 40), np.arange(2500) % 3
    X, y = X[y.argsort()], np.sort(y)
    X = X.cumsum(axis=1) * np.geomspace(0.1, 100, 40) + {"near zero": 0.3, "far from zero": 1e5}.get(kind, 0)
    if kind == "collinear":  # Too nearly so for the rounding of tensor cores.
        X[:, -1] = X[:, -2] + X[:, -1] / 1000
    settings = {"no intercept": {"fit_intercept": False}, "some unpenalised": {"penalty_factor": np.arange(40) % 2}}
    expected = lk.LogisticRegression(tol=1e-9, **settings.get(kind, {})).fit(X, y, weight)

    def newton_cg_alone(objective, sample, aim):
        (make,) = objective.source.hessian_products(objective)
        return [choice._Rung(partial(choice.newton_cg, make, aim), 1)]

    monkeypatch.setattr(choice, "_ladder", newton_cg_alone)
    monkeypatch.setattr(products, "GRAMS_PRICE", price)
    monkeypatch.setattr(products, "MOST_KEPT", 20_000)  # Room for the curvature of only the first of three blocks.
    monkeypatch.setattr(sources, "BLOCK_VALUES", 12_000)
    counted, times = [], products.DeviceProducts.times
    monkeypatch.setattr(products.DeviceProducts, "times", lambda *both: counted.append(1) or times(*both))
    found = clone(expected).fit(put(X), put(y), put(weight))
    assert 0 < len(counted) < 200
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-7)


@by_classes
@pytest.mark.parametrize("scoring", ["auto", "accuracy"])
def test_cross_validation_and_the_path_agree(classes, scoring, put):
    (X, y), weight = small(classes), np.arange(300) % 3 * 1.0
    settings = {"alphas": 3, "cv": 3, "l1_ratios": [0, 1], "scoring": scoring, "tol": 1e-9}
    found = lk.LogisticRegressionCV(**settings).fit(put(X), put(y), put(weight))
    expected = lk.LogisticRegressionCV(**settings).fit(X, y, weight)
    np.testing.assert_allclose(found.scores_, expected.scores_, rtol=1e-6)
    assert_same(found, expected)
    assert found.score(put(X), put(y)) == expected.score(X, y)
    np.testing.assert_allclose(lk.path(put(X), put(y), alphas=3).coefs, lk.path(X, y, alphas=3).coefs, atol=1e-6)


@pytest.mark.parametrize("alpha", [0, 1])
def test_bounds_agree(alpha, put):
    assert assert_agrees(put, {"alpha": alpha, "bounds": (-0.2, 0.2)}, *small(2)).diagnosis_.at_bound


def test_a_lasso_on_columns_too_large_to_copy_agrees(put, monkeypatch):
    monkeypatch.setattr(matrices, "TILE", 2000)
    assert_agrees(put, {"alpha": 8.0, "l1_ratio": 1.0}, *small(2, 300, 140))


def test_running_out_of_memory_says_what_to_do(put, monkeypatch):
    class OutOfMemoryError(RuntimeError):
        pass

    def fail(*_, **__):
        raise OutOfMemoryError

    X, y = small(2)
    model = lk.LogisticRegression().fit(X, y)
    monkeypatch.setattr(matrices.DeviceMatrix, "in_tiles", fail)
    for call in lambda: model.fit(put(X), put(y)), lambda: model.predict(put(X)), lambda: lk.path(put(X), put(y)):
        with pytest.raises(MemoryError, match="about 2 GB"):
            call()


@by_classes
@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_half_precision_is_fitted_as_it_is_stored(classes, kind):
    torch, (X, y) = pytest.importorskip("torch"), small(classes)
    half = torch.tensor(X + 3).to(getattr(torch, kind))
    found, X = lk.LogisticRegression(alpha=0).fit(half, torch.tensor(y).to(half.dtype)), half.double().numpy()
    assert_same(found, lk.LogisticRegression(alpha=0).fit(X, 1.0 * y))
    np.testing.assert_allclose(found.predict_proba(half), found.predict_proba(X), rtol=1e-12)


def test_a_large_fit_waits_for_the_device_at_most_60_times(moved):
    torch = pytest.importorskip("torch")
    waiting = {
        "__bool__",
        "__float__",
        "__int__",
        "__index__",
        "item",
        "tolist",
        "unique",
        "nonzero",
        "linalg_cholesky",
    }

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            moved.extend([1] * (function.__name__ in waiting))
            return function(*arguments, **options or {})

    torch.manual_seed(0)
    X = torch.randn(2_000_000, 100).cumsum_(1)
    y = torch.rand(len(X)) < torch.sigmoid(X @ torch.randn(100) / 30)
    with Counting():
        assert lk.LogisticRegression().fit(X, y).diagnosis_.converged
    assert 10 < len(moved) <= 60


def test_a_tensor_that_records_gradients_is_fitted():
    torch, (X, y) = pytest.importorskip("torch"), problem(2, 300)
    found = lk.LogisticRegression().fit(torch.tensor(X, requires_grad=True), torch.tensor(y))
    assert_same(found, lk.LogisticRegression().fit(X, y))
