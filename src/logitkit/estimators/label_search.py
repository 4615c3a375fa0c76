"""Cross-validation for many labels. Each has the folds, the grid and the choice that it would have alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn import config_context, get_config

from logitkit.estimators.labels import LabelFits, for_each
from logitkit.estimators.task import Task
from logitkit.fitting.diagnosis import Alarm
from logitkit.fitting.paths import unconverged_note
from logitkit.fitting.tuning import Choice, NoFoldError, Results
from logitkit.runtime.errors import ConvergenceWarning

Search = Callable[[Task, Callable[[str], None]], tuple[Results, Choice]]  # It tells of its folds through the function.

UNSCORED = "No fold could be scored, as the rarer outcome is in too few rows or groups. So alpha was not chosen."


class LabelScores(NamedTuple):
    """By label. A grid that is shorter than the longest ends in NaN, and so do its scores."""

    alphas: np.ndarray
    scores: np.ndarray  # Then by fold, ratio and alpha.
    iterations: np.ndarray

    @property
    def unscored(self) -> np.ndarray:
        return np.isnan(self.alphas[:, 0])


def search_labels(fits: LabelFits, search: Search) -> LabelScores:
    """Give each label its penalty and its start. One that cannot be scored keeps the penalty that it has."""
    found, config = dict[int, LabelScores](), get_config()

    def search_one(at: int) -> None:
        task, alarms = fits.tasks.task(at), fits.alarms.setdefault(at, [])
        if not task.target.totals.all():
            return
        try:
            with config_context(**config):  # Each thread has its own.
                results, choice = search(task, lambda message: alarms.append(Alarm(message, UserWarning)))
        except NoFoldError:
            alarms[:] = [Alarm(UNSCORED, UserWarning)]
            return
        if message := unconverged_note(results.converged, results.alphas):
            alarms.append(Alarm(message, ConvergenceWarning))
        fits.alphas[at], fits.l1_ratios[at] = choice.alpha, choice.l1_ratio
        fits.place(at, choice.theta)
        found[at] = LabelScores(results.alphas, results.scores, results.iterations)

    count = len(fits.coef)
    for_each(search_one, range(count), fits.tasks.shared.problem, "Cross-validating labels")
    if not found:
        raise NoFoldError
    fits.has_starts = True
    each = zip(*found.values(), strict=True)
    return LabelScores(*(_stacked(list(found), own, count) for own in each))


def _stacked(places: Sequence[int], arrays: Sequence[np.ndarray], count: int) -> np.ndarray:
    shape, dtype = np.max([own.shape for own in arrays], axis=0), arrays[0].dtype
    stacked = np.full((count, *shape), np.nan if dtype.kind == "f" else 0, dtype)
    for at, own in zip(places, arrays, strict=True):
        stacked[at][tuple(slice(length) for length in own.shape)] = own
    return stacked
