"""The result for many labels."""

from __future__ import annotations

import html
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from logitkit.data.table import Label
from logitkit.deploy.group_effects import with_effects
from logitkit.deploy.scoring import UNSCORED, label_choices
from logitkit.fitting.labels_record import LABELS_SHOWN, LabelsRecord
from logitkit.fitting.options import read_options
from logitkit.fitting.record import Diagnosis, FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.model import Model
from logitkit.runtime.errors import InputAttributeError, InputError, counted, suggestion
from logitkit.runtime.pickling import public

if TYPE_CHECKING:
    from logitkit.results.evaluation.by_label import LabelsEvaluation


@public
class MultiLabelModel(Model):
    """The `model_` of an estimator that was fitted to many labels. It scores, saves and exports them all as one.

    `model[label]` is one label's own `Model`, which answers every other question.
    """

    def __init__(self, record: LabelsRecord) -> None:
        self._whole, self._training = Model(record), None

    @property
    def _labels(self) -> LabelsRecord:
        return cast(LabelsRecord, self._whole._record)

    @property
    def _record(self) -> FitRecord:  # type: ignore[override]
        """Whatever reads this is about one label."""
        raise InputAttributeError(
            f"That needs a model of one label, and this one has {len(self.labels):,}. "
            f"Take one from it in Python, as in model[{self.labels[0]!r}]."
        )

    def __getitem__(self, label: Label) -> Model:
        if label not in (labels := self._labels.classes.labels):
            raise InputError(f"The model has no label {label!r}.{suggestion(str(label), map(str, labels))}")
        return Model(self._labels.alone(labels.index(label)))

    def __iter__(self) -> Iterator[Label]:
        return iter(self.labels)

    def __repr__(self) -> str:
        opening = f"Logistic regression for {len(self.labels):,} labels, on {counted(self.n_used, 'row')}"
        table = self.summary().to_string(max_rows=LABELS_SHOWN, float_format="{:,.6g}".format)
        return "\n\n".join([opening, table, *self.diagnosis.notes])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def __getstate__(self) -> dict[str, Any]:
        return self._whole.__getstate__()

    def __setstate__(self, document: dict[str, Any]) -> None:
        self._whole, self._training = Model.__new__(Model), None
        self._whole.__setstate__(document)

    @property
    def labels(self) -> list[Label]:
        """The names of y's columns or, if it had none, their positions."""
        return self._whole.classes

    @property
    def n_used(self) -> int:
        """Rows in the fit."""
        return self._whole.n_used

    @property
    def diagnosis(self) -> Diagnosis:
        """Of all the labels. Its notes name those that they concern."""
        return self._whole.diagnosis

    @property
    def alpha(self) -> Any:
        """A Series by label."""
        return self.summary().alpha

    @property
    def coef(self) -> pd.DataFrame:
        """Terms by labels."""
        record = self._labels
        return pd.DataFrame(record.estimate.coef.T, list(record.terms), pd.Index(self.labels, name="label"), copy=True)

    def summary(self) -> Any:
        """A frame with a line for each label."""
        record, estimates = self._labels, [fit.estimate for fit in self._labels.fits]
        columns = {
            "events": [fit.totals[1] for fit in record.fits],
            "alpha": [own.alpha for own in estimates],
            "terms_used": np.count_nonzero(record.estimate.coef[:, int(record.design.intercept) :], axis=1),
            "deviance": [own.deviance for own in estimates],
            "null_deviance": [own.null_deviance for own in estimates],
            "converged": [own.diagnosis.converged for own in estimates],
        }
        return pd.DataFrame(columns, pd.Index(self.labels, name="label"))

    def predict_proba(self, data: Any, **options: Any) -> pd.DataFrame:
        """A column for each label. The arguments are those of `Model.predict_proba`."""
        return self._whole.predict_proba(data, **options)

    def predict(self, data: Any, threshold: float | None = None, **options: Any) -> Any:
        """A frame with a column for each label: 1 where its probability reaches the threshold, by default 0.5."""
        probabilities = self.predict_proba(data, **options)
        chosen = label_choices(self._labels, probabilities.to_numpy(), threshold)
        frame = pd.DataFrame(chosen, probabilities.index, probabilities.columns)
        return frame.astype("Int8").mask(chosen == UNSCORED) if (chosen == UNSCORED).any() else frame

    def evaluate(  # type: ignore[override]
        self,
        data: Any,
        y: Any = None,
        *,
        threshold: float = 0.5,
        unseen: Unseen | None = None,
        offset: Any = None,
        **reading: Any,
    ) -> LabelsEvaluation:
        """Each label's figures as `by_label`, with their `micro` and `macro` means.

        The outcomes are `y`, as the estimator takes it, or else the data's columns that have the labels' names.
        """
        from logitkit.results.evaluation.by_label import evaluate_labels

        with_effects(self._labels, reading.pop("effects", "average"))
        for name in "by", "costs":
            if reading.pop(name, None) is not None:
                raise InputError(
                    f"{name} is for one label. Judge that alone, as in model[{self.labels[0]!r}].evaluate."
                )
        unseen = unseen or self._labels.unseen
        return evaluate_labels(self._labels, data, y, threshold, unseen, offset, read_options(reading))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one model file for all the labels."""
        self._whole.save(path)

    def to_sql(self, *arguments: Any, **options: Any) -> str:
        """As `Model.to_sql`, with a probability or a logit for each label."""
        return self._whole.to_sql(*arguments, **options)

    def to_onnx(self, **options: Any) -> Any:
        """As `Model.to_onnx`. Its output is rows by labels."""
        return self._whole.to_onnx(**options)
