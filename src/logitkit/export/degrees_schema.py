"""A fit's `SmallSample` as an object in a model file, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from logitkit.export.strict_json import Field
from logitkit.variance.small_sample import Containment, SmallSample


def write_small_sample(small_sample: SmallSample) -> dict[str, Any]:
    df, widening = small_sample.by_parameter()
    return {"method": "containment", "df": df, "widening": widening}


def read_small_sample(field: Field, size: int) -> SmallSample:
    """For a covariance of this size."""
    field["method"].choice(("containment",))
    df = np.array(field["df"].numbers(size, finite=False))
    if (df < 0).any():
        field["df"].refuse("a list of numbers that are not negative")
    widening = np.array(field["widening"].numbers(size))
    if (widening < 1).any():
        field["widening"].refuse("a list of numbers that are at least 1")
    return Containment(df, widening)
