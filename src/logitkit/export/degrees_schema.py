"""A fit's `SmallSample` as an object in a model file, and back."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from logitkit.export.strict_json import Field, read_triangle, triangle
from logitkit.variance.few_groups import FewGroups
from logitkit.variance.small_sample import MOST_WITH_MOMENTS, Moments, Satterthwaite, SmallSample


def write_small_sample(small_sample: SmallSample) -> dict[str, Any]:
    if isinstance(small_sample, FewGroups):
        return {"method": "groups", "axes": list(small_sample.axes.T), "moves": list(map(triangle, small_sample.moves))}
    assert isinstance(small_sample, Satterthwaite)
    moments = small_sample.moments
    return {"method": "satterthwaite", "df": small_sample.df, "moments": moments and _write_moments(moments)}


def read_small_sample(field: Field, size: int) -> SmallSample:
    """For a covariance of this size."""
    if field["method"].choice(("satterthwaite", "groups")) == "groups":
        return _read_few_groups(field, size)
    df = np.array(field["df"].numbers(size, finite=False))
    if (df < 0).any():
        field["df"].refuse("a list of numbers that are not negative")
    return Satterthwaite(df, partial(Moments, *_read_moments(field["moments"], size)) if field["moments"] else None)


def _read_few_groups(field: Field, size: int) -> FewGroups:
    axes = [axis.numbers(size) for axis in field["axes"].items(most=size)]
    moves = [read_triangle(move, len(axes), finite=True) for move in field["moves"].items(1)]
    return FewGroups(np.reshape(axes, (len(axes), size)).T.copy(), np.array(moves))


def _write_moments(moments: Moments) -> dict[str, Any]:
    return {"axes": list(moments.axes.T), "mean": triangle(moments.mean), "covariance": triangle(moments.covariance)}


def _read_moments(field: Field, size: int) -> Moments:
    axes = np.array([axis.numbers(size) for axis in field["axes"].items(1, MOST_WITH_MOMENTS)]).T
    count = axes.shape[1]
    mean = read_triangle(field["mean"], count, finite=True)
    return Moments(axes, mean, read_triangle(field["covariance"], count * (count + 1) // 2, finite=True))
