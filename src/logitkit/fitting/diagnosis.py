"""What the fit found, as a diagnosis and as warnings that say what happened and what to do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from logitkit.data.table import Label
from logitkit.fitting.maximum import Maximum
from logitkit.fitting.problem import Problem
from logitkit.fitting.record import Diagnosis, nominal_columns
from logitkit.formula.terms import CategoricalFactor, Term
from logitkit.inference.rank import TRACE, Aliases
from logitkit.inference.separation import Separation
from logitkit.matrices.source import Block, for_host
from logitkit.runtime.errors import (
    INFINITIES,
    MOST_LISTED,
    AliasWarning,
    ConvergenceWarning,
    SeparationWarning,
    counted,
    listed,
)

EVENTS_PER_TERM = 10  # The usual rule, from Peduzzi and others (1996).


class Alarm(NamedTuple):
    message: str
    category: type[Warning]


def diagnose(problem: Problem, maximum: Maximum, penalised: bool) -> tuple[Diagnosis, list[Alarm]]:
    """Each alarm's message is also among the notes, so that it is printed and saved with the model."""
    aliases, separation = maximum.aliases, maximum.separation
    names = problem.column_names() if len(aliases.columns) or separation or len(maximum.at_bound) else ()
    alarms, notes = [], []
    separated: dict[str, str | dict[Label, str]] = {}
    if len(aliases.columns):
        alarms.append(Alarm(_aliasing(problem, aliases, names), AliasWarning))
    if separation:
        separated = _signs_by_term(problem, separation, names)
        alarms.append(Alarm(_separation(problem, separation, separated), SeparationWarning))
    elif maximum.unchecked_extremes:
        message = (
            f"The classes may be separated: in {counted(maximum.unchecked_extremes, 'row')} the fit all but rules "
            "out a class, and the model is too wide to be sure why. Use a penalty on every term, such as alpha=1."
        )
        alarms.append(Alarm(message, SeparationWarning))
    if not maximum.converged:
        alarms.append(Alarm(_stopped_short(problem, maximum), ConvergenceWarning))
    if maximum.unchecked_extremes is not None:
        notes.append(
            "The model is too wide to be checked for aliased columns, or for every combination of columns that "
            "could separate the classes."
        )
    if not penalised and problem.options.method == "mle" and not problem.class_weighted:
        notes += _few_events(problem, problem.source.shape[1] - len(aliases.columns))
    if at_bound := [names[column] for column in maximum.at_bound]:
        errors = (
            "" if penalised else " There is no standard error at a bound, and the others' take such a value as known."
        )
        notes.append(f"At a bound: {listed(at_bound)}.{errors}")
    aliased = [names[column] for column in aliases.columns]
    notes = [alarm.message for alarm in alarms] + notes
    return Diagnosis(bool(maximum.converged), separated, aliased, notes, float(maximum.gap), at_bound=at_bound), alarms


def _aliasing(problem: Problem, aliases: Aliases, names: Sequence[str]) -> str:
    clauses, centre, within = [], np.append(0, problem.source.centre), problem.family.effects.within
    for column, null in zip(aliases.columns[:MOST_LISTED], aliases.null, strict=False):
        uses = null != 0
        uses[0] = abs(null[0] - null @ centre) > TRACE * (abs(null[0]) + np.abs(null) @ np.abs(centre))
        uses[0], uses[column] = uses[0] and not within, False
        others = [names[j] for j in np.flatnonzero(uses).tolist()]
        if within and not others:
            one, *more = problem.groups
            what = "is a sum of the absorbed effects" if more else f'is constant within each group of "{one.name}"'
        elif not uses[1:].any():
            what = "is constant, like the intercept" if others else "is 0 in every row"
        else:
            what = f"is a {'multiple' if len(others) == 1 else 'combination'} of {listed(others)}"
            what += " within the groups" * within
        clauses.append(f"{names[column]} {what}")
    count = len(aliases.columns)
    if count > MOST_LISTED:
        clauses.append(f"and {count - MOST_LISTED:,} more")
    subject, it = ("A column is", "it") if count == 1 else (f"{count:,} columns are", "them")
    return (
        f"{subject} aliased, so the fit went on without {it}: {'; '.join(clauses)}. Predictions for rows like "
        f"these are unaffected. Leave {it} out, or merge levels that have no rows in common."
    )


def _signs_by_term(problem: Problem, separation: Separation, names: Sequence[str]) -> dict[str, str | dict[Label, str]]:
    response, (signs, of_ancillary, *_) = problem.response, problem.split(separation.signs)
    nominal = np.ones(signs.shape[1], bool)
    if problem.options.nominal:
        nominal = nominal_columns(problem.describe(), problem.options.nominal)
    by_term: dict[str, str | dict[Label, str]] = {
        names[problem.first_term + j]: str(signs[0, j])
        if len(response.logits) == 1 or not nominal[j]
        else {label: str(sign) for label, sign in zip(response.logits, signs[:, j], strict=True) if sign}
        for j in np.flatnonzero((signs != "").any(axis=0)).tolist()
    }
    return by_term | {name: str(sign) for name, sign in zip(response.ancillary, of_ancillary, strict=True) if sign}


def _separation(problem: Problem, separation: Separation, separated: dict[str, str | dict[Label, str]]) -> str:
    if separation.complete:
        opening = f"Complete separation: the terms predict the class of all {separation.n_rows:,} rows perfectly."
    else:
        verb = "predict the class perfectly" if problem.classes.event is not None else "rule out a class with certainty"
        opening = (
            f"Quasi-complete separation: the terms {verb} in {separation.n_separated:,} of {separation.n_rows:,} rows."
        )
    terms = [
        f"{name} ({INFINITIES[signs]})"
        if isinstance(signs, str)
        else f"{name} ({listed([f'{INFINITIES[sign]} for {label}' for label, sign in signs.items()])})"
        for name, signs in separated.items()
    ]
    levels = empty_levels(problem, (problem.split(separation.signs).coef != "").any(axis=0)[1 - problem.first_term :])
    cures = ['use method="firth" in logitkit.fit'] * ("firth" in problem.family.supports)
    cures += ["give every term a penalty, such as alpha=1" if "ridge" in problem.family.supports else "leave out terms"]
    if problem.prior is not None:  # It allows neither of those.
        cures = ["give every term a prior, such as prior=2.5"]
    cures += ["merge rare levels"] * bool(levels)
    sentences = [
        opening,
        *levels[:MOST_LISTED],
        f"The same goes for {len(levels) - MOST_LISTED:,} more." if len(levels) > MOST_LISTED else "",
        f"There is no finite estimate, standard error or p-value for {listed(terms)}.",
        "" if separation.signs_certain else "There are too many to check which could also diverge the other way.",
        "Check that no term gives the outcome away." if separation.complete else "",
        f"For finite estimates, {', or '.join(cures)}.",
    ]
    return " ".join(filter(None, sentences))


def _stopped_short(problem: Problem, maximum: Maximum) -> str:
    opening = f"The fit did not converge in {counted(maximum.iterations, 'iteration')}"
    if maximum.correlation is not None:
        return (
            f"{opening}: the estimating equations do not hold, and may have no root. Use a simpler correlation, or "
            "leave it out."
        )
    if maximum.separation:
        return f"{opening}, because the classes are separated and there is no optimum to reach."
    if maximum.iterations >= problem.stopping.max_iter:
        return f"{opening}, which is the limit. Raise max_iter, or use a stronger penalty."
    return (
        f"{opening}, because rounding hid all further progress. Look for extreme values, weights or offsets and "
        "for columns that nearly repeat others, or use a stronger penalty."
    )


def _few_events(problem: Problem, n_terms: int) -> list[str]:
    subject, fewest = problem.response.effective_sample_size()
    fewest /= problem.mean_weight
    if fewest >= EVENTS_PER_TERM * n_terms:
        return []
    supports = problem.family.supports
    cure = ', or method="firth"' if "firth" in supports else ", or a penalty" if "ridge" in supports else ""
    return [
        f"{subject} has {counted(fewest, 'observation')} for {counted(n_terms, 'term')}. With "
        f"fewer than {EVENTS_PER_TERM} for each term, odds ratios tend to be too extreme. "
        f"Consider fewer terms{cure}."
    ]


# The commonest cause of separation, named: a level or a flag in which some class never occurs.


def empty_levels(problem: Problem, infinite: np.ndarray) -> list[str]:
    """A sentence for each such group of rows behind a design column whose coefficient is `infinite`. One pass."""
    response, centre = problem.response, problem.source.centre

    def on_block(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weighted = block.outcome.weights() > 0
        y = block.outcome.shares if block.outcome.shares.size else block.outcome.y
        members = np.vstack([weighted, (response.outcome_indicators(y) > 0) & weighted]).astype(float)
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
                if counts[0] and (reason := response.separation_reason(counts[1:])):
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
