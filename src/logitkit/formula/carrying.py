"""What a design keeps of an earlier one, so that each coefficient means what it did. New levels may join."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from logitkit.formula.design import CategoryVariable, Design, NumberVariable, Variable
from logitkit.formula.nodes import Input
from logitkit.formula.recipes import AsCategory, Learnt, Recipe
from logitkit.formula.scan import InputSummary
from logitkit.formula.summaries import LevelCounts
from logitkit.formula.terms import Factor, NumericFactor


def as_learnt(recipes: Sequence[Recipe], earlier: Design | None) -> list[Recipe]:
    """With the earlier means, knots and reference levels in place of those that the rows would give."""
    known = {factor.name: factor for factor in earlier.factors} if earlier else {}
    return [_as_learnt(recipe, known[recipe.name]) if recipe.name in known else recipe for recipe in recipes]


def _as_learnt(recipe: Recipe, factor: Factor) -> Recipe:
    if isinstance(factor, NumericFactor):
        return Recipe(recipe.name, factor.nodes, Learnt(factor))
    asked = recipe.expansion if isinstance(recipe.expansion, AsCategory) else AsCategory()
    computed = () if isinstance(factor.source, Input) else tuple(map(factor.value, factor.levels))
    return Recipe(recipe.name, factor.nodes, replace(asked, reference=factor.reference, earlier=computed))


def joined_counts(counts: LevelCounts, earlier: Design | None) -> LevelCounts:
    """Of a column's levels, in the earlier rows and these together."""
    if earlier is None or not isinstance(known := earlier.variables.get(counts.name), CategoryVariable):
        return counts
    sizes = dict(zip(known.levels, known.counts or [0] * len(known.levels), strict=True))
    return LevelCounts(counts.name, sizes, (known.levels,)) + counts


def joined_twins(found: InputSummary, names: Sequence[str], earlier: Design | None) -> dict[str, str]:
    """As `InputSummary.twins`, for the earlier rows and these together."""
    if earlier is None:
        return found.twins(names)
    before = {name: own.missing_with or name for name, own in earlier.variables.items() if own.missing}
    gaps = {name: hash((before.get(name), found.gaps.get(name))) for name in before.keys() | found.gaps.keys()}
    return replace(found, gaps=gaps).twins(names)


def joined_variables(variables: Mapping[str, Variable], earlier: Design | None) -> dict[str, Variable]:
    """With the earlier rows' gaps and ranges. A mean stays that of the new rows."""
    joined, before = dict(variables), earlier.variables if earlier else {}
    for name in before.keys() & variables.keys():
        own, known = variables[name], before[name]
        if isinstance(own, NumberVariable) and isinstance(known, NumberVariable):
            ends = [end for end in (own.min, own.max, known.min, known.max) if end is not None]
            own = replace(own, min=min(ends), max=max(ends))
        joined[name] = replace(own, missing=own.missing + known.missing)
    return joined
