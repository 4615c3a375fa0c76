"""A seeded simulation: how often do the 95% intervals hold the true value?"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

import logitkit as lk
from benchmarks.kinds import Options
from benchmarks.results import Result

LEVEL, REPEATS = 0.95, 500
MARGIN = 3 * (LEVEL * (1 - LEVEL) / REPEATS) ** 0.5  # three standard errors of the simulation
INTERCEPT, SLOPE = -0.5, 0.8
FORMULA = "y ~ x + noise"

# Each study draws a sample, and returns its interval and the true value.
Trial = tuple[Any, float]


def _sample(rng: np.random.Generator, x: np.ndarray, uniform: np.ndarray | None = None) -> dict[str, Any]:
    uniform = rng.random(len(x)) if uniform is None else uniform
    y = (uniform < expit(INTERCEPT + SLOPE * x)).astype(int)
    return {"y": y, "x": x, "noise": rng.standard_normal(len(x))}


def slope(rng: np.random.Generator, n: int, interval: str = "wald", **options: Any) -> Trial:
    model = lk.fit(FORMULA, _sample(rng, rng.standard_normal(n)), **options)
    return model.conf_int(method=interval).loc["x"], SLOPE


def clusters(rng: np.random.Generator) -> Trial:
    """Half of the rows share their cluster's random draw: the model holds, but independence does not."""
    ids = np.repeat(np.arange(150), 8)
    uniform = np.where(rng.random(len(ids)) < 0.5, rng.random(150)[ids], rng.random(len(ids)))
    data = _sample(rng, rng.standard_normal(150)[ids], uniform) | {"id": ids}
    return lk.fit(FORMULA, data, cluster="id").conf_int().loc["x"], SLOPE


def sampling_weights(rng: np.random.Generator) -> Trial:
    """The chance of being sampled depends on x and y together, which biases an unweighted fit."""
    population = _sample(rng, rng.standard_normal(3000))
    chance = np.where((population["y"] == 1) & (population["x"] > 0), 0.6, 0.15)
    taken = rng.random(len(chance)) < chance
    data = {name: column[taken] for name, column in (population | {"w": 1 / chance}).items()}
    return lk.fit(FORMULA, data, weights="w", weight_kind="sampling").conf_int().loc["x"], SLOPE


def marginal_effect(rng: np.random.Generator) -> Trial:
    x = rng.standard_normal(500)
    p = expit(INTERCEPT + SLOPE * x)
    return lk.fit(FORMULA, _sample(rng, x)).marginal_effects().loc["x"], SLOPE * np.mean(p * (1 - p))


def prediction(rng: np.random.Generator) -> Trial:
    model = lk.fit(FORMULA, _sample(rng, rng.standard_normal(500)))
    return model.proba_interval({"x": [1.5], "noise": [0.0]}).iloc[0], expit(INTERCEPT + SLOPE * 1.5)


def ordinal(rng: np.random.Generator, interval: str = "wald", sd: float = 0, bars: str = "", **options: Any) -> Trial:
    """The rows lie in 75 groups of four, whose effects have this sd."""
    (x, noise), g = rng.standard_normal((2, 300)), np.arange(300) // 4
    effects = sd * rng.standard_normal(75)[g] if sd else 0
    y = np.digitize(SLOPE * x + effects + rng.logistic(size=300), [-2, -0.5, 0, 1.5])
    model = lk.fit(FORMULA + bars, {"y": y, "x": x, "noise": noise, "g": g}, family="ordinal", **options)
    return model.conf_int(method=interval).loc["x"], SLOPE


def shares(rng: np.random.Generator) -> Trial:
    data = _sample(rng, rng.standard_normal(500))
    mean = expit(INTERCEPT + SLOPE * data["x"])
    return lk.fit(FORMULA, data | {"y": rng.beta(4 * mean, 4 * (1 - mean))}, family="fractional").conf_int().loc[
        "x"
    ], SLOPE


def grouped(rng: np.random.Generator, groups: int, size: int, bars: str = "", sd: float = 1, **options: Any) -> Trial:
    """Where the model allows for it, a group's effect is related to its values of x."""
    g = np.repeat(np.arange(groups), size)
    effects, (x, noise) = sd * rng.standard_normal(groups)[g], rng.standard_normal((2, len(g)))
    x += 0 if bars else effects
    y = (rng.random(len(g)) < expit(INTERCEPT + SLOPE * x + effects)).astype(int)
    return lk.fit(FORMULA + bars, {"y": y, "x": x, "noise": noise, "g": g}, **options).conf_int().loc["x"], SLOPE


def cluster_trial(rng: np.random.Generator, count: int, inequality: float = 0, bars: str = "", **options: Any) -> Trial:
    """Every other cluster of about 50 is treated, to no effect."""
    sizes = np.ceil(50 * rng.lognormal(0, inequality, count)).astype(int)
    g = np.repeat(np.arange(count), sizes)
    y = (rng.random(len(g)) < expit(INTERCEPT + 0.6 * rng.standard_normal(count)[g])).astype(int)
    return lk.fit("y ~ x" + bars, {"y": y, "x": g % 2, "g": g}, **options).conf_int().loc["x"], 0.0


def survey(rng: np.random.Generator) -> Trial:
    """Ten strata of two units each, so that t matters. Half of the rows share their unit's random draw."""
    units = np.repeat(np.arange(20), 60)
    uniform = np.where(rng.random(len(units)) < 0.5, rng.random(20)[units], rng.random(len(units)))
    design = {"w": rng.uniform(1, 3, len(units)), "stratum": units // 2, "unit": units % 2}
    data = _sample(rng, rng.standard_normal(len(units)), uniform) | design
    model = lk.fit(FORMULA, data, weights="w", weight_kind="sampling", strata="stratum", cluster="unit")
    return model.conf_int().loc["x"], SLOPE


STUDIES: dict[str, Callable[[np.random.Generator], Trial]] = {
    "wald": partial(slope, n=500),
    "profile": partial(slope, n=200, interval="profile"),
    "firth": partial(slope, n=40, interval="profile", method="firth"),
    **{cov.lower(): partial(slope, n=500, cov=cov) for cov in ("HC0", "HC1", "HC3")},
    "cluster": clusters,
    "sampling-weights": sampling_weights,
    "marginal-effect": marginal_effect,
    "prediction": prediction,
    **{f"ordinal-{interval}": partial(ordinal, interval=interval) for interval in ("wald", "profile")},
    "survey": survey,
    "conditional": partial(grouped, groups=150, size=4, family="conditional", group="g"),
    "absorbed": partial(grouped, groups=10, size=100, absorb=["g"]),
    "laplace": partial(grouped, groups=50, size=12, bars=" + (1 | g)", quadrature=1),
    "quadrature": partial(grouped, groups=150, size=4, bars=" + (1 | g)"),
    "6-clusters": partial(cluster_trial, count=6, cluster="g"),
    "10-unequal-clusters": partial(cluster_trial, count=10, inequality=0.7, cluster="g"),
    "8-random-groups": partial(cluster_trial, count=8, bars=" + (1 | g)"),
    "random-pairs": partial(grouped, groups=1500, size=2, bars=" + (1 | g)", sd=2),
    **{f"absorbed-{size}": partial(grouped, groups=1000, size=size, absorb=["g"]) for size in (2, 4, 8, 20)},
    "ordinal-mixed": partial(ordinal, sd=1.5, bars=" + (1 | g)"),
    "ordinal-absorbed": partial(ordinal, sd=1.5, absorb=["g"]),
    "nominal": partial(ordinal, nominal="noise"),
    "fractional": shares,
}


def rows(name: str, options: Options) -> Iterator[Result]:
    for seed, (kind, study) in enumerate(STUDIES.items()):
        rng = np.random.default_rng(seed)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            trials = [study(rng) for _ in range(REPEATS)]
        share = np.mean([limits["lower"] <= truth <= limits["upper"] for limits, truth in trials])
        yield Result(f"{name}-{kind}", f"{share:.1%}", right=bool(abs(share - LEVEL) <= MARGIN))
