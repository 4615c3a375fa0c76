"""The commonest cause of separation, named: a level or a flag in which some class never occurs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from logitkit.fitting.problem import Problem
from logitkit.formula.terms import CategoricalFactor, Term
from logitkit.sources.source import Block, for_host
from logitkit.wording import counted


def empty_levels(problem: Problem, infinite: np.ndarray) -> list[str]:
    """A sentence for each such group of rows behind a design column whose coefficient is `infinite`. One pass."""
    family, centre = problem.family, problem.source.centre

    def on_block(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weighted = block.outcome.weights() > 0
        members = np.vstack([weighted, (family.outcome_indicators(block.outcome.y) > 0) & weighted]).astype(float)
        return members.sum(axis=1), block.X.transposed_times(members), block.X.transposed_times(members, True)

    totals, sums, squares = for_host(problem.source).sum(on_block)
    squares = squares + centre * (2 * sums + centre * totals[:, None])
    sums = sums + centre * totals[:, None]
    # Σx = Σx², as a whole number, in every class: the column holds only 0 and 1.
    is_flag = ((sums == squares) & (sums == np.rint(sums))).all(axis=0) & np.isin(centre, (0, 1))
    sentences = []
    for term in problem.describe().terms:
        if infinite[term.columns].any() and is_flag[term.columns].all():
            for group, counts in _groups(term, sums[:, term.columns], totals):
                if counts[0] and (reason := family.separation_reason(counts[1:])):
                    sentences.append(f"{group} has {counted(counts[0], 'row')} and {reason}.")
    return sentences


def _groups(term: Term, sums: np.ndarray, totals: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The rows that set each of the term's columns and, for a main effect, those that set none."""
    factor = term.factors[0]
    categorical = all(isinstance(each, CategoricalFactor) for each in term.factors)
    for name, levels, counts in zip(term.names, term.levels, sums.T, strict=True):
        cell = " with ".join(f'"{level}" of {column}' for column, level in levels.items())
        yield f"Level {cell}" if categorical else f"The group with {name} = 1", counts
    if len(term.factors) == 1 and isinstance(factor, CategoricalFactor):
        yield f'The reference level "{factor.reference}" of {factor.name}', totals - sums.sum(axis=1)
    elif len(term.factors) == len(term.names) == 1:
        yield f"The group with {term.name} = 0", totals - sums[:, 0]
