"""A small study, and single fits by NumPy and SciPy alone."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import chdtrc, expit

FORMULA = "y ~ age + site"


def study(n=600, width=12, seed=0):
    """The people, and their genotypes as int8 with bed-reader's code in some gaps."""
    rng = np.random.default_rng(seed)
    counts = rng.binomial(2, np.linspace(0.1, 0.5, width), (n, width)).astype(np.int8)
    people = pd.DataFrame({"IID": [f"p{i}" for i in range(n)], "age": rng.normal(50, 10, n).round(1)})
    people["site"] = rng.choice(["north", "south", "west"], n)
    people["y"] = (rng.logistic(size=n) < (people.age - 55) / 15 + 0.5 * counts[:, -1] - 0.5).astype(int)
    counts[:, ::3][rng.random(counts[:, ::3].shape) < 0.05] = -127
    return people, counts


def as_frame(counts):
    return pd.DataFrame(np.where(counts < 0, np.nan, counts)).add_prefix("snp")


def design(people):
    return np.column_stack(
        [np.ones(len(people)), (people.age - 50) / 10, people.site == "south", people.site == "west"]
    )


def _own_rows(X, y, column, weight, offset):
    rows = ~np.isnan(column)
    weight, offset = (np.broadcast_to(values, len(y))[rows] for values in (weight, offset))
    return np.column_stack([X, column])[rows], np.asarray(y, float)[rows], weight, offset


def wald(X, y, column, weight=1.0, offset=0.0):
    """The column's coefficient, standard error and p-value, by Newton's method."""
    Z, y, weight, offset = _own_rows(X, y, column, weight, offset)
    coef = np.zeros(Z.shape[1])
    for _ in range(40):
        p = expit(Z @ coef + offset)
        covariance = np.linalg.inv(Z.T * (weight * p * (1 - p)) @ Z)
        coef += covariance @ Z.T @ (weight * (y - p))
    return coef[-1], np.sqrt(covariance[-1, -1]), chdtrc(1, coef[-1] ** 2 / covariance[-1, -1])


def firth(X, y, column, weight=1.0, offset=0.0, slopes=(0.0,)):
    """The same by Firth's method, at the highest maximum that SciPy reaches from these slopes."""
    Z, y, weight, offset = _own_rows(X, y, column, weight, offset)

    def loss(coef):
        """With the last coefficient at 0 if it is left out."""
        z = Z[:, : len(coef)] @ coef + offset
        Q, R = np.linalg.qr(Z * np.sqrt(weight * expit(z) * expit(-z) + 1e-200)[:, None])
        value = weight @ (np.logaddexp(0, z) - y * z) - np.log(np.abs(R.diagonal())).sum()
        return value, (Z.T @ (weight * (expit(z) - y) + (Q**2).sum(axis=1) * (expit(z) - 0.5)))[: len(coef)]

    null = minimize(loss, np.zeros(X.shape[1]), jac=True, tol=1e-9)
    best = min((minimize(loss, np.append(null.x, s), jac=True, tol=1e-9) for s in slopes), key=lambda fit: fit.fun)
    z = Z @ best.x + offset
    covariance = np.linalg.inv(Z.T * (weight * expit(z) * expit(-z)) @ Z)
    return best.x[-1], np.sqrt(covariance[-1, -1]), chdtrc(1, 2 * (null.fun - best.fun))
