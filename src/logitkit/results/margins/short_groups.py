"""Means over absorbed groups that have too few rows for their effects to be estimated.

Given the slopes, a group's number of events is all that tells of its effect. So a mean m(α) over a group of T
observations is replaced by the function of that number whose expectation equals m at T + 1 values of the effect α
(Davezies, D'Haultfœuille and Laage 2021). Those nodes are Chebyshev's points on the scale of risk, with both ends. The
function is a sum of m at the nodes, with weights that add up to 1 and may be negative.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from logitkit.fitting.effects.absorbed import remaining_bias
from logitkit.matrices import parts
from logitkit.results.degrees import is_separated
from logitkit.results.margins.populations import CERTAIN, Population, indicator_matrix
from logitkit.results.training_rows import observations
from logitkit.runtime.errors import InputError

SHORT = 5  # With at least this many observations in a group on average, the plain maximum's margins are as good.
LONGEST = 16  # A longer group keeps its fitted effect.
# With pairs, a node in the middle leaves effects up to 13% too small. The mean of two such sets halves that.
PAIR_SHIFTS = (-1.0, 1.0)


class _Entries(NamedTuple):
    """One for each row at each node of its group."""

    row: np.ndarray
    node: np.ndarray  # Its number among the group's.
    effect: np.ndarray
    weight: np.ndarray
    slope: np.ndarray  # Of the weight's logarithm, by this row's logit.


def has_short_groups(rows: Population) -> bool:
    """Whether a fit with absorbed effects has such groups, of whole observations."""
    counts, codes = _counts(rows), rows.absorbed[_largest(rows)].codes
    short = counts.sum() < SHORT * np.count_nonzero(np.bincount(codes, counts))
    return bool(short and (counts == np.rint(counts)).all() and not is_separated(rows.record))


def require_long_groups(rows: Population, what: str) -> None:
    """For an outcome without a number of events. The plain maximum's means are off by about what a step leaves."""
    record, sampling = rows.record, rows.record.options.weight_kind == "sampling"
    sizes = [
        remaining_bias.observations(each.codes, len(each.of_levels), rows.outcome, sampling) for each in rows.absorbed
    ]
    largest = _largest(rows)
    n, n_groups = float(sizes[largest].sum()), np.count_nonzero(sizes[largest])
    shortness, too_short = remaining_bias.shortness(np.concatenate(sizes), n, record.estimate.n_effects), False
    advice = "Or, in place of absorb, add each column's mean within the groups as a term, with cluster."
    if record.estimate.ancillary:
        too_short = bool(n < SHORT * n_groups)
        advice = f"Split the outcome at a threshold: the margins of two classes allow for short groups. {advice}"
    else:
        shortness *= remaining_bias.dispersion(rows.absorbed[largest].codes, rows.outcome)
        advice = f"Use odds_ratios. {advice}"
    if too_short or remaining_bias.after_step(shortness) > remaining_bias.unnoticed(n):
        raise InputError(
            f'{what} needs the effect of each group of "{record.groups[largest].name}". With so few rows in each, '
            f"their errors would bias the means by more than the intervals allow for. {advice}"
        )


class ShortGroups:
    """Those of the absorbed factor with most levels. The effects of any others are taken as known."""

    def __init__(self, rows: Population) -> None:
        self._rows, self._factor = rows, _largest(rows)
        self.codes = rows.absorbed[self._factor].codes
        entries = _Entries(*map(np.concatenate, zip(*self._placed(), strict=True)))
        self._entries = _Entries(*(field[entries.row.argsort(kind="stable")] for field in entries))
        self._starts = np.searchsorted(self._entries.row, np.arange(rows.table.n_rows + 1))
        self.n_entries = len(entries.row)

    def at_nodes(self, rows: Population) -> Population:
        """Some of the rows, each repeated at its group's nodes. Their places are among the entries."""
        counts = np.diff(self._starts)[rows.places]
        repeated = np.repeat(np.arange(len(counts)), counts)
        places = self._starts[rows.places][repeated] + np.arange(len(repeated)) - (counts.cumsum() - counts)[repeated]
        rows, absorbed = rows.take(repeated), [factor.take(repeated) for factor in rows.absorbed]
        absorbed[self._factor] = absorbed[self._factor]._replace(of_rows=self._entries.effect[places])
        outcome = rows.outcome._replace(weight=rows.outcome.weights() * self._entries.weight[places])
        return replace(rows, outcome=outcome, places=places, absorbed=absorbed)

    def total_gradients(self, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From those of means at the nodes: by the coefficients, through the nodes and weights too; and by the rows."""
        rows, entries, size = self._rows, self._entries, self._rows.record.estimate.coef.size
        ends = np.cumsum([size, *(len(factor.of_levels) for factor in rows.absorbed)])
        by_entry, by_effect = gradients[:, ends[-1] :], gradients[:, ends[self._factor] : ends[self._factor + 1]]
        of_node = indicator_matrix(self.codes[entries.row] * (entries.node.max() + 1) + entries.node)
        of_row, of_group = indicator_matrix(entries.row), indicator_matrix(self.codes, by_effect.shape[1])
        by_logit = (by_entry @ of_node @ of_node.T * entries.slope) @ of_row
        # The nodes move against the group's mean logit.
        counts = _counts(rows) * rows.is_fitted
        shares = counts / np.maximum(counts @ of_group, 1)[self.codes]
        by_logit -= (by_effect + by_logit @ of_group)[:, self.codes] * shares
        return gradients[:, :size] + parts.transposed_times(rows.design, by_logit), by_entry @ of_row

    def _placed(self) -> Iterator[_Entries]:
        rows, counts = self._rows, np.rint(_counts(self._rows) * self._rows.is_fitted).astype(np.intp)
        fitted, coef = rows.absorbed[self._factor].of_rows, rows.record.estimate.coef
        sizes = np.bincount(self.codes, counts).astype(np.intp)[self.codes]
        kept = np.flatnonzero((counts == 0) | (sizes > LONGEST))
        yield _Entries(kept, 0 * kept, fitted[kept], np.ones(len(kept)), np.zeros(len(kept)))
        logits = parts.logits(rows.design, coef, np.zeros(1), len(counts))[0] + rows.offset - fitted
        order = self.codes.argsort(kind="stable")
        for size in np.unique(sizes[(counts > 0) & (sizes <= LONGEST)]):
            members = order[(sizes == size)[order] & (counts[order] > 0)]
            observed = np.repeat(members, counts[members]).reshape(-1, size)
            effects, weights = _nodes(logits[observed], np.rint(rows.outcome.y[observed].sum(axis=1)).astype(np.intp))
            group = (counts[members].cumsum() - 1) // size
            for node, (effect, weight) in enumerate(zip(effects.T, weights.T, strict=True)):
                # The outcome stands in for its expectation given the group's events.
                slope = counts[members] * (expit(logits[members] + effect[group]) - rows.outcome.y[members])
                yield _Entries(members, np.full(len(members), node), effect[group], weight[group], slope)


def _nodes(logits: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Effects and their weights, as groups by nodes. `logits` are groups by observations, without those effects."""
    size, effects, weights = logits.shape[1], [], []
    inner = logit(np.sin(np.pi / 2 * np.arange(1, size) / size) ** 2)
    shifts = PAIR_SHIFTS if size == 2 else (0.0,)
    for shift in shifts:
        effects.append(np.concatenate([[-CERTAIN], inner + shift, [CERTAIN]]) - logits.mean(axis=1, keepdims=True))
        chances = np.zeros((len(logits), size + 1, size + 1))  # Of each number of events, at each node.
        chances[:, 0] = 1
        for own in logits.T:
            p = expit(own[:, None] + effects[-1])[:, None]
            chances = chances * (1 - p) + np.roll(chances, 1, axis=1) * p
        observed = np.eye(size + 1)[events, :, None]
        weights.append(np.linalg.solve(chances, observed)[..., 0] / len(shifts))
    return np.hstack(effects), np.hstack(weights)


def _counts(rows: Population) -> np.ndarray:
    return observations(rows.outcome, rows.record.options.weight_kind == "sampling") * np.ones(rows.table.n_rows)


def _largest(rows: Population) -> int:
    return int(np.argmax([len(factor.of_levels) for factor in rows.absorbed]))
