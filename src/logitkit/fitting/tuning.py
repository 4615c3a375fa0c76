"""Paths over the penalty's strength, and its choice by cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from logitkit.fitting.problem import Problem, column_spreads
from logitkit.fitting.refits import Fold, only, stratified_folds
from logitkit.fitting.together import in_lanes, resumed, rows_for_lanes
from logitkit.runtime.blocks import progress
from logitkit.runtime.errors import ConvergenceWarning, InputError, warn
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.lanes.registers import LANES
from logitkit.solvers.lanes.rows import LaneRows
from logitkit.solvers.lasso.choice import largest_alpha, losses, solve_path
from logitkit.solvers.solution import sample_rows

FOLDS, ALPHAS = 5, 40  # For alpha="cv".
# How far a grid descends, as in glmnet. With more columns than rows, weak penalties only fit noise, slowly.
TALL_DEPTH, WIDE_DEPTH = 1e-4, 1e-2
MANY_COLUMNS = 1000  # With more, weak ridges are most of a search's time. So they wait until its score asks for them.
RIDGE_HEIGHT = 30  # A ridge this many times the trace of the curvature leaves about 3% of any coefficient.
WIDEST_FOR_FOLDS = 2**16  # With more columns the lanes' vectors leave the cache, and a few folds no longer gain.

LARGEST, SMALLEST = 0, -1  # The ends of a grid that we chose.
FEWEST_TO_EXTEND = 3  # In a shorter grid every alpha is at an end.
DECADES_ADDED, MOST_EXTENSIONS = 2, 4  # So a grid grows by at most about eight powers of ten.
NEGLIGIBLE_GAIN = 1e-4  # For each power of ten in alpha, relative to the largest score in size.


class PathFits(NamedTuple):
    """One fit for each alpha."""

    thetas: np.ndarray  # For the columns as given.
    iterations: np.ndarray
    converged: np.ndarray


class Trial(NamedTuple):
    """One fold's path at one l1_ratio."""

    fits: PathFits
    scores: np.ndarray


class Table(NamedTuple):
    """All the trials. Each array but the first is by fold, ratio and alpha."""

    alphas: np.ndarray
    thetas: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, alphas: np.ndarray, trials: Sequence[Trial], n_ratios: int) -> Table:
        fields = zip(*((*trial.fits, trial.scores) for trial in trials), strict=True)
        return cls(alphas, *(np.reshape(each, (-1, n_ratios, *each[0].shape)) for each in fields))

    def unconverged(self) -> str | None:
        return _unconverged(self.converged, self.alphas)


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


@dataclass(frozen=True, eq=False)
class GridSearch:
    """Cross-validation. Its trials come for each fold, and within that for each ratio."""

    problem: Problem
    l1_ratios: Sequence[float]
    folds: Sequence[Fold]
    scorer: FoldScorer
    tell: Callable[[str], None] = warn  # Of folds that lack a class.
    rows: LaneRows | None = None  # With these, the folds and alphas of a ridge are solved side by side.

    def run(
        self, grid: int | np.ndarray, watch: Callable[[Iterator[Trial]], Iterable[Trial]] = iter
    ) -> tuple[np.ndarray, list[Trial]]:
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
        together = _ridge_paths(self.rows, (training_of(at, None) for at in ridges), len(ridges), alphas)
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


def alpha_grid(problem: Problem, count: int, l1_ratios: Sequence[float], may_grow: bool = False) -> np.ndarray:
    """Evenly spaced in logarithm, from where the penalty is all that matters to where it hardly does.

    Columns that do not vary have no say, as the empty ones that hashing leaves.
    """
    totals = np.array(problem.classes.totals)
    noise = (1 - np.sum((totals / totals.sum()) ** 2)) / 2  # With two classes, the variance of y.
    spread, largest, smallest = column_spreads(problem.source, if_constant=0.0), 0.0, np.inf
    for ratio in l1_ratios:
        objective = problem.with_options(l1_ratio=ratio).objective(1.0)
        strength = (objective.penalty.l1 if ratio else objective.penalty.l2)[1:]
        if not strength.any():
            raise InputError("No column is penalised, so there is no alpha to choose.")
        # The loss's steepest slope by each column, for the lasso, or its curvature, for ridge. The median
        # takes the grid down to the usual column even if a few are in far larger units.
        pull = totals.sum() * (np.sqrt(noise) * spread if ratio else noise * spread**2)
        counted = (strength > 0) & (spread > 0)
        matching = pull[counted] / strength[counted] if counted.any() else np.ones(1)
        typical = float(np.median(matching))
        top = (largest_alpha(objective) or typical) if ratio else RIDGE_HEIGHT * float(matching.sum())
        largest, smallest = max(largest, top), min(smallest, top, typical)
    width = np.count_nonzero(spread)
    is_wide = width >= problem.source.shape[0] or (may_grow and width > MANY_COLUMNS and not any(l1_ratios))
    return np.geomspace(largest, smallest * (WIDE_DEPTH if is_wide else TALL_DEPTH), count)


def fit_path(problem: Problem, alphas: np.ndarray, what: str | None = None) -> PathFits:
    """Alphas may come in any order. `what` names a progress bar."""
    objective, order = problem.objective(1.0), np.argsort(-alphas, kind="stable")
    start = None if problem.start is None else objective.from_original(problem.start)
    fits = PathFits(np.empty((len(alphas), *objective.shape)), np.empty(len(alphas), np.int32), alphas < 0)
    with thread_pool():
        solutions = solve_path(objective, alphas[order], problem.stopping, start)
        for at, solution in zip(order, progress(solutions, what, len(alphas)) if what else solutions, strict=True):
            fits.thetas[at] = objective.to_original(solution.theta)
            fits.iterations[at], fits.converged[at] = solution.iterations, solution.converged
    if objective.likelihood.symmetric:  # What all classes' intercepts share changes no probability.
        fits.thetas[..., 0] -= fits.thetas[..., 0].mean(axis=1, keepdims=True)
    return fits


def rows_for_folds(problem: Problem, l1_ratios: Sequence[float], n_folds: int) -> LaneRows | None:
    """None where lanes do not suit the problem, or were measured to be no quicker than a path for each fold."""
    (n, width), values = problem.source.shape, problem.source.cost.values
    has_sample = values == n * width and sample_rows(problem.columns(0)) > 0
    if all(l1_ratios) or has_sample or width > WIDEST_FOR_FOLDS:
        return None
    return rows_for_lanes(problem.with_options(l1_ratio=0.0), n_folds, same_weights=False)


def _ridge_paths(
    rows: LaneRows | None, problems: Iterator[Problem], count: int, alphas: np.ndarray
) -> Iterator[PathFits]:
    """`fit_path` for so many folds, as many at a time as the lanes hold."""
    assert rows is not None
    for group in np.array_split(range(count), -(-count // LANES)):
        yield from _paths_in_lanes(rows, list(islice(problems, len(group))), alphas)


def _paths_in_lanes(rows: LaneRows, folds: list[Problem], alphas: np.ndarray) -> Iterator[PathFits]:
    """Each round has a few alphas of every fold, which start from the last of the round before."""
    order, at_once = np.argsort(-alphas, kind="stable"), LANES // len(folds)
    shape, width = (len(folds), len(alphas)), 1 + folds[0].source.shape[1]
    thetas, iterations, converged = np.empty((*shape, 1, width)), np.empty(shape, np.int32), np.ones(shape, bool)
    # The weakest alphas take longest, so it is the first round that has any lanes to spare.
    for run in np.split(order, range(len(order) % at_once or at_once, len(order), at_once)):
        places = list(product(range(len(folds)), run))
        each = [folds[k].with_options(alpha=alphas[at]) for k, at in places]
        for (k, at), problem, reached in zip(places, each, in_lanes(rows, each), strict=True):
            thetas[k, at], iterations[k, at] = reached.theta, reached.iterations
            if not reached.converged:
                alone = fit_path(resumed(problem, reached), alphas[[at]])
                thetas[k, at], converged[k, at] = alone.thetas[0], alone.converged[0]
                iterations[k, at] += alone.iterations[0]
        folds = [replace(fold, start=thetas[k, run[-1]]) for k, fold in enumerate(folds)]
    return map(PathFits, thetas, iterations, converged)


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


def warn_unconverged(converged: np.ndarray, alphas: np.ndarray, category: type[Warning]) -> None:
    if message := _unconverged(converged, alphas):
        warn(message, category)


def _unconverged(converged: np.ndarray, alphas: np.ndarray) -> str | None:
    """Alphas run along the last axis."""
    if converged.all():
        return None
    worst = np.broadcast_to(alphas, converged.shape)[~converged].max()
    return (
        f"{np.count_nonzero(~converged)} of {converged.size} fits along the path did not converge, "
        f"at alpha={worst:.3g} or below. Use larger alphas, or raise max_iter."
    )


def _classes_among(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """Whether each class has some weight in these rows."""
    likelihood = problem.likelihood
    return only(problem, rows).source.sum(lambda block: likelihood.class_totals(block.outcome)) > 0


def _beyond(alphas: np.ndarray, end: int) -> np.ndarray:
    """The next alphas past that end, in falling order. They keep the grid's step, up to a factor of 10."""
    step = min(np.log10(alphas[0] / alphas[1]), 1.0)
    decades = step * np.arange(1, np.ceil(DECADES_ADDED / step) + 1)
    return alphas[end] * 10 ** (-decades if end == SMALLEST else decades[::-1])


def _joined(larger: Trial, smaller: Trial) -> Trial:
    fits = PathFits(*map(np.concatenate, zip(larger.fits, smaller.fits, strict=True)))
    return Trial(fits, np.concatenate([larger.scores, smaller.scores]))


def _with_only_its_ends(trial: Trial) -> Trial:
    """A wide model's whole path is large, and an extension starts from one end."""
    return trial._replace(fits=trial.fits._replace(thetas=trial.fits.thetas[[LARGEST, SMALLEST]]))
