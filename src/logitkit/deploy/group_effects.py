"""What its groups do to a row's logit: their effects, a matched set's other rows, and the average for a new group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from logitkit.data.table import Column, Table
from logitkit.fitting.family import require
from logitkit.fitting.fitter import GroupEffects
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.formula.groups import MISSING, NEW, GroupFactor
from logitkit.formula.terms import as_categories
from logitkit.matrices.parts import to_array
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import InputError

NewGroupEffects = Literal["average", "typical"]  # A new group's risk is averaged over its effects, or has effects of 0.
STEP, NODES_ON_EACH_SIDE = 0.18, 30
_GRID = STEP * np.arange(-NODES_ON_EACH_SIDE, NODES_ON_EACH_SIDE + 1)
NODES, WEIGHTS = np.sinh(_GRID), STEP * np.cosh(_GRID) / np.sqrt(2 * np.pi)
LEAST_SCALE = 7 / float(NODES[-1])  # The nodes always reach 7 standard deviations from the peak.
NEGLIGIBLE = 100.0  # Exponents are cut off here, because some databases stop at an underflow or an overflow.


class GroupTerm(NamedTuple):
    """What one factor adds to each row's logit."""

    effect: np.ndarray  # NaN where an input is missing, or a level has no effect.
    variance: np.ndarray  # Of random effects where the group is new, and elsewhere 0.


def group_terms(record: FitRecord, table: Table, unseen: Unseen) -> Iterator[GroupTerm]:
    for group, effects in zip(record.groups, record.estimate.effects, strict=True):
        codes, (parts, valid) = group.codes(table), group.encode(table, unseen)
        is_new, Z = codes == NEW, to_array(parts, table.n_rows)
        if not group.random and unseen == "error" and is_new.any():
            _refuse_new(group, table, int(is_new.argmax()))
        rest = np.full((2, len(group.terms)), np.nan)
        rest[NEW] = effect_if_new(group, effects, unseen)
        own, variance = np.einsum("it,it->i", np.vstack([effects.values, rest])[codes], Z), np.zeros(table.n_rows)
        if group.random and (rows := np.flatnonzero(is_new & valid)).size:
            variance[rows] = np.square(Z[rows] @ effects.root).sum(axis=1)
        yield GroupTerm(np.where(valid, own, np.nan), variance)


def effect_if_new(group: GroupFactor, effects: GroupEffects, unseen: Unseen) -> float:
    """Random effects have a mean of 0. The reference for an absorbed level is the mean of the others."""
    if group.random:
        return 0.0
    return float(np.nanmean(effects.values)) if unseen in ("reference", "ignore") else np.nan


def with_effects(record: FitRecord, effects: NewGroupEffects) -> FitRecord:
    """The record to score with. With no variance to average over, a new group is scored as a typical one."""
    if effects not in ("average", "typical"):
        raise InputError(f'effects must be "average" or "typical", not {effects!r}.')
    if effects == "average" or not record.groups:
        return record
    without_variance = tuple(own._replace(root=np.zeros_like(own.root)) for own in record.estimate.effects)
    return replace(record, estimate=replace(record.estimate, effects=without_variance))


def within_sets(logits: np.ndarray, sets: Column) -> np.ndarray:
    """The log odds that each row is the event, among the rows of its set that have a logit, if one of them is."""
    column, found = as_categories(sets), np.full(len(logits), np.nan)
    rows = np.flatnonzero(~np.isnan(logits) & ~column.missing())
    z, codes, size = logits[rows].clip(-1e300, 1e300), column.codes[rows], len(column.levels)
    largest, top = np.full(size, -np.inf), np.full(size, -1)
    np.maximum.at(largest, codes, z)
    z -= largest[codes]
    top[codes[z == 0]] = np.flatnonzero(z == 0)
    # The top row's odds of 1 are kept out of the sums, where they would swallow the others'.
    is_top = top[codes] == np.arange(len(z))
    odds = np.where(is_top, 0, np.exp(z))
    with np.errstate(divide="ignore"):
        found[rows] = z - np.log(np.bincount(codes, odds, size)[codes] - odds + ~is_top)
    return found


def new_groups(record: FitRecord, table: Table) -> dict[str, np.ndarray]:
    """For each factor with random effects, a mask of the rows whose group the fit never saw."""
    return {group.name: group.codes(table) == NEW for group in record.groups if group.random}


def group_cautions(record: FitRecord, table: Table) -> Counter[str]:
    """The rows that each clause holds for."""
    said = Counter[str]()
    for group, effects in zip(record.groups, record.estimate.effects, strict=True):
        codes = group.codes(table)
        if group.random:
            basis = (
                "averaged over its possible effects" if effects.root.any() else "for a typical one, with effects of 0"
            )
            clause = f'the group of "{group.name}" is new, so the prediction is {basis}'
            said[clause] = int(np.count_nonzero(codes == NEW))
        else:
            clause = (
                f'there is no prediction, because that level of "{group.name}" had only one outcome and was dropped'
            )
            said[clause] = int(np.isnan(effects.values[codes[codes > MISSING], 0]).sum())
    if (name := record.options.group) is not None:
        n_events = record.classes.totals[1 - record.classes.baseline]
        if record.options.weights is None and n_events > sum(record.n_groups.values()):
            said["the probability supposes one event in the set, though the fitted sets had more"] = table.n_rows
        sets = as_categories(table.columns[name]).codes
        gaps = np.any([c.missing() for own, c in table.columns.items() if own not in record.design.optional], axis=0)
        clause = "another row of the set misses a value, so the probability is among the complete rows"
        said[clause] = int(np.count_nonzero(np.isin(sets, sets[gaps]) & ~gaps))
        clause = f'the probability is 1, because the set has no other row. Score all rows of each "{name}" together'
        said[clause] = int(np.count_nonzero(np.bincount(sets[~gaps]) == 1))
    return +said


def for_typical_group(record: FitRecord) -> FitRecord:
    """The plain model that holds in a group whose effects are the mean ones."""
    require(record.family, "curves")
    if not record.groups:
        return record
    design, estimate = record.design, replace(record.estimate, effects=())
    if record.options.absorb:
        pairs = zip(record.groups, record.estimate.effects, strict=True)
        mean, estimate = sum(effect_if_new(*pair, "reference") for pair in pairs), replace(estimate, covariance=None)
        if estimate.ancillary:
            estimate = replace(estimate, ancillary=tuple(threshold - mean for threshold in estimate.ancillary))
        else:
            design = replace(design, intercept=True)
            estimate = replace(estimate, coef=np.insert(estimate.coef, 0, mean, axis=1))
    options = replace(record.options, absorb=None)
    return replace(record, design=design, options=options, estimate=estimate, groups=())


def _refuse_new(group: GroupFactor, table: Table, row: int) -> None:
    column = as_categories(table.columns[group.name])
    raise InputError(
        f'Column "{group.name}" has the level "{column.levels[column.codes[row]]}" at {table.place(row)}, which has no '
        'absorbed effect. To score such rows, set unseen to "reference", for the mean effect, or "nan".'
    )


# A new group's risk is the mean of σ(η + s·Z) over a standard normal Z, where s is the sd that its effects add. The
# integrand is a bell of width 1, cut by a step of width 1/s. Gauss-Hermite points miss that step once s is large. So
# the integral is taken by the trapezoid rule after the substitution z = peak + scale·sinh(x), which crowds the nodes
# at the step and still spans the bell (Trefethen and Weideman 2014). The same 61 nodes serve every row. The error of
# the risk is below 1e-11 up to an sd of 50, and about 2e-6 at 1,000.


def averaged_at(cuts: np.ndarray, logits: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Cuts by rows: the logits that give the mean risk of lying above each cut."""
    found, rows = np.tile(logits, (len(cuts), 1)), np.flatnonzero(variances > 0)
    for tile in tiles(len(rows), len(NODES)):
        own = rows[tile]
        found[:, own] = [logit_at_cut(logits[own, None], variances[own, None], cut)[:, 0] for cut in cuts]
    return found


def logit_at_cut(logit: Any, variance: Any, cut: float) -> Any:
    """For two columns, with variances above 0. SQL and ONNX are written by tracing this function."""
    return _logit_of_mean_risk(logit - cut, variance) + cut if cut else _logit_of_mean_risk(logit, variance)


def _logit_of_mean_risk(logit: Any, variance: Any) -> Any:
    """It integrates the rarer outcome's risk, with its size at the peak factored out, so small risks keep digits."""
    sd, size = np.sqrt(variance), np.abs(logit)
    rise = np.minimum(size, variance)  # Of the rarer outcome's logit, from Z = 0 to the peak.
    peak, logit_at_peak = rise / sd, rise - size
    scale = LEAST_SCALE + 1 / (1 + 2 * sd)
    distance = scale * NODES
    fall = distance * (peak + distance / 2)  # Of the normal's log density.
    terms = WEIGHTS / (_exp(fall - sd * distance) + _exp(fall + logit_at_peak))
    log_risk = logit_at_peak - peak * peak / 2 + np.log(scale * terms.sum(axis=1, keepdims=True))
    return np.sign(logit) * np.abs(np.log(1 - _exp(log_risk)) - log_risk)


def _exp(exponent: Any) -> Any:
    return np.exp(np.minimum(np.maximum(exponent, -NEGLIGIBLE), NEGLIGIBLE))
