"""A published descent: virginica against versicolor, on rows scaled to length 1.

Its rate is above the stable bound, so the loss oscillates for some 250 steps before it settles.
"""

import numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import logitkit as lk

X, species = load_iris(return_X_y=True)
order = np.arange(50, 150)
np.random.RandomState(1).shuffle(order)
X_train, X_test, y_train, y_test = train_test_split(X[order], species[order], test_size=33, shuffle=False)

descent = lk.GradientDescentClassifier(0.1, 4000, reduction="sum", random_state=0)
pipeline = make_pipeline(Normalizer(), descent).fit(X_train, y_train)
print(f"{33 * pipeline.score(X_test, y_test):.0f} of 33 right; the stable bound is {descent.stable_rate_:.3f}")

lk.plot.loss_curves(descent, pipeline[0].transform(X_train), y_train).figure.savefig("iris_oscillation.png")
