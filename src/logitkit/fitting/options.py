"""What the user asked of a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from logitkit.runtime.pickling import stored_as
from logitkit.tables.table import Label

Covariance = Literal["model", "HC0", "HC1", "HC3"]


@stored_as("options")
@dataclass(frozen=True)
class FitOptions:
    """The statistical options of `logitkit.fit`, which documents them. Columns are given by name."""

    event: Label | None = None
    baseline: Label | None = None
    reference: Mapping[str, Label] | None = None
    weights: str | None = None
    weight_kind: Literal["frequency", "sampling"] = "frequency"
    trials: str | None = None
    offset: str | None = None
    method: Literal["mle", "firth"] = "mle"
    cov: Covariance | None = None
    cluster: str | None = None
    alpha: float | Literal["cv"] = 0.0
    l1_ratio: float = 0.0
    standardize: bool = True
    missing: Literal["drop", "error"] = "drop"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that the options use."""
        return tuple(name for name in (self.weights, self.trials, self.offset, self.cluster) if name is not None)
