"""One result from fits to imputed tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import nan

import numpy as np

from logitkit.fitting.fitter import GroupEffects, WorkingCorrelation
from logitkit.fitting.record import NO_STATISTICS, Diagnosis, FitRecord, Pooling, with_notes
from logitkit.formula.terms import Factor
from logitkit.inference.estimates import triangular
from logitkit.results.coefficients import coefficient_df
from logitkit.runtime.errors import Caution, DataWarning, InputError, listed, warn


def pooled_record(records: Sequence[FitRecord]) -> FitRecord:
    """All else, such as the counts of rows and the columns' ranges, is the first fit's."""
    if len(records) < 2:
        raise InputError(f"pool needs the fits to two or more imputed tables, and has {len(records)}.")
    first, m = records[0], len(records)
    for number, record in enumerate(records, 1):
        _require_sound(record, number)
        _require_alike(first, record, number)
    estimates = [record.estimate for record in records]
    within = np.mean(np.array([each.covariance for each in estimates]), axis=0)
    flat = np.array([np.append(each.coef, each.ancillary) for each in estimates])
    coef, ancillary = np.split(flat.mean(axis=0), [first.estimate.coef.size])
    between = np.cov(flat[:, : len(within)].T)
    between = np.where(np.isnan(within), nan, np.reshape(between + between.T, within.shape) / 2)
    total = within + (1 + 1 / m) * between
    estimate = replace(
        first.estimate,
        coef=coef.reshape(first.estimate.coef.shape),
        ancillary=tuple(ancillary.tolist()),
        effects=tuple(map(_mean_effects, zip(*(each.effects for each in estimates), strict=True))),
        covariance=total,
        covariance_kind="pooled",
        means=_mean_if_known([each.means for each in estimates]),
        shrinkage=_mean_if_known([each.shrinkage for each in estimates]),
        correlation=_mean_correlation([each.correlation for each in estimates if each.correlation]),
        pooling=Pooling(m, min(map(_complete_df, records)), between),
        diagnosis=with_notes(_joined([each.diagnosis for each in estimates]), _unequal_rows(records)),
        **NO_STATISTICS,
        **dict.fromkeys(["covariance_root", "firth_p_value", "firth_limits", "theta"]),  # type: ignore[arg-type]
    )
    df = coefficient_df(replace(first, estimate=estimate))
    return replace(first, estimate=replace(estimate, df=float(np.nanmin(df, initial=np.inf))))


def _require_sound(record: FitRecord, number: int) -> None:
    estimate = record.estimate
    if estimate.pooling:
        raise InputError(f"Fit {number} is already pooled. Give pool the fits to the imputed tables themselves.")
    if estimate.covariance is None:
        raise InputError(f"Fit {number} cannot be pooled. {estimate.why_no_inference}")
    if estimate.diagnosis.at_bound:
        raise InputError(f"Fit {number} cannot be pooled, because {estimate.diagnosis.at_bound[0]} is at its bound.")
    if estimate.diagnosis.separated:
        raise InputError(
            f"Fit {number} cannot be pooled, because it has no finite estimate for "
            f'{listed(list(estimate.diagnosis.separated))}. Merge rare levels, or use method="firth" for every table.'
        )


def _require_alike(first: FitRecord, other: FitRecord, number: int) -> None:
    if first.terms != other.terms:
        apart = [term for term in (*first.terms, *other.terms) if (term in first.terms) != (term in other.terms)]
        said = f"only one has {listed(apart)}" if apart else "their order differs"
        raise InputError(f"Fits 1 and {number} have different terms: {said}. Fit one formula, with the same levels.")
    if changed := [a for a, b in zip(_factors(first), _factors(other), strict=False) if a != b]:
        raise InputError(
            f"The terms {listed([factor.name for factor in changed])} mean different things in fits 1 and {number}, "
            "because each table gave them its own knots, centre or reference. Write those into the formula, as with "
            "knots= and lower_bound=." + " Those need ns() in place of s()." * any(f.is_smooth for f in changed)
        )
    same = {
        "targets or events": (first.target, first.response.logits, first.classes.labels)
        == (other.target, other.response.logits, other.classes.labels),
        "options": first.options == other.options,
        "aliased terms": first.estimate.diagnosis.aliased == other.estimate.diagnosis.aliased,
        "groups": [(g.name, g.terms, g.levels) for g in first.groups]
        == [(g.name, g.terms, g.levels) for g in other.groups],
        "times": len({each.estimate.correlation and each.estimate.correlation.times for each in (first, other)}) == 1,
        "random effects": _random_parts(first) == _random_parts(other),
    }
    for what, alike in same.items():
        if not alike:
            raise InputError(f"Fits 1 and {number} have different {what}. Fit every imputed table in the same way.")


def _random_parts(record: FitRecord) -> list[list[tuple[tuple[str, ...], bool]]]:
    """By factor and bar: the terms, and whether they may be correlated."""
    return [
        [(bar.terms, len(bar.terms) > 1 and not bar.independent) for bar in group.random] for group in record.groups
    ]


def _factors(record: FitRecord) -> list[Factor]:
    return [factor for design in record.designs for factor in design.factors]


def _unequal_rows(records: Sequence[FitRecord]) -> Iterator[str]:
    """It is no error, since rows may be chosen by an imputed value."""
    fewest, *_, most = sorted(record.n_used for record in records)
    if fewest < most:
        said = (
            f"The pooled fits used from {fewest:,} to {most:,} rows, and the counts shown are the first's. "
            "Check that each table was imputed in full."
        )
        warn(said, DataWarning)
        yield Caution(said)


def _complete_df(record: FitRecord) -> float:
    """The fit's own if it uses t, or else the observations less the parameters, as in R's mice."""
    if record.estimate.df < np.inf:
        return record.estimate.df
    repeats = record.options.weights and record.options.weight_kind == "frequency" and not record.options.trials
    return float(max((sum(record.classes.totals) if repeats else record.n_used) - record.estimate.n_parameters, 1))


def _mean_if_known(each: Sequence[np.ndarray | None]) -> np.ndarray | None:
    known = [own for own in each if own is not None]
    return np.mean(known, axis=0) if len(known) == len(each) else None


def _mean_correlation(each: Sequence[WorkingCorrelation]) -> WorkingCorrelation | None:
    return each[0]._replace(values=np.mean([own.values for own in each], axis=0)) if each else None


def _mean_effects(each: Sequence[GroupEffects]) -> GroupEffects:
    """Variances are averaged, and the modes' spreads leave out the imputations' part."""
    values, roots, spreads, points = map(np.array, zip(*each, strict=True))
    root = triangular(np.hstack(list(roots))) / np.sqrt(len(each))
    finest = (int(points.max(initial=1)),) * points.shape[1]
    return GroupEffects(values.mean(axis=0), root, np.sqrt(np.mean(spreads**2, axis=0)), finest)


def _joined(each: Sequence[Diagnosis]) -> Diagnosis:
    """The first fit's notes, and every fit's cautions."""
    cautions = tuple(dict.fromkeys(caution for diagnosis in each for caution in diagnosis.cautions))
    return replace(each[0], notes=list(dict.fromkeys([*each[0].notes, *cautions])), cautions=cautions, gap=nan)
