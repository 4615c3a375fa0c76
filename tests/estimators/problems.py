"""Small seeded problems for the estimators' tests, and an outside judge of their fits."""

import numpy as np
import pandas as pd
from scipy import special
from sklearn import linear_model


def numbers(n=120, p=4, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, (X @ rng.normal(size=(p, classes)) * 0.7 + rng.gumbel(size=(n, classes))).argmax(axis=1)


def mixed(n=200, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(40, 9, n),
            "town": rng.choice(["York", "Bath", "Ely"], n),
            "smokes": rng.random(n) < 0.4,
            "visits": rng.poisson(2, n),
        }
    )
    logit = (frame.age - 40) / 9 + (frame.town == "Ely") - frame.smokes
    return frame, np.where(rng.random(n) < special.expit(logit), "ill", "well")


def reference(alpha=1.0, **settings):
    """scikit-learn's ridge, solved tightly, in whichever terms the installed version uses."""
    model = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-13, **settings)
    return model.set_params(**{"alpha": alpha} if "alpha" in model.get_params() else {"C": 1 / alpha})


def assert_optimal(X, y, coef, intercept, l1, l2, weight=1.0, offset=0.0):
    """The conditions for a minimum with two classes. Strengths may go by column."""
    residual = weight * (special.expit(X @ coef + intercept + offset) - y)
    slope, l1 = X.T @ residual + l2 * coef, np.broadcast_to(l1, coef.shape)
    assert abs(residual.sum()) < 1e-5
    np.testing.assert_allclose(slope[coef != 0], -(l1 * np.sign(coef))[coef != 0], atol=1e-5)
    assert np.all(np.abs(slope[coef == 0]) <= l1[coef == 0] + 1e-5)


def assert_same_fit(ours, theirs):
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-6, atol=1e-7)
