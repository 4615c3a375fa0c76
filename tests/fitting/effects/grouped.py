"""Small tables with groups, and fits to them."""

import numpy as np
import pandas as pd
from scipy.special import expit

import logitkit as lk
from tests.deploy.models import quiet

KINDS = {
    "conditional": ("", {"family": "conditional", "group": "g"}),
    "absorbed": ("", {"absorb": ["g"]}),
    "mixed": (" + (1 | g)", {}),
}


def panel(groups=30, size=8, seed=0):
    """In no order. `level` is constant within `g`, and `h` crosses it."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(groups), size))
    x, z = rng.normal(size=(2, len(g)))
    h, k, level = rng.integers(0, 5, len(g)), rng.choice(["a", "b", "c"], len(g)), rng.normal(size=groups)[g]
    p = expit(x + (k == "b") / 2 + h / 4 - 0.5 + rng.normal(size=groups)[g] + x * rng.normal(size=groups)[g] / 1.5)
    columns = {"y": (rng.random(len(g)) < p) * 1, "wins": rng.binomial(4, p), "games": 4, "x": x, "z": z, "k": k}
    return pd.DataFrame(columns | {"g": g, "h": h, "level": level, "w": 1 + g % 3, "shift": z / 3})


def fit(kind, terms, data=None, target="y", **more):
    bars, options = KINDS[kind]
    return quiet(lk.fit, f"{target} ~ {terms}{bars}", panel() if data is None else data, **options | more)
