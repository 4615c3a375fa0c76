"""Judging a formula on rows that its fit never saw. Tuning and learnt transforms stay inside each fit."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from logitkit.data.table import Numbers, Table
from logitkit.deploy import scoring
from logitkit.deploy.scoring import Cautions
from logitkit.fitting.estimation import solve
from logitkit.fitting.family import require
from logitkit.fitting.formula_fit import fit_table
from logitkit.fitting.options import FitOptions
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.fitting.refits import Change, changed
from logitkit.formula.builder import learn
from logitkit.formula.calculator import Calculator
from logitkit.formula.parsing import Formula
from logitkit.formula.terms import as_categories
from logitkit.matrices.memory import whole_block
from logitkit.results.evaluation.clustered import ScoredRows, design_columns, with_design
from logitkit.results.evaluation.metrics import checked_costs, conclude, tally_of
from logitkit.results.evaluation.result import Evaluation
from logitkit.results.evaluation.tally import Judge, Tally
from logitkit.results.training_rows import unchanged_rows
from logitkit.runtime.blocks import add, progress
from logitkit.runtime.errors import InputError

MAX_FOLDS = 10_000  # Room to leave one out wherever that is practical.
NEW_GAP = "a value was missing as in no fitted row, which left no prediction to judge"
OF_ERRORS = "strata", "fpc", "replicates", "replicate_scale", "lonely", "df", "cov"  # Options that refits leave out.
MAX_REPEATS = 10**9  # NumPy draws without replacement only from fewer than this.


class Refits:
    """Fits to the training rows under other weights. Each learns its own knots, levels and penalty."""

    def __init__(self, record: FitRecord, training: Training, what: str) -> None:
        table, _ = unchanged_rows(record, training, what)
        self._record, self._problem = record, training.problem
        self.table = replace(table, notes=())  # The fit to all rows has reported them.
        self.weights = Calculator(table).numbers(name) if (name := record.options.weights) else np.ones(table.n_rows)
        self._formula, options = for_refits(training.formula, training.problem.options)
        self._column = spare_name(table)
        self._options = replace(options, weights=self._column)

    def part(self, weights: np.ndarray) -> Table:
        """The rows that have any of these weights, and a column of them."""
        part = self.table.take(rows := np.flatnonzero(weights))
        return replace(part, columns={**part.columns, self._column: Numbers(weights[rows].astype(float))})

    def __call__(self, weights: np.ndarray) -> FitRecord:
        """It is only for scoring. The rows are encoded again only if they would teach another design."""
        record, part = self._record, self.part(weights)
        counts = np.divide(weights, self.weights, out=np.zeros(len(weights)), where=weights > 0)
        totals = self._class_totals(counts)
        if record.groups or self._formula.smooths or not totals.all() or not self._teaches_same_design(part):
            return fit_table(self._formula, part, self._options)[0]
        classes = replace(record.classes, totals=tuple(totals.tolist()))
        problem = replace(self._problem, classes=classes, options=self._options, sampling=None)
        start = None if record.estimate.diagnosis.separated else record.estimate.theta
        estimate, _ = solve(changed(problem, Change(counts, start=start)))
        if start is not None and (estimate.diagnosis.separated or not estimate.diagnosis.converged):
            # Where such a fit ends depends on its start, which has seen the rows left out.
            estimate, _ = solve(changed(problem, Change(counts)))
        return replace(record, options=self._options, classes=classes, estimate=estimate)

    def _teaches_same_design(self, part: Table) -> bool:
        return learn(self._formula, part, self._column, self._options.reference).terms == self._record.design.terms

    def _class_totals(self, counts: np.ndarray) -> np.ndarray:
        outcome, classes = whole_block(self._problem.source).outcome, self._record.classes
        weights = outcome.weights() * counts
        if classes.event is None:
            return np.bincount(outcome.y.astype(np.intp), weights, len(classes.labels))
        return np.array([weights @ (1 - outcome.y), weights @ outcome.y])[classes.event_last]


def holdout(
    record: FitRecord,
    training: Training,
    share: float,
    seed: int | None,
    threshold: float = 0.5,
    costs: Sequence[float] | None = None,
) -> Evaluation:
    """Judge, on this share of the rows used, a fit to the others."""
    if not isinstance(share, Real) or not 0 < share < 1:
        raise InputError(f"The share to hold out must lie between 0 and 1, such as 0.25, not {share!r}.")
    rows = _Splitter(record, training)
    sizes = rows.units.share_sizes(share)
    if not sizes.any():
        raise InputError(f"A share of {share:g} holds out no rows. Use a larger share, or more data.")
    return rows.judge(sizes[None], seed, threshold, costs, f"a holdout of {100 * share:.3g}%")


def cross_validate(
    record: FitRecord,
    training: Training,
    folds: int,
    seed: int | None,
    threshold: float = 0.5,
    costs: Sequence[float] | None = None,
) -> Evaluation:
    """Predict each fold from a fit to the others, and judge all those predictions together."""
    rows = _Splitter(record, training)
    most = min(int(rows.units.sizes.sum()), MAX_FOLDS)
    if not isinstance(folds, Integral) or not 2 <= folds <= most:
        unit = "rows" if record.options.cluster is None else "clusters"
        raise InputError(f"With these {unit}, the number of folds must be from 2 to {most:,}, not {folds!r}.")
    return rows.judge(rows.units.fold_sizes(folds), seed, threshold, costs, f"{folds}-fold cross-validation")


class _Splitter:
    """It splits the rows that have weight."""

    def __init__(self, record: FitRecord, training: Training) -> None:
        require(record.family, "resampling")
        self._record, self._refits = record, Refits(record, training, "Judging by refits")
        self._rows = np.flatnonzero(self._refits.weights)
        y = whole_block(training.problem.source).outcome.y[self._rows]
        # Shares of trials are split by whether they are none, some or all.
        outcomes = y.astype(int) if record.classes.event is None else np.add(y > 0, y >= 1, dtype=int)
        self.units = Units.of(self._refits.table.take(self._rows), record.options, outcomes)

    def judge(
        self, sizes: np.ndarray, seed: int | None, threshold: float, costs: Sequence[float] | None, name: str
    ) -> Evaluation:
        check_seed(seed)
        refits, checked = self._refits, checked_costs(self._record, costs)
        total: Tally | None = None
        troubles: Counter[str] = Counter()
        judged, unseen, unscored = np.zeros((3, refits.table.n_rows), bool)
        folds: list[ScoredRows] = []
        for drawn in progress(self.units.draw(sizes, seed), "Fitting", len(sizes)):
            held = np.zeros(refits.table.n_rows)
            held[self._rows] = drawn if self.units.repeats else drawn * refits.weights[self._rows]
            record, tested = self._fit(refits.weights - held, name), refits.part(held)
            judge = Judge.of(record, tested.columns, threshold, "reference")
            total = add(total, tally_of(judge, [tested]))
            troubles.update(troubles_of(record))
            if design_columns(self._record):
                folds.append(ScoredRows.of(judge, tested, np.flatnonzero(held)))
            scored = ~np.isnan(scoring.logits(record, tested, "reference")[0])
            judged[held > 0] |= scored
            unscored[held > 0] |= ~scored
            unseen[held > 0] |= scored & ~record.design.encode(tested, "nan").valid
        assert total is not None
        notes = [
            (f"In {count} of the {len(sizes)} fits" if len(sizes) > 1 else "In the fit to the other rows") + trouble
            for trouble, count in troubles.items()
        ]
        if unseen.any():
            notes.append(
                f"In {unseen.sum():,} of the held-out rows a level was not among those fitted, "
                "and was scored as the reference level."
            )
        if unscored.any():
            notes.append(f"In {unscored.sum():,} of the held-out rows {NEW_GAP}.")
        n_dropped = self._record.n_dropped + int(np.sum(unscored & ~judged))
        total = total._replace(n_used=int(judged.sum()), n_dropped=n_dropped, cautions=Cautions.only(notes))
        # The refits have a column of weights of their own, which is not the user's.
        found = replace(conclude(judge, total, checked, name), weights=self._record.options.weights)
        return with_design(found, total.scores, self._record, refits.table, folds)

    def _fit(self, weights: np.ndarray, name: str) -> FitRecord:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Summed up in the notes.
                record = self._refits(weights)
        except InputError as error:
            raise InputError(f"The rows left for fitting in {name} are not enough. {error}") from None
        if lost := [label for label in self._record.classes.labels if label not in record.classes.labels]:
            raise InputError(
                f'The class "{lost[0]}" is too rare for {name}: one fit would have none of its rows. '
                "Merge it with another class or leave it out; if the outcome is a measurement, round it."
            )
        return record


def check_seed(seed: object) -> None:
    if seed is not None and (not isinstance(seed, Integral) or int(seed) < 0):
        raise InputError(f"The seed must be a whole number that is not negative, not {seed!r}.")


def for_refits(formula: Formula, options: FitOptions) -> tuple[Formula, FitOptions]:
    """For fits to some of the rows used, whose errors nobody reads."""
    # The whole table has passed the checks on small levels, which a part of it might fail.
    formula = replace(formula, subset=None, from_dot=frozenset())
    design: dict[str, Any] = dict.fromkeys(OF_ERRORS)
    if formula.smooths:  # The errors then choose the smoothness. A part of a stratum may have a single unit.
        design |= {"cov": options.cov, "strata": options.strata, "lonely": options.strata and "centre"}
    shapes_estimate = options.alpha == "cv" or options.correlation or formula.smooths
    cluster = options.cluster if shapes_estimate else None
    return formula, replace(options, subset=None, cluster=cluster, bias_correction=False, **design)


def spare_name(table: Table) -> str:
    """For a refit's weights. The user's own column of them may also be a predictor."""
    return "_" + max(table.columns, key=len)


def troubles_of(record: FitRecord) -> list[str]:
    diagnosis = record.estimate.diagnosis
    found = {
        ", the classes were separated, which makes some probabilities extreme.": diagnosis.separated,
        ", some terms were aliased and left out.": diagnosis.aliased,
        ", the solver did not converge.": not diagnosis.converged,
    }
    return [trouble for trouble, present in found.items() if present]


@dataclass(frozen=True, eq=False)
class Units:
    """What is held out whole: a cluster, a row, or one repeat of a row that has a frequency weight.

    Units are drawn at random, in proportion from each class.
    """

    of_row: np.ndarray  # Each row's group of like units.
    counts: np.ndarray  # The units in each group.
    strata: list[np.ndarray]  # The groups of each stratum.
    repeats: bool  # Whether the counts are the rows' weights.

    @staticmethod
    def of(table: Table, options: FitOptions, classes: np.ndarray) -> Units:
        """`classes` has a number for each row's outcome."""
        of_row, counts, repeats = np.arange(table.n_rows), np.ones(table.n_rows, int), False
        if options.cluster is not None:
            of_row = cluster_codes(table, options)
            counts = counts[: of_row.max() + 1]
        elif options.weights is not None and options.weight_kind != "sampling":
            weights = Calculator(table).numbers(options.weights)
            if repeats := bool((weights == np.rint(weights)).all() and weights.sum() < MAX_REPEATS):
                counts = weights.astype(int)
        # A cluster belongs with the rarest class in it, so that a rare class is spread over the folds.
        rarity = np.bincount(classes).argsort(kind="stable").argsort()[classes]
        stratum = np.full(len(counts), rarity.max())
        np.minimum.at(stratum, of_row, rarity)
        return Units(of_row, counts, [np.flatnonzero(stratum == s) for s in np.unique(stratum)], repeats)

    @property
    def sizes(self) -> np.ndarray:
        return np.array([self.counts[groups].sum() for groups in self.strata])

    def share_sizes(self, share: float) -> np.ndarray:
        """How many to hold out of each stratum, which keeps at least one."""
        return np.minimum(np.diff(np.rint(self.sizes.cumsum() * share), prepend=0).astype(int), self.sizes - 1)

    def fold_sizes(self, folds: int) -> np.ndarray:
        """The units to hold out, (folds, strata), as if assigned round-robin, one stratum after another."""
        dealt = (self.sizes.cumsum() + np.arange(folds)[::-1, None]) // folds
        return np.diff(dealt, axis=1, prepend=0)

    def draw(self, sizes: np.ndarray, seed: int | None) -> Iterator[np.ndarray]:
        """For each fold, how many units of each row it holds out. No unit is drawn twice."""
        generator, left = np.random.default_rng(seed), self.counts.copy()
        for fold in sizes:
            held = np.zeros_like(left)
            for groups, size in zip(self.strata, fold, strict=True):
                held[groups] = generator.multivariate_hypergeometric(left[groups], size)
            left -= held
            yield held[self.of_row]


def cluster_codes(table: Table, options: FitOptions) -> np.ndarray:
    """From 0 up. A survey's units lie within their strata, and of two kinds of cluster the fewer are kept whole."""
    kinds = (as_categories(table.columns[name]).codes.astype(np.intp) for name in options.clusters)
    codes = min((np.unique(each, return_inverse=True)[1] for each in kinds), key=np.max)
    if options.strata is None:
        return codes
    strata = as_categories(table.columns[options.strata]).codes.astype(np.intp)
    return np.unique(strata * (codes.max() + 1) + codes, return_inverse=True)[1]
