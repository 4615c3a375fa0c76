"""What remains of the approximation's error where quadrature is not exact, by simulation.

    python benchmarks/crossed_effects.py [RUNS]

For each design it prints the mean estimates of a slope of 1 and of the first sd, as shares of the truth, and how often
the slope's 95% interval covers: by Laplace's approximation, and by default.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import logitkit as lk


def crossed(rng: np.random.Generator, a: int, b: int, rows: int, sd: float) -> tuple[str, pd.DataFrame]:
    """Two factors of so many like groups, paired at random, with the same sd."""
    table = pd.DataFrame({"a": np.arange(rows) % a, "b": rng.permutation(rows) % b, "x": rng.normal(size=rows)})
    logits = table.x - 0.5 + sd * (rng.normal(size=a)[table.a] + rng.normal(size=b)[table.b])
    return "y ~ x + (1 | a) + (1 | b)", table.assign(y=rng.binomial(1, expit(logits)))


def slopes(rng: np.random.Generator, groups: int, size: int, sd: float) -> tuple[str, pd.DataFrame]:
    """An intercept and three slopes that vary, which is one column more than is integrated jointly."""
    table = pd.DataFrame(rng.normal(size=(groups * size, 3)), columns=["x", "u", "v"])
    a, effects = np.arange(groups * size) % groups, sd * rng.normal(size=(groups, 4))
    logits = table.x - 0.5 + effects[a, 0] + np.sum(table.to_numpy() * effects[a, 1:], axis=1)
    return "y ~ x + (x + u + v | a)", table.assign(a=a, y=rng.binomial(1, expit(logits)))


DESIGNS = {
    "100 groups of 20, crossed with 100 of 20": (crossed, 100, 100, 2000, 1.0),
    "600 of 3, with 20 of 90": (crossed, 600, 20, 1800, 1.5),
    "200 of 6, with 200 of 6": (crossed, 200, 200, 1200, 1.0),
    "the same": (crossed, 200, 200, 1200, 2.0),
    "250 of 3, with 250 of 3": (crossed, 250, 250, 750, 1.5),
    "100 of 12, with four random columns": (slopes, 100, 12, 1.0),
}


def main(runs: int) -> None:
    warnings.simplefilter("ignore")
    for name, (study, *sizes, sd) in DESIGNS.items():
        rng, found = np.random.default_rng(0), []
        for _ in range(runs):
            formula, table = study(rng, *sizes, sd)
            for points in 1, None:
                model = lk.fit(formula, table, quadrature=points)
                lower, upper = model.conf_int().loc["x"]
                found.append([model.coef["x"], model.random_sd.iloc[0] / sd, lower < 1 < upper])
        by_method = np.reshape(found, (runs, 2, 3))
        means, error = by_method.mean(axis=0), by_method[..., :2].std(axis=0).max() / np.sqrt(runs)
        laplace, default = (f"slope {slope:.2f}, sd {share:.2f}, covers {covers:.0%}" for slope, share, covers in means)
        print(f"{name}, sd {sd}. Laplace: {laplace}. Default: {default}. Standard errors up to {error:.3f}.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
