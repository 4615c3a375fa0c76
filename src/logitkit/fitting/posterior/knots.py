"""Notes on smooths whose knots are too few, or no longer where the rows are."""

from __future__ import annotations

from collections.abc import Iterator

from logitkit.fitting.record import Estimate
from logitkit.formula.design import Design
from logitkit.formula.nodes import Piecewise
from logitkit.formula.parsing import Formula
from logitkit.formula.recipes import Smoothed
from logitkit.formula.smooths import curves_of
from logitkit.runtime.errors import Caution

NEARLY_ALL = 0.95  # Of a curve's columns. With more effective degrees of freedom, its knots set its shape.


def curve_notes(formula: Formula, design: Design, estimate: Estimate) -> Iterator[str]:
    """An update keeps the earlier model's knots."""
    return _too_few(formula, design, estimate) if formula.earlier is None else _left_behind(design, estimate)


def _too_few(formula: Formula, design: Design, estimate: Estimate) -> Iterator[str]:
    """A curve with fewer knots than it asked for has one at each value already."""
    asked = {r.name: r.expansion.n_knots for r in formula.factors if isinstance(r.expansion, Smoothed)}
    for name, term, columns in curves_of(design.terms):
        k = max(asked.get(factor.name, 0) for factor in term.factors)
        assert estimate.shrinkage is not None
        edf = len(columns) - estimate.shrinkage[0, design.intercept + columns].sum()
        if len(columns) + 1 >= k > 0 and edf > NEARLY_ALL * len(columns):
            yield (
                f"{name} uses {edf:.1f} of its {len(columns)} degrees of freedom, so it may need more knots. "
                "Try a larger k."
            )


def _left_behind(design: Design, estimate: Estimate) -> Iterator[str]:
    """As a smooth of time is. Its straight column rises with x, so that column's mean shows where the rows lie."""
    assert estimate.means is not None
    for name, term, columns in curves_of(design.terms):
        if len(term.factors) == 1 and len(columns) > 1 and isinstance(line := term.factors[0].nodes[0], Piecewise):
            at_first_knot, at_last_knot = line.coefficients[0][0], line.coefficients[-1][0]
            if not at_first_knot <= estimate.means[columns[0]] <= at_last_knot:
                yield Caution(
                    f"On average these rows lie beyond the knots of {name}, which the first model placed from "
                    f"{line.breaks[0]:g} to {line.breaks[-1]:g}. The curve cannot bend there. Fit all the rows at once."
                )
