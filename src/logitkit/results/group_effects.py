"""Absorbed effects, the variances and modes of random ones, and working correlations."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from logitkit.deploy.stored.strict_json import with_nulls
from logitkit.fitting.fitter import GroupEffects
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import INTERCEPT
from logitkit.formula.groups import GroupFactor
from logitkit.runtime.errors import InputError, listed, suggestion

if TYPE_CHECKING:
    import pandas as pd

LOGISTIC_VARIANCE = np.pi**2 / 3


def effects_of(record: FitRecord, name: str) -> tuple[GroupFactor, GroupEffects]:
    found = {group.name: (group, own) for group, own in zip(record.groups, record.estimate.effects, strict=True)}
    if not isinstance(name, str) or name not in found:
        hint = suggestion(str(name), found) or " It has " + listed([f'"{each}"' for each in found]) + "."
        raise InputError(f'The model has no group "{name}".{hint}')
    return found[name]


def by_level(record: FitRecord, name: str) -> pd.DataFrame:
    """Levels by terms, without the levels that were dropped."""
    import pandas as pd

    group, effects = effects_of(record, name)
    return pd.DataFrame(effects.values, pd.Index(group.levels, name=name), list(group.terms), copy=True).dropna()


def deviations(record: FitRecord) -> dict[str, dict[str, float]]:
    """By group and term."""
    return {
        group.name: dict(zip(group.terms, np.linalg.norm(effects.root, axis=1).tolist(), strict=True))
        for group, effects in zip(record.groups, record.estimate.effects, strict=True)
        if group.random
    }


def deviation_series(record: FitRecord) -> pd.Series:
    import pandas as pd

    flat = {(group, term): value for group, own in deviations(record).items() for term, value in own.items()}
    return pd.Series(flat, name="sd").rename_axis(["group", "term"])


def correlations(effects: GroupEffects) -> np.ndarray:
    """NaN beside a variance of 0."""
    with np.errstate(invalid="ignore"):
        unit = effects.root / np.linalg.norm(effects.root, axis=1, keepdims=True)
    return np.where(np.eye(len(unit)), 1.0, (unit @ unit.T).clip(-1, 1))


def correlation_frame(record: FitRecord, name: str) -> pd.DataFrame:
    import pandas as pd

    group, effects = effects_of(record, name)
    return pd.DataFrame(correlations(effects), list(group.terms), list(group.terms))


def intraclass(record: FitRecord) -> dict[str, float]:
    """Each random intercept's share of the variance of the latent logit (Snijders and Bosker 2012)."""
    variances = {name: own[INTERCEPT] ** 2 for name, own in deviations(record).items() if INTERCEPT in own}
    return {name: variance / (sum(variances.values()) + LOGISTIC_VARIANCE) for name, variance in variances.items()}


def variance_components(record: FitRecord) -> Iterator[tuple[str, float]]:
    """Under their names in the summary."""
    for name, own in deviations(record).items():
        group, effects = effects_of(record, name)
        yield from ((f"sd({term} | {name})", value) for term, value in own.items())
        for a, b in (pair for block in group.blocks for pair in combinations(range(block.start, block.stop), 2)):
            yield f"corr({group.terms[a]}, {group.terms[b]} | {name})", float(correlations(effects)[a, b])
    yield from ((f"ICC({name})", share) for name, share in intraclass(record).items())
    if (working := record.estimate.correlation) is not None:
        if not working.times:
            yield "corr(lag 1)" if record.options.correlation == "ar1" else "corr(any two)", float(working.values[0, 0])
        for (a, first), (b, second) in combinations(enumerate(working.times), 2):
            yield f"corr({first}, {second})", float(working.values[a, b])


def working_correlation(record: FitRecord) -> float | pd.DataFrame:
    """NaN if no row was left to estimate it from."""
    import pandas as pd

    if (working := record.estimate.correlation) is None:
        return np.nan
    if not working.times:
        return float(working.values[0, 0])
    times = pd.Index(working.times, name=record.options.time)
    return pd.DataFrame(working.values, times, times, copy=True)


def as_plain_values(record: FitRecord) -> dict[str, Any]:
    """For a summary's dict. A correlation that does not exist is None."""
    if (working := record.estimate.correlation) is not None:
        values = with_nulls(working.values)
        matrix = {"times": list(working.times), "values": values}
        return {"working_correlation": matrix if working.times else values[0][0]}
    if not (found := deviations(record)):
        return {}
    matrices = {name: correlations(effects_of(record, name)[1]) for name in found}
    return {
        "random_sd": found,
        "random_corr": with_nulls(matrices),
        "icc": intraclass(record),
    }
