"""The groups of a table's complete rows, for the families that have them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from logitkit.data.table import Table
from logitkit.fitting.options import FitOptions
from logitkit.formula.builder import learn
from logitkit.formula.design import Design
from logitkit.formula.groups import GroupFactor, Varying
from logitkit.formula.nodes import MAX_RANDOM_COLUMNS
from logitkit.formula.parsing import Formula
from logitkit.matrices.parts import to_array
from logitkit.matrices.source import Block, Membership
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.errors import InputError
from logitkit.runtime.threads import in_order

MOST_WEIGHT = 1e13  # What lies between the groups is then a difference of sums that has about three right digits.


class Groups(NamedTuple):
    factors: tuple[GroupFactor, ...] = ()
    members: tuple[Membership, ...] = ()

    def take(self, rows: np.ndarray) -> Groups:
        """The levels stay, so that a prediction can tell one that was dropped from a new one."""
        return self._replace(members=tuple(each.take(rows) for each in self.members))

    def counts(self, outcome: Outcome) -> dict[str, int]:
        """Of the levels that have weight."""
        return {each.name: int(np.count_nonzero(_totals(each, outcome))) for each in self.members}


def fixed_groups(options: FitOptions, table: Table, outcome: Outcome, n_classes: int) -> tuple[Groups, np.ndarray]:
    """The sets or absorbed factors, and a mask of the rows that are in no group at one end of the outcome."""
    from logitkit.fitting.effects.within.identifying import varying_rows

    names = list(options.absorb or [str(options.group)])
    learnt = list(in_order(lambda name: GroupFactor.learnt([name], table), names, table.n_rows))
    members = tuple(Membership(factor.name, codes, len(factor.keys)) for factor, codes in learnt)
    kept = varying_rows(outcome, members, n_classes - 1)
    if not kept.any() or (n_classes > 2 and any(_never_varies(each, outcome) for each in members)):
        named = " or ".join(f'"{name}"' for name in names)
        alone = next((each.name for each in members if each.n_levels == table.n_rows), None)
        cause = f'each row has a level of "{alone}" to itself' if alone else f"the outcome never varies within {named}"
        wanted = "both outcomes" if n_classes == 2 else "more than one class"
        raise InputError(f"There are no rows to fit: {cause}. Only a group with {wanted} says anything.")
    return Groups(tuple(factor for factor, _ in learnt if options.absorb), members), kept


def random_groups(formula: Formula, options: FitOptions, table: Table, design: Design, outcome: Outcome) -> Groups:
    """The terms of all bars with the same columns form one factor's."""
    by_group, firsts = defaultdict(list), dict[frozenset[str], tuple[str, ...]]()
    for bar in formula.random:
        shared = design.levels.keys() & bar.formula.columns
        reference = {name: level for name, level in (options.reference or {}).items() if name in shared}
        varying = Varying(learn(bar.formula, table, options.weights, reference), bar.independent)
        by_group[firsts.setdefault(frozenset(bar.group), bar.group)].append(varying)
    _check_width([varying for own in by_group.values() for varying in own])
    if (total := outcome.weights().sum()) > MOST_WEIGHT:
        raise InputError(
            f"The weights or trials add up to {total:.3g}, and past {MOST_WEIGHT:g} the variance of random effects is "
            "lost in rounding. Each group's own odds are then known exactly, so give the groups to absorb."
        )
    # A group without weight is as unknown as a new one. Its rows count for nothing, so they join another's.
    factors, members, weighted = [], [], outcome.weights() > 0
    seen, stand_in = table if weighted.all() else table.take(np.flatnonzero(weighted)), weighted.cumsum() - 1
    for columns, random in by_group.items():
        factor, codes = GroupFactor.learnt(columns, seen)
        codes = codes[stand_in]
        factors.append(factor := replace(factor, random=tuple(random)))
        values = np.ascontiguousarray(to_array(factor.encode(table, "reference").parts, table.n_rows).T)
        members.append(Membership(factor.name, codes, len(factor.keys), factor.terms, values, factor.blocks))
        _check_random(members[-1], outcome)
    for first, second in combinations(members, 2):
        _check_distinct(first, second)
    return Groups(tuple(factors), tuple(members))


def count_sets(sets: Membership, block: Block, options: FitOptions, table: Table) -> float:
    """The independent observations of a conditional model. A weight or cluster belongs to a whole set."""
    rows = np.flatnonzero(block.outcome.weight) if block.outcome.weight.size else np.arange(len(sets.codes))
    for name, values in (
        (options.weights, block.outcome.weight),
        ('" or "'.join(options.clusters) or options.strata, block.clusters),
    ):
        if name is not None and values is not None:
            of_set = np.zeros(sets.n_levels)
            of_set[sets.codes[rows]] = values[rows]
            if (differs := of_set[sets.codes[rows]] != values[rows]).any():
                raise InputError(
                    f'"{name}" differs within the set of "{sets.name}" at {table.place(rows[differs.argmax()])}. '
                    "In a conditional model a weight, cluster or stratum belongs to a whole set."
                )
    of_set, repeats = np.zeros(sets.n_levels), options.weights is not None and options.weight_kind == "frequency"
    of_set[sets.codes[rows]] = block.outcome.weight[rows] if repeats else 1
    return float(of_set.sum())


def _never_varies(group: Membership, outcome: Outcome) -> bool:
    """Within any level."""
    y, codes = outcome.y[outcome.weights() > 0], group.codes[outcome.weights() > 0]
    any_of_group = np.empty(group.n_levels)
    any_of_group[codes] = np.floor(y)  # A share of its trials has both outcomes.
    return bool((y == any_of_group[codes]).all())


def _totals(group: Membership, outcome: Outcome) -> np.ndarray:
    return np.bincount(group.codes, outcome.weight if outcome.weight.size else None)


def _check_width(random: list[Varying]) -> None:
    if not all(varying.terms for varying in random):
        raise InputError("A random effect has no columns, because its category has only one level. Leave it out.")
    if (width := sum(len(varying.terms) for varying in random)) > MAX_RANDOM_COLUMNS:
        raise InputError(
            f"The random effects have {width:,} columns in all, and the limit is {MAX_RANDOM_COLUMNS}. "
            "For a category f of many levels, write (1 | group/f) and not (f | group)."
        )


def _check_distinct(first: Membership, second: Membership) -> None:
    if {*first.terms} & {*second.terms} and first.lies_within(second) and second.lies_within(first):
        raise InputError(
            f'"{first.name}" and "{second.name}" divide the rows into the same groups, so their variances cannot be '
            "told apart. Keep the random effect of one."
        )


def _check_random(group: Membership, outcome: Outcome) -> None:
    name, totals = group.name, _totals(group, outcome)
    if twice := [term for at, term in enumerate(group.terms) if term in group.terms[:at]]:
        raise InputError(f'"{name}" has two random effects for {twice[0]}. For a slope alone, write (0 + x | group).')
    if np.count_nonzero(totals) < 2:
        raise InputError(f'"{name}" has only one group, and a variance needs several. Leave out its random effect.')
    if totals.max() <= 1:
        raise InputError(
            f'Each group of "{name}" has a single observation, so its variance cannot be told from chance. '
            "Check that it is the column of groups, and not of rows."
        )
    if _never_varies(group, outcome):
        raise InputError(
            f'The outcome never varies within a group of "{name}", so their variance has no finite estimate. '
            "Keep one row for each group, and leave out its random effect."
        )
