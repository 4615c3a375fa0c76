"""The tables of a model of many labels: its coefficients, its predictions, and a line for each label."""

from __future__ import annotations

import numpy as np
import pandas as pd

from logitkit.deploy.scoring import UNSCORED, label_choices
from logitkit.fitting.labels_record import LabelsRecord
from logitkit.runtime.errors import counted

LABELS_SHOWN = 20


def label_index(record: LabelsRecord) -> pd.Index:
    return pd.Index(record.classes.labels, name="label")


def label_coefficients(record: LabelsRecord) -> pd.DataFrame:
    return pd.DataFrame(record.estimate.coef.T, list(record.terms), label_index(record), copy=True)


def label_predictions(record: LabelsRecord, probabilities: pd.DataFrame, threshold: float | None) -> pd.DataFrame:
    """Of a nullable type, if some rows have no prediction."""
    chosen = label_choices(record, probabilities.to_numpy(), threshold)
    frame = pd.DataFrame(chosen, probabilities.index, probabilities.columns)
    return frame.astype("Int8").mask(chosen == UNSCORED) if (chosen == UNSCORED).any() else frame


def label_summary(record: LabelsRecord) -> pd.DataFrame:
    estimates, slopes = [fit.estimate for fit in record.fits], record.estimate.coef[:, int(record.design.intercept) :]
    columns = {
        "events": [fit.totals[1] for fit in record.fits],
        "alpha": [own.alpha for own in estimates],
        "terms_used": np.count_nonzero(slopes, axis=1),
        "deviance": [own.deviance for own in estimates],
        "null_deviance": [own.null_deviance for own in estimates],
        "converged": [own.diagnosis.converged for own in estimates],
    }
    return pd.DataFrame(columns, label_index(record))


def label_text(record: LabelsRecord) -> str:
    opening = f"Logistic regression for {len(record.fits):,} labels, on {counted(record.n_used, 'row')}"
    table = label_summary(record).to_string(max_rows=LABELS_SHOWN, float_format="{:,.6g}".format)
    return "\n\n".join([opening, table, *record.estimate.diagnosis.notes])
