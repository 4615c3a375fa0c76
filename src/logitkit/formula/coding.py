"""Choosing where a category keeps its reference column, so that the design has full rank.

This is patsy's algorithm, with formulaic's order. A term spans one subspace for each subset of its
categories, all reduced. Those that earlier terms span are dropped, and the rest are joined by the rule
X + X:reduced(a) = X:full(a).
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product

from logitkit.errors import InputError
from logitkit.formula.limits import MAX_COLUMNS
from logitkit.formula.terms import CategoricalFactor, Coded, Factor, Term

Subspace = tuple[tuple[int, bool], ...]  # Pairs of a factor's position and whether it is reduced.


def code_terms(factors: Sequence[Factor], products: Iterable[Sequence[int]], intercept: bool) -> tuple[Term, ...]:
    """The terms, each given as positions in `factors`, with their coding and place in the design."""
    spanned: set[frozenset[tuple[int, bool]]] = {frozenset()} if intercept else set()
    terms, start = [], 0
    for positions in products:
        choices = [[(i, True), None] if isinstance(factors[i], CategoricalFactor) else [(i, False)] for i in positions]
        subspaces = (tuple(filter(None, chosen)) for chosen in product(*choices))
        new = [subspace for subspace in subspaces if frozenset(subspace) not in spanned]
        spanned.update(map(frozenset, new))
        blocks = tuple(tuple(Coded(factors[i], reduced) for i, reduced in joined) for joined in _join(new))
        term = Term(tuple(factors[i] for i in positions), blocks, start)
        terms.append(term)
        start = term.columns.stop
        if start > MAX_COLUMNS:
            raise InputError(
                f"With {term.name} the design reaches {start:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Use fewer interactions, or merge rare levels."
            )
    return tuple(terms)


def _join(subspaces: list[Subspace]) -> list[Subspace]:
    joined: list[Subspace] = []
    for subspace in sorted(subspaces, key=len):
        # Each subspace that lacks just one of this one's reduced factors, with that factor.
        partners = {subspace[:k] + subspace[k + 1 :]: i for k, (i, reduced) in enumerate(subspace) if reduced}
        partner = next((earlier for earlier in joined if earlier in partners), None)
        if partner is None:
            joined.append(subspace)
        else:
            joined.remove(partner)
            joined = _join([*joined, tuple((i, reduced and i != partners[partner]) for i, reduced in subspace)])
    return joined
