"""Gradient descent and Newton's method in NumPy, checked against logitkit."""

import numpy as np
from scipy.special import expit
from sklearn.datasets import load_iris

import logitkit as lk

measurements, species = load_iris(return_X_y=True)
X, y = measurements[50:, :2], species[50:] - 1  # Virginica, as 1, against versicolor, by their sepals.
X = (X - X.mean(axis=0)) / X.std(axis=0)
design = np.column_stack([np.ones(len(X)), X])


def gradient(theta):
    return design.T @ (expit(design @ theta) - y) / len(y)


def hessian(theta):
    p = expit(design @ theta)
    return design.T * (p * (1 - p)) @ design / len(y)


by_descent, by_newton = np.zeros(3), np.zeros(3)
for _ in range(20):
    by_descent -= 1.0 * gradient(by_descent)
for _ in range(6):
    by_newton -= np.linalg.solve(hessian(by_newton), gradient(by_newton))

descent = lk.GradientDescentClassifier(1.0, 20, coef_init=0).fit(X, y)
exact = lk.LogisticRegression(alpha=0).fit(X, y)
np.testing.assert_allclose(by_descent, np.append(descent.intercept_, descent.coef_))
np.testing.assert_allclose(by_newton, np.append(exact.intercept_, exact.coef_))

print("20 steps of descent:", by_descent)
print("6 steps of Newton:  ", by_newton)
print(descent.distance_from_optimum(X, y))
