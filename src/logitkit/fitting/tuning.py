"""Choosing the penalty's strength by cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from math import ceil
from typing import NamedTuple

import numpy as np

from logitkit.fitting.lanes import ridge_paths
from logitkit.fitting.paths import PathFits, alpha_grid, fit_path, warn_unconverged
from logitkit.fitting.problem import Problem
from logitkit.fitting.refits import Fold, only, stratified_folds
from logitkit.runtime.blocks import progress
from logitkit.runtime.errors import ConvergenceWarning, InputError, warn
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.lanes.rows import LaneRows
from logitkit.solvers.lasso.choice import losses

FOLDS, ALPHAS = 5, 40  # For alpha="cv".
LARGEST, SMALLEST = 0, -1  # The ends of a grid that we chose.
FEWEST_TO_EXTEND = 3  # In a shorter grid every alpha is at an end.
FEWEST_TO_REFINE = 10  # A grid of fewer alphas is meant to be coarse.
# In powers of ten: about one and a half times the steps of that many alphas over columns in like units.
COARSE_RIDGE_STEP, COARSE_LASSO_STEP = 1.25, 0.75
DECADES_ADDED, MOST_EXTENSIONS = 2, 4  # So a grid grows by at most about eight powers of ten.
NEGLIGIBLE_GAIN = 1e-4  # For each power of ten in alpha, relative to the largest score in size.


class Trial(NamedTuple):
    """One fold's path at one l1_ratio."""

    fits: PathFits
    scores: np.ndarray

    def at(self, places: np.ndarray) -> Trial:
        return Trial(PathFits(*(each[places] for each in self.fits)), self.scores[places])


class Results(NamedTuple):
    """All the trials. Each array but the first is by fold, ratio and alpha."""

    alphas: np.ndarray
    thetas: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray
    scores: np.ndarray


class Choice(NamedTuple):
    alpha: float
    l1_ratio: float
    theta: np.ndarray  # The mean of the folds' chosen fits,
    converged: bool  # and whether they all did.


class NoFoldError(InputError):
    def __str__(self) -> str:
        return (
            "No fold could be scored. Cross-validation needs each class in several rows or groups, "
            "spread over the folds."
        )


FoldScorer = Callable[[Fold, np.ndarray], np.ndarray]  # From thetas to their scores. Higher is better.
Watch = Callable[[Iterator[Trial]], Iterable[Trial]]


@dataclass(frozen=True, eq=False)
class GridSearch:
    """Cross-validation. Its trials come for each fold, and within that for each ratio."""

    problem: Problem
    l1_ratios: Sequence[float]
    folds: Sequence[Fold]
    scorer: FoldScorer
    tell: Callable[[str], None] = warn  # Of folds that lack a class.
    rows: LaneRows | None = None  # With these, the folds and alphas of a ridge are solved side by side.

    def run(self, grid: int | np.ndarray, watch: Watch = iter) -> tuple[np.ndarray, list[Trial]]:
        """The alphas tried, and the trials. `watch` passes on those of the first grid as they finish.

        If `grid` is a count, the alphas are ours to choose, and are extended while the best lies at an end.
        """
        may_grow = isinstance(grid, int) and grid >= FEWEST_TO_EXTEND
        alphas = alpha_grid(self.problem, grid, self.l1_ratios, may_grow) if isinstance(grid, int) else grid
        trials = list(watch(self._trials(alphas)))
        for _ in range(MOST_EXTENSIONS if may_grow else 0):
            if (end := self._open_end(alphas, trials)) is None:
                break
            more = _beyond(alphas, end)
            further = self._trials(more, [trial.fits.thetas[end] for trial in trials])
            order = 1 if end == SMALLEST else -1
            alphas = np.concatenate([alphas, more][::order])
            trials = [_joined(*pair[::order]) for pair in zip(trials, further, strict=True)]
        return alphas, trials

    def results(self, grid: int | np.ndarray, watch: Watch = iter) -> Results:
        """As `run`, with more alphas around the best if columns in very different units have stretched our grid."""
        alphas, trials = self.run(grid, watch)
        if isinstance(grid, int) and grid >= FEWEST_TO_REFINE:
            ratio, at = best(self.scores(trials), alphas)
            if between := _between(alphas[max(at - 1, 0) : at + 2], is_lasso=bool(self.l1_ratios[ratio])):
                more, further = self.run(np.array(between))
                order = np.argsort(-(alphas := np.append(alphas, more)))
                alphas, trials = alphas[order], [trial.at(order) for trial in map(_joined, trials, further)]
        fields = zip(*((*trial.fits, trial.scores) for trial in trials), strict=True)
        return Results(alphas, *(np.reshape(each, (-1, len(self.l1_ratios), *each[0].shape)) for each in fields))

    def scores(self, trials: Sequence[Trial]) -> np.ndarray:
        """By fold, ratio and alpha."""
        return np.reshape([trial.scores for trial in trials], (len(self.folds), len(self.l1_ratios), -1))

    def _trials(self, alphas: np.ndarray, starts: Sequence[np.ndarray] = ()) -> Iterator[Trial]:
        """A fold's own rows set the scaling of its penalty. Without `starts`, each path starts as the last did.

        A fold that would train on one class is not fitted, and its scores are NaN.
        """
        start, stopping = None, self.problem.stopping._replace(objective_only=True)
        paths = list(product(self._with_two_classes, self.l1_ratios))

        def training_of(at: int, start: np.ndarray | None) -> Problem:
            (fold, _), ratio = paths[at]
            start = starts[at] if starts else start
            return replace(only(self.problem.with_options(l1_ratio=ratio), fold.train, start), stopping=stopping)

        has_lanes = self.rows is not None and alphas.all()
        ridges = [at for at, ((_, can_fit), ratio) in enumerate(paths) if has_lanes and can_fit and not ratio]
        together = ridge_paths(self.rows, (training_of(at, None) for at in ridges), len(ridges), alphas)
        for at, ((fold, can_fit), _) in enumerate(progress(paths, "Cross-validating", len(paths))):
            if can_fit:
                fits = next(together) if at in ridges else fit_path(training_of(at, start), alphas)
                start = fits.thetas[alphas.argmax()]
                yield Trial(fits, self.scorer(fold, fits.thetas))
            else:
                thetas = np.full((len(alphas), *self.problem.objective(0).shape), np.nan)
                fits = PathFits(thetas, np.zeros(len(alphas), np.int32), np.ones(len(alphas), bool))
                yield Trial(fits, np.full(len(alphas), np.nan))

    @cached_property
    def _with_two_classes(self) -> list[tuple[Fold, bool]]:
        """Each fold, and whether it trains on two classes or more."""
        found, classes = [], self.problem.classes
        for number, fold in enumerate(self.folds, 1):
            trained = _classes_among(self.problem, fold.train)
            found.append((fold, can_fit := bool(np.count_nonzero(trained) > 1)))
            if (lacking := (np.array(classes.totals) > 0) & ~trained).any():
                outcome = "so it says nothing of that class" if can_fit else "and was left out"
                label = classes.labels[lacking.argmax()]
                self.tell(f'Fold {number} has no training rows of class "{label}", {outcome}.')
        return found

    def _open_end(self, alphas: np.ndarray, trials: Sequence[Trial]) -> int | None:
        """The end of the grid that holds the best alpha, if the score is still rising there."""
        scores = self.scores(trials)
        ratio, at = best(scores, alphas)
        if at == len(alphas) - 1:
            end, inner = SMALLEST, at - 1
        elif at == 0 and not self.l1_ratios[ratio]:  # A lasso's grid starts with every coefficient at 0.
            end, inner = LARGEST, 1
        else:
            return None
        mean = scores[scored_folds(scores), ratio].mean(axis=0)
        gain = (mean[at] - mean[inner]) / abs(np.log10(alphas[at] / alphas[inner]))
        return end if gain > NEGLIGIBLE_GAIN * np.abs(mean).max() else None


def tune_alpha(problem: Problem) -> float:
    """The alpha with the least log loss on rows left out. The folds are seeded, and keep clusters whole."""
    with thread_pool():
        folds = stratified_folds(problem.source, FOLDS)
        search = GridSearch(problem, [problem.options.l1_ratio], folds, log_loss_scorer(problem))
        alphas, trials = search.run(ALPHAS, lambda trials: map(_with_only_its_ends, trials))
    warn_unconverged(np.array([trial.fits.converged for trial in trials]), alphas, ConvergenceWarning)
    return float(alphas[best(search.scores(trials), alphas)[1]])


def log_loss_scorer(problem: Problem) -> FoldScorer:
    """Minus the weighted mean of the log loss.

    Rows of a class that the fold did not train on are left out, as their loss is infinite at every alpha.
    """
    plain = problem.objective(0)

    def score(fold: Fold, thetas: np.ndarray) -> np.ndarray:
        test = only(problem, fold.test)
        if len(problem.classes.labels) > 2 and not (trained := _classes_among(problem, fold.train)).all():
            y = np.concatenate(problem.source.sum(lambda block: [block.for_host().outcome.y]))
            test = only(test, trained[y.astype(np.intp)])
        objective = replace(plain, source=test.source)
        weight = test.source.sum(lambda block: block.outcome.weight.sum())
        return -losses(objective, [objective.from_original(theta) for theta in thetas]) / (weight or np.nan)

    return score


def best(scores: np.ndarray, alphas: np.ndarray, one_standard_error: bool = False) -> tuple[int, int]:
    """The positions of the ratio and alpha to use, from scores by fold, ratio and alpha.

    The rule of one standard error takes the largest alpha whose mean score is that close to the best.
    """
    scores = scores[scored_folds(scores)]
    mean = scores.mean(axis=0)
    ratio, alpha = np.unravel_index(mean.argmax(), mean.shape)
    if one_standard_error and len(scores) > 1:
        error = scores[:, ratio, alpha].std(ddof=1) / np.sqrt(len(scores))
        alpha = np.where(mean[ratio] >= mean[ratio, alpha] - error, alphas, -1).argmax()
    return int(ratio), int(alpha)


def scored_folds(scores: np.ndarray) -> np.ndarray:
    """The positions of the folds whose scores are all numbers."""
    scored = np.flatnonzero(~np.isnan(scores).any(axis=(1, 2)))
    if not scored.size:
        raise NoFoldError
    return scored


def _classes_among(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """Whether each class has some weight in these rows."""
    likelihood = problem.objective(0).likelihood
    return only(problem, rows).source.sum(lambda block: likelihood.class_totals(block.outcome)) > 0


def _beyond(alphas: np.ndarray, end: int) -> np.ndarray:
    """The next alphas past that end, in falling order. They keep the grid's step, up to a factor of 10."""
    step = min(np.log10(alphas[0] / alphas[1]), 1.0)
    decades = step * np.arange(1, np.ceil(DECADES_ADDED / step) + 1)
    return alphas[end] * 10 ** (-decades if end == SMALLEST else decades[::-1])


def _between(alphas: np.ndarray, is_lasso: bool) -> list[float]:
    """Alphas that fill in any coarse steps among these."""
    coarse = COARSE_LASSO_STEP if is_lasso else COARSE_RIDGE_STEP
    steps = [(high, low) for high, low in pairwise(np.log10(alphas)) if high - low > coarse]
    return [alpha for high, low in steps for alpha in np.logspace(high, low, 1 + ceil(2 * (high - low) / coarse))[1:-1]]


def _joined(first: Trial, second: Trial) -> Trial:
    fits = PathFits(*map(np.concatenate, zip(first.fits, second.fits, strict=True)))
    return Trial(fits, np.concatenate([first.scores, second.scores]))


def _with_only_its_ends(trial: Trial) -> Trial:
    """A wide model's whole path is large, and an extension starts from one end."""
    return trial._replace(fits=trial.fits._replace(thetas=trial.fits.thetas[[LARGEST, SMALLEST]]))
