"""The key `by_label` of a model file: what each of many labels has of its own. Its coefficients are with the rest."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from logitkit.deploy.stored.estimate_schema import EstimateSchema
from logitkit.deploy.stored.forms import FINITE, TEXT, WEIGHTS, keyed
from logitkit.deploy.stored.strict_json import Field
from logitkit.fitting.labels_record import LabelFit, LabelsRecord
from logitkit.fitting.record import FitRecord
from logitkit.responses.response import Classes
from logitkit.responses.softmax import BinaryResponse

_OWN = keyed(
    dict,
    target=TEXT,
    totals=WEIGHTS.where(lambda totals: len(totals) == 2 and any(totals), "two weights, not both 0"),
    l1_ratio=FINITE,
)


class _LabelSchema(EstimateSchema):
    def __init__(self, record: FitRecord, at: int) -> None:
        super().__init__(record.design, BinaryResponse(Classes((0, 1), 0, ())), ())
        self._coef = record.estimate.coef[at : at + 1]

    def _write_coefficients(self, coef: np.ndarray) -> None:
        return None

    def _read_coefficients(self, field: Field) -> np.ndarray:
        return self._coef


def write_by_label(record: LabelsRecord) -> list[dict[str, Any]]:
    return [
        _OWN.write(fit) | _LabelSchema(record, at).write(replace(fit.estimate, means=None))
        for at, fit in enumerate(record.fits)
    ]


def read_by_label(field: Field, record: FitRecord) -> LabelsRecord:
    if record.formula is not None or record.options.family is not None or record.groups:
        field.refuse("in the file of an estimator's plain model")
    items = field.items(count := len(record.classes.labels), count)
    fits = (LabelFit(**_OWN.read(item), estimate=_LabelSchema(record, at).read(item)) for at, item in enumerate(items))
    return LabelsRecord.of(record, tuple(fits))
