"""CuPy's own rules, on an imitation of it, with X on a GPU that is not the current one."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.datasets import load_digits

import logitkit as lk
from logitkit.backends.device.products import DeviceProducts
from logitkit.solvers.smooth import choice
from tests.scale import imitation_cupy
from tests.scale.imitation_cupy import Device

pytestmark = pytest.mark.skipif(find_spec("cupy") is not None, reason="the imitation would hide CuPy itself")


@pytest.fixture(scope="module", autouse=True)
def _imitate():
    with pytest.MonkeyPatch.context() as patch:
        for name, module in imitation_cupy.modules().items():
            patch.setitem(sys.modules, name, module)
        yield


def put(values, device=1):
    with Device(device):
        return imitation_cupy.asarray(values)


def rows(classes):
    rng = np.random.default_rng(classes)
    X = rng.standard_normal((400, 4))
    return X, (X[:, :classes] + rng.gumbel(size=(400, classes))).argmax(axis=1)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("device_of_y", [0, 1])
def test_a_fit_and_its_predictions_are_made_on_the_device_of_x(classes, device_of_y):
    X, y = rows(classes)
    found = lk.LogisticRegression(alpha=0).fit(y=put(y, device_of_y), X=put(X))
    expected = lk.LogisticRegression(alpha=0).fit(X, y)
    np.testing.assert_allclose(found.model_.std_err, expected.model_.std_err, rtol=1e-6)
    probabilities = found.predict_proba(put(X))
    np.testing.assert_allclose(probabilities.get(), expected.predict_proba(X), rtol=1e-6)
    assert found.score(put(X), put(y, device_of_y)) == expected.score(X, y)
    assert (probabilities.device.id, Device().id) == (1, 0)


def test_so_are_cross_validation_and_the_path():
    X, y = rows(2)
    found, expected = (
        lk.LogisticRegressionCV(alphas=3, cv=3, n_jobs=2).fit(*data) for data in ((put(X), put(y)), (X, y))
    )
    np.testing.assert_allclose(found.scores_, expected.scores_, rtol=1e-5)
    np.testing.assert_allclose(lk.path(put(X), put(y), alphas=3).coefs, lk.path(X, y, alphas=3).coefs, atol=1e-6)


def test_conjugate_gradients_need_nothing_from_cupy_14(monkeypatch):
    X, y = load_digits(return_X_y=True)
    monkeypatch.setattr(choice, "MANY_COLUMNS", 0)
    counted, precondition = [], DeviceProducts.precondition
    monkeypatch.setattr(DeviceProducts, "precondition", lambda *both: counted.append(1) or precondition(*both))
    found = lk.LogisticRegression().fit(put(X), put(y))
    assert counted
    np.testing.assert_allclose(found.predict_proba(X), lk.LogisticRegression().fit(X, y).predict_proba(X), atol=1e-7)
