"""How the rows in memory were drawn: in clusters, or by a survey's design.

A survey's strata and units are counted over all rows, including those that the fit leaves out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitkit.data.options import setting
from logitkit.data.table import Categories, Table
from logitkit.fitting.options import FitOptions
from logitkit.fitting.refits import in_lockstep
from logitkit.formula.calculator import Calculator
from logitkit.formula.nodes import Input
from logitkit.formula.terms import as_categories
from logitkit.inference.variance.clusters import Clustered, TwoWay
from logitkit.inference.variance.estimators import Variance
from logitkit.inference.variance.survey import Replicated, Surveyed
from logitkit.inference.variance.totals import distinct
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.errors import InputError, listed, significant

SAME_TOTAL = 1.5  # Replicates that add up to this many times the weights, or this part of them, are on another scale.


class Sampling(NamedTuple):
    variance: Variance | None = None  # As `Problem.sampling`.
    clusters: np.ndarray | None = None  # As `Block.clusters`, for the rows used.


def sampling_of(options: FitOptions, table: Table, used: Table, rows_used: np.ndarray, outcome: Outcome) -> Sampling:
    """`used` has the rows of the table that `rows_used` marks, and the `outcome` is theirs."""
    if options.replicates:
        return Sampling(_replicated(options, used, outcome))
    if options.is_survey and (options.cluster or not options.alpha):  # Folds would keep a stratum whole.
        return _surveyed(options, table, rows_used, outcome.weight)
    if not options.clusters:
        return Sampling()
    first, *others = (as_categories(used.columns[name]) for name in options.clusters)
    codes = first.codes.astype(np.intp)
    if others:
        n_second = len(others[0].levels)
        return Sampling(TwoWay(n_second), codes * n_second + others[0].codes)
    count = np.count_nonzero(np.bincount(codes, outcome.weight if outcome.weight.size else None))
    return Sampling(Clustered(int(count), options.cov), codes)


def _surveyed(options: FitOptions, table: Table, rows_used: np.ndarray, weights: np.ndarray) -> Sampling:
    unit = options.clusters[0] if options.clusters else options.group
    strata = as_categories(table.columns[options.strata]) if options.strata else None
    codes = np.zeros(table.n_rows, np.intp) if strata is None else strata.codes.astype(np.intp)
    if unit is None:
        sizes, of_unit = np.bincount(codes[codes >= 0]), None
        clusters = None if strata is None else codes[rows_used]
    else:  # Units may be numbered again in each stratum.
        units = as_categories(table.columns[unit])
        known = (codes >= 0) & ~units.missing()
        pairs, own = distinct((codes * len(units.levels) + units.codes)[known])
        of_unit = pairs // len(units.levels)
        sizes, clusters = np.bincount(of_unit), own[rows_used[known]]
    fractions = _sampling_fractions(options.fpc, table, codes, sizes) if options.fpc else np.zeros(len(sizes))
    if strata is not None and options.lonely is None:
        holds_rows = np.bincount(codes[rows_used], weights, len(sizes)) > 0
        _refuse_lonely(np.flatnonzero(holds_rows & (sizes == 1) & (fractions < 1)), strata, options)
    return Sampling(Surveyed(sizes, of_unit, fractions), clusters)


def _sampling_fractions(name: str, table: Table, strata: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    values = np.asarray(Calculator(table).numbers(name), float)
    rows = np.flatnonzero((strata >= 0) & ~np.isnan(values))
    values, strata, given = values[rows], strata[rows], np.zeros(len(sizes))
    given[strata] = values
    are_counts = values.max() > 1
    faults = {
        "It cannot be negative.": values < 0,
        "It must be the same in all rows of a stratum.": values != given[strata],
        "That is fewer units than the stratum has in the sample. Give every stratum's units in the population, or "
        "every stratum's sampling fraction.": are_counts & (values < sizes[strata]),
    }
    for rule, wrong in faults.items():
        if wrong.any():
            at = int(wrong.argmax())
            raise InputError(f'The fpc column "{name}" has {values[at]:g} at {table.place(int(rows[at]))}. {rule}')
    return sizes / np.where(given > 0, given, np.inf) if are_counts else given


def _refuse_lonely(lonely: np.ndarray, strata: Categories, options: FitOptions) -> None:
    if len(lonely):
        unit = f'unit of "{options.cluster}"' if options.cluster else "unit"
        names = listed([f'"{strata.levels[code]}"' for code in lonely])
        raise InputError(
            f'In "{options.strata}", {"the stratum" if len(lonely) == 1 else "each of the strata"} {names} has '
            f"only one {unit}, so its variance cannot be estimated. Merge it with a similar stratum, or use "
            f"{setting('lonely', 'centre')}. If you have filtered the rows, give all of them, with the condition as "
            "subset."
        )


def _replicated(options: FitOptions, used: Table, outcome: Outcome) -> Replicated:
    """Some agencies publish a few negative replicate weights, so those are allowed."""
    names, calculator = options.replicates or (), Calculator(used)
    weights = [np.require(calculator.finite(Input(name), name), float, ["C", "A", "W"]) for name in names]
    if outcome.trials.size:
        weights = [each * outcome.trials for each in weights]
    unweighted = np.flatnonzero(outcome.weight == 0)
    for name, each in zip(names, weights, strict=True):
        if len(rows := unweighted[each[unweighted] != 0]):
            raise InputError(
                f'The replicate "{name}" gives weight to {used.place(int(rows[0]))}, where "{options.weights}" is 0. '
                "Name the weights that these replicates belong to."
            )
    ratio = np.mean([each.sum() for each in weights]) / outcome.weight.sum()
    if not 1 / SAME_TOTAL < ratio < SAME_TOTAL:
        raise InputError(
            f'The replicates add up to {significant(ratio, 3)} times the total of "{options.weights}" on average, and '
            "each must be a whole weight on the same scale. If they are factors, multiply them by the weights."
        )
    return Replicated(weights, _replicate_scales(options.replicate_scale, len(names)), in_lockstep)


def _replicate_scales(scale: str | float | Sequence[float] | None, count: int) -> np.ndarray:
    if isinstance(scale, str):
        named = {"jackknife": (count - 1) / count, "brr": 1 / count, "sdr": 4 / count, "bootstrap": 1 / (count - 1)}
        scale = named[scale]
    return np.full(count, scale, float)
