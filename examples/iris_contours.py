"""A published descent: setosa against versicolor, by sepal length and width.

It warns, and rightly. A line separates these classes, so there is no optimum to reach.
"""

from sklearn.datasets import load_iris

import logitkit as lk

iris = load_iris(as_frame=True)
X, y = iris.data.iloc[:100, :2], iris.target[:100] == 0

# The published figures come from the old copy of the data at UCI, whose 38th row has an error.
old_copy = X.copy()
old_copy.iloc[37, 1] = 3.1

model = lk.GradientDescentClassifier(0.001, 10_000, coef_init=[1, 1], intercept_init=4)
for name, rows in {"old UCI copy": old_copy, "corrected copy": X}.items():
    model.fit(rows, y)
    print(f"{name}: w = {model.coef_[0]}, b = {model.intercept_[0]}")

ax = lk.plot.contours(model, X, y)
ax.set_title("P(setosa)")
ax.figure.savefig("iris_contours.png")
