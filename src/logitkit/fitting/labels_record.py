"""The record of many labels on one design: a fit of two classes for each, which are scored and saved as one."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

from logitkit.data.table import Label
from logitkit.fitting.family import Family
from logitkit.fitting.record import Estimate, FitRecord
from logitkit.responses.response import Classes, Operations, V
from logitkit.responses.softmax import BinaryResponse
from logitkit.runtime.pickling import stored_as

LABELS_SHOWN = 20  # In a table on a screen.


@stored_as("label set")
@dataclass(frozen=True)
class LabelSet(Classes):
    """Labels that do not exclude each other. Each has a logit and a probability, and none is a baseline."""

    @property
    def compared(self) -> tuple[Label, ...]:
        return self.labels

    @property
    def event(self) -> None:
        return None


class Sigmoids:
    """As much of a `Link` as scoring and the exports need."""

    def probabilities(self, logits: V, operations: Operations[V]) -> V:
        return operations.sigmoid(logits)


@stored_as("label fit")
class LabelFit(NamedTuple):
    """What is one label's own, apart from its coefficients."""

    target: str  # The column of a table that holds it.
    totals: tuple[float, ...]  # The weight of its rows with 0, and with 1.
    l1_ratio: float
    estimate: Estimate

    @property
    def classes(self) -> Classes:
        return Classes((0, 1), 0, self.totals)


@dataclass(frozen=True, eq=False)
class LabelsRecord(FitRecord):
    """Its `classes` are a `LabelSet`. Its `estimate` has each label's coefficients, and the diagnosis of them all."""

    fits: tuple[LabelFit, ...] = ()

    @classmethod
    def of(cls, record: FitRecord, fits: tuple[LabelFit, ...]) -> LabelsRecord:
        return cls(**_as_fields(record), fits=fits)

    @cached_property
    def family(self) -> Family:
        return Family(BinaryResponse)

    @cached_property
    def link(self) -> Any:
        return Sigmoids()

    def alone(self, at: int) -> FitRecord:
        """Of the label at this position."""
        fit = self.fits[at]
        return replace(
            FitRecord(**_as_fields(self)),
            target=fit.target,
            classes=fit.classes,
            options=replace(self.options, alpha=fit.estimate.alpha, l1_ratio=fit.l1_ratio),
            estimate=replace(fit.estimate, coef=self.estimate.coef[at : at + 1], means=self.estimate.means),
        )


def _as_fields(record: FitRecord) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(FitRecord)}
