"""With few rows, is naive Bayes or logistic regression better? On the Wisconsin breast cancer data."""

from sklearn.datasets import load_breast_cancer

import logitkit as lk

X, y = load_breast_cancer(return_X_y=True)
curves = lk.learning_curves(X, y, sizes=[8, 16, 64, 256], n_repeats=40)
print(curves)
lk.plot.learning_curves(curves).figure.savefig("little_data.png")
