"""Vickers and Elkin's (2006) decision curve: what acting on a model's risks gains, beside treating all and none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from logitkit.data.source import TableSource
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.results.evaluation.metrics import judge_for, require_weight, tally_of, weightless_notes
from logitkit.results.evaluation.ranking import expit
from logitkit.runtime.errors import InputError, warn

USUAL_THRESHOLDS = np.arange(1, 100) / 100


def decision_curve(
    record: FitRecord, source: TableSource, thresholds: Sequence[float] | None, unseen: Unseen
) -> pd.DataFrame:
    """Net benefit is the true positives per row, less the false ones per row times the threshold's odds."""
    if record.classes.event is None:
        raise InputError(
            f"A decision curve needs two classes, and this model has {len(record.classes.labels):,}. "
            'Fit the event that would be treated, as in "I(stage >= 3) ~ ...".'
        )
    cuts, judge = _checked(thresholds), judge_for(record, source, 0.5, unseen)
    tally = tally_of(judge, source.batches(*judge.columns()))
    require_weight(tally)
    for sentence in *tally.cautions.sentences(), *weightless_notes(judge):
        warn(sentence)
    (scores,) = tally.scores
    shares = scores.weights[:2] / scores.weights[:2].sum()
    from_here_up = np.pad(shares[:, ::-1].cumsum(axis=1)[:, ::-1], [(0, 0), (0, 1)])
    false, true = from_here_up[:, np.searchsorted(expit(scores.logits), cuts)]
    (others, events), odds = from_here_up[:, 0], cuts / (1 - cuts)
    columns = {"net_benefit": true - odds * false, "treat_all": events - odds * others, "treat_none": 0.0}
    return pd.DataFrame(columns, pd.Index(cuts, name="threshold"))


def _checked(thresholds: Sequence[float] | None) -> np.ndarray:
    try:
        cuts = np.array(USUAL_THRESHOLDS if thresholds is None else thresholds, float, ndmin=1)
    except (TypeError, ValueError):
        cuts = np.empty(0)
    if cuts.ndim > 1 or not cuts.size or not ((cuts >= 0) & (cuts < 1)).all():
        raise InputError(f"thresholds must be risks from 0 to below 1, such as [0.05, 0.1], not {thresholds!r}.")
    return cuts
