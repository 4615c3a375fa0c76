"""Three ways to a curved boundary: a formula, a pipeline, and Gaussians with a covariance each."""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import make_circles
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import logitkit as lk

points, y = make_circles(300, noise=0.2, factor=0.4, random_state=0)
X = pd.DataFrame(points, columns=["x1", "x2"])

quadratic = make_pipeline(PolynomialFeatures(2, include_bias=False), lk.LogisticRegression(alpha=0))
models = {
    "Formula": lk.fit("y ~ poly(x1, x2, degree=2)", X.assign(y=y)),
    "Pipeline": quadratic.fit(X, y),
    "Gaussians": lk.GaussianClassifier("separate").fit(X, y),
}

figure, panels = plt.subplots(1, 3, figsize=(12, 4.4), layout="constrained")
for ax, (name, model) in zip(panels, models.items(), strict=True):
    lk.plot.contours(model, X, y, ax=ax).set_title(name)
    print(f"{name}: {(model.predict(X) == y).sum()} of {len(y)} right")
figure.savefig("curved_boundaries.png")
