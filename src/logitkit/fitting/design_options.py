"""Checks of the options that say how the rows were sampled, and which errors follow."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any, get_args

from logitkit.fitting.options import FitOptions, ReplicateMethod
from logitkit.runtime.errors import InputError, suggestion
from logitkit.runtime.wording import counted, listed

METHODS = get_args(ReplicateMethod)


def checked_scale(value: Any) -> str | float | tuple[float, ...]:
    """`replicate_scale` in plain Python types."""
    if isinstance(value, str) and value in METHODS:
        return value
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    numbers = list(value) if several else [value]
    sound = all(
        isinstance(each, Real) and not isinstance(each, bool) and 0 <= float(each) < math.inf for each in numbers
    )
    if not sound or not any(numbers):
        methods = ", ".join(f'"{method}"' for method in METHODS)
        raise InputError(
            f"replicate_scale must be {methods}, a number above 0, or a number for each replicate, not {value!r}."
            + suggestion(str(value), METHODS)
        )
    return tuple(map(float, numbers)) if several else float(value)


def with_replicates_named(options: FitOptions, names: Sequence[str]) -> FitOptions:
    """A pattern stands for the columns that match it, in their order, but for those that other options name."""
    if options.replicates is None:
        return options
    taken, found = set(replace(options, replicates=None).columns), list[str]()
    for given in options.replicates:
        is_pattern = given not in names and any(sign in given for sign in "*?[")
        matches = [name for name in names if fnmatchcase(name, given) and name not in taken] if is_pattern else [given]
        if not matches:
            raise InputError(f'replicates names "{given}", but no column matches that.{suggestion(given, names)}')
        stems = {re.sub(r"\d+", "#", name): name for name in reversed(matches)}
        if len(stems) > 1 and any("#" in stem for stem in stems):
            raise InputError(
                f'The replicates "{given}" match columns with unlike names: {listed(sorted(stems.values()))}. '
                "Give a narrower pattern, or list the columns."
            )
        found += matches
    replicates, scale = tuple(dict.fromkeys(found)), options.replicate_scale
    if len(replicates) < 2:
        raise InputError(f'replicates needs two or more columns, and has only "{replicates[0]}". Give such as "rep*".')
    if isinstance(scale, tuple) and len(scale) != len(replicates):
        raise InputError(
            f"replicate_scale has {counted(len(scale), 'number')}, for {len(replicates):,} replicates: "
            f"{listed(replicates)}. Give one for each."
        )
    return replace(options, replicates=replicates)


def design_clashes(options: FitOptions) -> dict[str, bool]:
    """Each refusal, and whether these options call for it."""
    sampling, cov, n_clusters = options.weight_kind == "sampling", options.cov, len(options.clusters)
    for_clusters, replicated = cov in ("CR1", "CR2"), options.replicates is not None
    of_surveys = [name for name in ("strata", "fpc", "replicates") if getattr(options, name) is not None]
    return {
        'weight_kind="sampling" needs weights. Name their column.': sampling and options.weights is None,
        **{
            f'{name} describes a survey, so it needs weights with weight_kind="sampling".': not sampling
            for name in of_surveys
        },
        'Sampling weights need sandwich errors, so cov="model" would be wrong. Leave out cov.': (
            sampling and cov == "model"
        ),
        f'A survey design sets its own kind of errors, so cov="{cov}" cannot apply. Leave out cov.': (
            options.is_survey and cov is not None
        ),
        f'cluster sets its own kind of errors, so cov="{cov}" cannot apply. Leave out cov, or use "CR1" or "CR2".': (
            n_clusters > 0 and cov is not None and not for_clusters
        ),
        f'cov="{cov}" needs cluster. Name the column of cluster ids.': for_clusters and not n_clusters,
        f"cluster takes one or two columns, and has {n_clusters}. Of nested ones, give only the largest units.": (
            n_clusters > 2
        ),
        "A survey's cluster is one column, of its primary units. The later stages need no column.": (
            n_clusters > 1 and sampling
        ),
        'Two-way clusters have CR1 errors, so cov="CR2" cannot apply. Leave out cov.': n_clusters > 1 and cov == "CR2",
        'alpha="cv" holds out whole clusters, so it needs one column as cluster.': (
            n_clusters > 1 and options.alpha == "cv"
        ),
        "Replicate weights already hold the design. Leave out cluster, strata and fpc, or leave out replicates.": (
            replicated and (n_clusters > 0 or len(of_surveys) > 1)
        ),
        'replicates needs replicate_scale, which the survey\'s manual states: "jackknife", "brr", "sdr", "bootstrap" '
        "or a number.": replicated and options.replicate_scale is None,
        "replicate_scale needs replicates. Name their columns.": options.replicate_scale is not None and not replicated,
        "lonely is for a stratum with one unit, so it needs strata.": bool(options.lonely and not options.strata),
        "A penalised fit has no standard errors, so df, fpc and replicates cannot apply. Leave out those or alpha.": (
            options.alpha != 0 and (options.df, options.fpc, options.replicates) != (None, None, None)
        ),
        "df is for sandwich errors, since the model's own tests use the likelihood. Leave it out, or give cluster, "
        "cov or sampling weights.": options.df is not None and not (sampling or n_clusters) and cov in (None, "model"),
    }
