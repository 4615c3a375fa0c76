"""The functions that make a `Model`, or take several: `fit`, `load`, `compare` and `pool`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from logitkit.data.table import Label
from logitkit.fitting.labels_record import LabelsRecord
from logitkit.fitting.options import (
    OPTIONS,
    CorrelationName,
    CovarianceName,
    FamilyName,
    FitOptions,
    ReplicateMethod,
    read_options,
)
from logitkit.fitting.record import FitRecord
from logitkit.model import Model
from logitkit.runtime.errors import InputTypeError

if TYPE_CHECKING:
    import pandas as pd


def fit(
    formula: str,
    data: Any,
    *,
    family: FamilyName | None = None,
    order: Sequence[Label] | None = None,
    nominal: Sequence[str] | None = None,
    group: str | None = None,
    absorb: Sequence[str] | None = None,
    event: Label | None = None,
    baseline: Label | None = None,
    reference: Mapping[str, Label] | None = None,
    weights: str | None = None,
    weight_kind: Literal["frequency", "sampling"] | None = None,
    trials: str | None = None,
    offset: str | None = None,
    method: Literal["mle", "firth"] = "mle",
    bias_correction: bool = True,
    quadrature: int | None = None,
    cov: CovarianceName | None = None,
    cluster: str | Sequence[str] | None = None,
    correlation: CorrelationName | None = None,
    time: str | None = None,
    strata: str | None = None,
    fpc: str | None = None,
    lonely: Literal["centre"] | None = None,
    replicates: str | Sequence[str] | None = None,
    replicate_scale: ReplicateMethod | float | Sequence[float] | None = None,
    df: float | None = None,
    subset: str | None = None,
    alpha: float | Literal["cv"] = 0.0,
    l1_ratio: float = 0.0,
    prior: float | Mapping[str, tuple[float, float]] | Model | str | os.PathLike[str] | None = None,
    standardize: bool | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    missing: Literal["drop", "error", "level"] = "drop",
    memory_limit: str | int | None = None,
    scheduler: str | None = None,
    **reading: Any,
) -> Model:
    """Fit a logistic regression to a table.

    Args:
        formula: Such as "low ~ age + C(race) + smoke". A dot stands for every column that no option uses.
            Random effects are written as in lme4: "+ (1 + age | clinic)". A smooth is "s(age)".
        data: A pandas, polars or Arrow table, a dict of columns, a path or glob, a LazyFrame or a Dask frame.
        family: "ordinal" for classes with an order, "fractional" for shares from 0 to 1, or "conditional" for matched
            sets. By default the number of classes decides: binary or multinomial.
        order: An ordinal target's labels, from low to high. Numbers and ordered categories need none.
        nominal: Terms or columns of an ordinal model's formula that get a slope for each threshold.
        group: The column that says which rows form a set, for the conditional model.
        absorb: Columns that get an effect for every level. The effects are kept out of `coef`.
        event: With two labels, the one counted as 1. By default the one that means yes or case, or else the last.
        baseline: With more, the one that the others are compared with. By default the first.
        reference: Reference levels by column, such as {"arm": "placebo"}.
        weights: A column of weights.
        weight_kind: "frequency" for repeat counts, or "sampling" for survey weights. It can be left out for a
            table of counts, and in a penalised fit.
        trials: A column of trials. The target then counts successes.
        offset: A column added to the logit.
        method: "mle", or "firth" for estimates that stay finite when the classes are separated.
        bias_correction: An effect for each of many small groups pushes the other coefficients away from 0. By default
            that bias is removed, or the fit is refused. False gives the plain maximum of the likelihood.
        quadrature: Adaptive Gauss-Hermite points for each random effect. By default, as many as make the estimates
            stop moving. 1 is Laplace's approximation.
        cov: "model", "HC0", "HC1" or "HC3"; with clusters, "CR1" or "CR2". By default what the weights and clusters
            call for: CR2 with Satterthwaite's degrees of freedom up to 500 clusters, and CR1 above.
        cluster: A column of cluster ids, for cluster-robust errors, or two that cross. In a survey, its primary units.
        correlation: "exchangeable", "ar1" or "unstructured": the working correlation within each `cluster`, for
            generalised estimating equations. For two classes.
        time: The column that says which visit each row is. "ar1" and "unstructured" need it.
        strata: A survey's strata, inside which `cluster` names the units. It needs sampling weights.
        fpc: A column of each stratum's units in the population or, if none is above 1, of its sampling fraction.
        lonely: "centre" centres a stratum's only unit at the mean of all. Without it such a stratum is refused.
        replicates: A survey's replicate weights: a list of columns, or a pattern such as "repwt*".
        replicate_scale: "jackknife", "brr", "sdr" or "bootstrap"; or what multiplies the replicates' squared
            deviations, as one number or one for each.
        df: The degrees of freedom of t and F with sandwich errors, in place of those that the design gives.
        subset: The rows to fit, as in "age >= 20". In a survey the other rows keep their place in the design.
        alpha: The strength of the penalty, or "cv" to choose it by cross-validation.
        l1_ratio: The penalty's mix, from 0 (ridge) to 1 (lasso).
        prior: Normal priors, with posterior intervals. A number is the sd of each standardised slope. A dict gives a
            mean and an sd by coefficient or term, as in {"dose": (0, 0.5)}. An earlier model, or the path of its file,
            gives its estimates and their covariance.
        standardize: Penalise as if each column had a standard deviation of 1. By default that holds for numbers,
            and not for a category's indicators.
        bounds: Lower and upper limits by coefficient or term, such as {"income": (None, 0)}. For two classes.
        missing: "drop" the rows that miss a value, raise an "error", or make it a "level" of its own. A missing
            number is then 0 beside an indicator, such as `missing(age)`.
        memory_limit: Such as "1GB". Files that would take more are streamed.
        scheduler: The address of a Dask scheduler, whose cluster then reads the files and fits.
        **reading: How to read a file: `encoding`, `separator`, `decimal`, `header_row`, `footer_rows`, `fill`,
            `multiline`, `sheet`, `amounts`, `na_values` (a list, or lists by column) and `exact_labels`. Every
            method that takes data takes these too.

    Example:
        >>> data = {"dose": [1, 2, 3, 4, 5, 6], "cured": ["no", "no", "yes", "no", "yes", "yes"]}
        >>> model = fit("cured ~ dose", data)
        >>> model.event, round(float(model.coef["dose"]), 4)
        ('yes', 1.214)
    """
    given = locals()
    from logitkit.backends.routing import fit_data

    earlier = load(prior) if isinstance(prior, str | os.PathLike) else prior
    given["prior"] = earlier._record if isinstance(earlier, Model) else earlier
    options = FitOptions(**{option.name: given[option.name] for option in OPTIONS})
    return Model(*fit_data(formula, data, options, read_options(reading), memory_limit, scheduler))


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. No code from the file is run."""
    from logitkit.deploy.stored.model_file import read_model

    return model_of(read_model(path))


def model_of(record: FitRecord) -> Model:
    if not isinstance(record, LabelsRecord):
        return Model(record)
    from logitkit.multilabel import MultiLabelModel  # It loads pandas.

    return MultiLabelModel(record)


def compare(a: Model, b: Model) -> pd.Series:
    """Test the smaller of two nested models, fitted to the same rows, against the larger."""
    from logitkit.results.comparison import compare_nested, compare_pooled

    if a._members or b._members:
        return compare_pooled((a._record, a._fits("compare")), (b._record, b._fits("compare")))
    return compare_nested((a._record, a._rows("compare")), (b._record, b._rows("compare")))


def pool(models: Iterable[Model]) -> Model:
    """One result from the fits to imputed tables, by Rubin's rules with Barnard and Rubin's degrees of freedom."""
    from logitkit.results.pooling import pooled_record

    members = tuple(models) if isinstance(models, Iterable) else ()
    if not members or not all(isinstance(model, Model) for model in members):
        raise InputTypeError("pool takes a list of models from logitkit.fit, one for each imputed table.")
    pooled = Model(pooled_record([model._record for model in members]))
    pooled._members = members
    return pooled
