"""What a reader must know about a fit beside its coefficients, in words."""

from __future__ import annotations

import math
from collections.abc import Mapping

from logitkit.fitting.options import Carried
from logitkit.fitting.record import FitRecord
from logitkit.report.formats import count, fixed
from logitkit.results.degrees import has_posterior_intervals, is_posterior
from logitkit.runtime.errors import abridged, listed

Fact = tuple[str, str]  # A name, and what there is to say under it.

_ERRORS = {
    "posterior": "posterior intervals, by Laplace's approximation",
    "model": "model-based standard errors",
    "HC0": "robust (HC0) standard errors",
    "HC1": "robust (HC1) standard errors",
    "HC3": "robust (HC3) standard errors",
    "sampling": "sandwich standard errors for sampling weights",
    "survey": "design-based standard errors",
    "replicates": "standard errors from replicate weights",
}


def title(record: FitRecord) -> str:
    return record.family.title


def setting(record: FitRecord) -> list[Fact]:
    """What was modelled, on which rows, and how."""
    options = record.options
    facts = [
        ("Formula", record.formula and " ".join(record.formula.split())),
        _outcome(record),
        ("Rows", _rows(record)),
        ("Subset", options.subset and f"{' '.join(options.subset.split())}; {record.n_outside:,} rows are outside it"),
        ("Design", _design(record) if options.weight_kind == "sampling" else None),
        (
            "Absorbed" if options.absorb else "Groups",
            ", ".join(f"{name} ({n:,})" for name, n in record.n_groups.items()),
        ),
        ("Weights", options.weights and f"{options.weights} ({options.weight_kind} weights)"),
        ("Offset", options.offset),
        ("Method", _method(record)),
    ]
    return [(name, text) for name, text in facts if text]


def sample(record: FitRecord) -> str:
    """The rows and how they were drawn, for the notes under a table."""
    return " ".join(f"{name}: {text}." for name, text in setting(record) if name in ("Rows", "Subset", "Design"))


def event(record: FitRecord, target: str) -> str:
    """What a probability is of. `target` is the reader's name for that column."""
    return (
        f"{target} = {label}" if (label := record.classes.event) is not None and record.options.has_labels else target
    )


def fit_statistics(record: FitRecord) -> str:
    if "deviance" not in record.family.supports:
        return ""
    estimate = record.estimate
    statistics = {
        f"{_quasi(record)}log-likelihood": estimate.log_likelihood,
        "deviance": estimate.deviance,
        "null deviance": estimate.null_deviance,
        "AIC": estimate.aic,
        "BIC": estimate.bic,
    }
    return ", ".join(f"{name} {fixed(value)}" for name, value in statistics.items() if not math.isnan(value))


def _quasi(record: FitRecord) -> str:
    return "" if "likelihood" in record.family.supports else "quasi-"


def is_sound(record: FitRecord) -> bool:
    diagnosis = record.estimate.diagnosis
    return diagnosis.converged and not diagnosis.separated and not diagnosis.aliased


def verdict(record: FitRecord) -> str:
    diagnosis = record.estimate.diagnosis
    if is_sound(record):
        read = f" Read the caution{'s' * (len(diagnosis.cautions) > 1)} below." if diagnosis.cautions else ""
        return f"The fit converged, and no term is separated or aliased.{read}"
    sentences = [] if diagnosis.converged else ["The fit did not converge, so its numbers cannot be trusted."]
    if diagnosis.separated:
        sentences.append(f"The classes are separated: no finite estimate for {abridged(list(diagnosis.separated))}.")
    if diagnosis.aliased:
        sentences.append(f"Left out as aliased: {abridged(diagnosis.aliased)}.")
    return " ".join(sentences)


def notes(record: FitRecord) -> list[str]:
    """The cautions come first."""
    diagnosis = record.estimate.diagnosis
    others = [note for note in (*diagnosis.notes, record.estimate.why_no_inference) if note not in diagnosis.cautions]
    return [*(f"Caution: {caution}" for caution in diagnosis.cautions), *dict.fromkeys(filter(None, others))]


def _outcome(record: FitRecord) -> Fact:
    classes, trials = record.classes, record.options.trials
    weighted = " weighted" * (record.options.weight_kind == "sampling")
    totals = [f"{count(total)}{weighted}" for total in (*classes.totals, sum(classes.totals))]
    described = [f"{label} ({total})" for label, total in zip(classes.labels, totals, strict=False)]
    if trials:
        return ("Event", f"{record.target} ({totals[1]}) out of {trials} ({totals[-1]})")
    return record.response.outcome(record.target, described)


def _rows(record: FitRecord) -> str:
    if not record.n_dropped:
        return f"{record.n_used:,} used, none dropped"
    most_first = sorted(record.missing.items(), key=lambda item: -item[1])
    by_column = abridged([f"{name} {missing:,}" for name, missing in most_first])
    dropped = f"{record.n_used:,} used, {record.n_dropped:,} dropped"
    incomplete, unvarying = f"for missing values ({by_column})", "in groups with only one outcome"
    unvarying += " or no weight" * bool(record.options.weights)
    if by_column and record.n_unvarying:
        return (
            f"{dropped}: {record.n_dropped - record.n_unvarying:,} {incomplete}, and {record.n_unvarying:,} {unvarying}"
        )
    return f"{dropped} {incomplete}" if by_column else f"{dropped} {unvarying}" if record.n_unvarying else dropped


def _design(record: FitRecord) -> str:
    options, estimate = record.options, record.estimate
    df = estimate.pooling.complete_df if estimate.pooling else estimate.df
    parts = [options.strata and f"strata {options.strata}", *(f"units {name}" for name in options.clusters)]
    parts += [options.fpc and f"finite population {options.fpc}", options.lonely and "single units centred"]
    parts += [f"{len(options.replicates):,} replicate weights" if options.replicates else None]
    return ", ".join(filter(None, [*parts, f"{df:,.0f} degrees of freedom" if df < math.inf else ""]))


def _integration(record: FitRecord) -> str:
    """Where the points are unknown, as in a pooled model, the option says what it can."""
    points = [count for own in record.estimate.effects for count in own.points] or [record.options.quadrature or 0]
    if set(points) == {1}:
        return "Laplace's approximation"
    return f"adaptive quadrature with {listed(list(map(str, points)))} points" if all(points) else "adaptive quadrature"


def _posterior(record: FitRecord) -> str:
    prior, parts = record.options.prior, []
    if isinstance(prior, Carried):
        parts.append(f"an earlier model of {prior.n_rows:,} rows as its prior")
    elif isinstance(prior, Mapping):
        normals = [f"{name} (mean {mean:g}, sd {sd:g})" for name, (mean, sd) in prior.items()]
        parts.append(f"normal priors on {abridged(normals)}")
    elif prior is not None:
        parts.append(
            f"a normal prior of sd {prior:g} on each {'standardised ' * (record.options.standardize is not False)}slope"
        )
    if any(term.has_smooth for term in record.design.terms):
        parts.append("smoothness chosen by marginal likelihood")
    method = "Posterior mode" if has_posterior_intervals(record) else f"Penalised {_quasi(record)}likelihood"
    return f"{method}, with {' and '.join(parts)}"


def _method(record: FitRecord) -> str:
    options, estimate = record.options, record.estimate
    method = f"Maximum {_quasi(record)}likelihood" if options.group is None else "Exact conditional likelihood"
    if options.correlation:
        structure = "AR(1)" if options.correlation == "ar1" else options.correlation
        method = f"Estimating equations with an {structure} correlation" + f" over {options.time}" * bool(options.time)
    if is_posterior(record):
        method = _posterior(record)
    if options.absorb and options.bias_correction:
        method += ", corrected for bias"
    if "random" in record.family.supports:
        method += f", by {_integration(record)}"
    if options.method == "firth":
        method = "Firth's penalised likelihood"
        method += "" if estimate.pooling else ", with p-values and intervals from its profile"
    elif estimate.alpha:
        kind = {0.0: "Ridge", 1.0: "Lasso"}.get(options.l1_ratio, f"Elastic net (l1_ratio {options.l1_ratio:g})")
        method = f"{kind}, alpha {estimate.alpha:.4g}"
        method += " by cross-validation" if options.alpha == "cv" else ""
        method += {True: ", on standardised columns", None: ", on standardised numbers", False: ""}[options.standardize]
    if estimate.pooling:
        return f"{method}; {estimate.pooling.count:,} imputations pooled by Rubin's rules"
    if estimate.covariance_kind in ("cluster", "CR2"):
        correction = "CR2" if estimate.covariance_kind == "CR2" else "CR1"
        if estimate.small_sample is not None:
            correction += ", with Satterthwaite's degrees of freedom"
        elif estimate.df < math.inf:
            correction += f", with {estimate.df:,g} degrees of freedom"
        return f"{method}; standard errors clustered by {' and '.join(options.clusters)} ({correction})"
    return f"{method}; {_ERRORS[estimate.covariance_kind]}" if estimate.covariance_kind else method
