"""The objects of a model file that hold a fit's numbers: coefficients, diagnosis, statistics and inference."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from logitkit.deploy.stored import forms
from logitkit.deploy.stored.design_schema import MOST_COEFFICIENTS
from logitkit.deploy.stored.forms import (
    COUNT,
    FINITE,
    FLAG,
    NUMBER,
    TEXT,
    Form,
    choice,
    keyed,
    matrix,
    sized_by,
    triangle,
)
from logitkit.deploy.stored.strict_json import Field
from logitkit.fitting.fitter import WorkingCorrelation
from logitkit.fitting.record import STATISTICS, CovarianceRoot, Diagnosis, Estimate, Pooling
from logitkit.formula.design import Design, WideDesign
from logitkit.formula.groups import GroupFactor
from logitkit.inference.estimability import FlatDirections
from logitkit.inference.variance.small_sample import MOST_WITH_MOMENTS, FewGroups, SandwichMoments, Satterthwaite
from logitkit.responses.response import MANY_CLASSES, Response
from logitkit.runtime.errors import InputError

MOST_IN_DIGITS = 2**20  # Coefficients that are not 0. More take a second to write or read, and nobody looks at them.

_COVARIANCE_KIND = choice(
    ("model", "HC0", "HC1", "HC3", "cluster", "CR2", "sampling", "survey", "replicates", "pooled", "posterior")
)
_SIGN = choice(("+", "-", "±"))
_FIRTH_KEYS = "p_value", "lower", "upper"
_CORRELATION = sized_by(
    "times",
    lambda count: keyed(WorkingCorrelation, times=forms.labels(0), values=triangle(max(count, 1), finite=False)),
)
_FIT = keyed(
    dict,
    correlation=_CORRELATION.or_null(),
    n_effects=COUNT,
    n_repeated=COUNT,
    alpha=FINITE,
    iterations=COUNT,
    **dict.fromkeys(STATISTICS, NUMBER),
)


class EstimateSchema:
    """The design and the response settle the names and sizes of all that was estimated."""

    def __init__(self, design: Design, response: Response, groups: Sequence[GroupFactor]) -> None:
        self._design, self._response = design, response
        self._n_entries = sum(len(group.terms) ** 2 for group in groups if group.random)
        self._shape = len(response.logits), design.intercept + design.width
        self._n_coefficients = self._shape[0] * self._shape[1]
        self._n_parameters = self._n_coefficients + len(response.ancillary)
        # The covariance's, which leaves out the ancillary parameters if they are very many.
        self._size = self._n_parameters if len(response.classes.labels) <= MANY_CLASSES else self._n_coefficients

    def write(self, estimate: Estimate) -> dict[str, Any]:
        firth = None
        if estimate.firth_p_value is not None and estimate.firth_limits is not None:
            firth = dict(zip(_FIRTH_KEYS, map(np.ravel, (estimate.firth_p_value, *estimate.firth_limits)), strict=True))
        return {
            "diagnosis": self._diagnosis().write(estimate.diagnosis),
            "coefficients": self._write_coefficients(estimate.coef),
            "ancillary": list(zip(self._response.ancillary, estimate.ancillary, strict=True)),
            "fit": _FIT.write(estimate),
            "inference": {"firth": firth, **self._inference().write(estimate)},
            "means": None if estimate.means is None else estimate.means[self._with_means(estimate.coef)],
        }

    def read(self, document: Field) -> Estimate:
        coef, inference = self._read_coefficients(document["coefficients"]), document["inference"]
        found = _FIT.read(document["fit"]) | self._inference().read(inference)
        if inference["covariance"]:
            if (inference["covariance_kind"].text() == "pooled") != bool(inference["pooled"]):
                inference["pooled"].refuse('given if the kind of covariance is "pooled", and otherwise null')
        else:
            inference["why_none"].text()
            found |= dict.fromkeys(("covariance_root", "flat", "small_sample", "pooling"))
        if firth := inference["firth"]:
            p_value, *limits = (np.reshape(firth[key].numbers(coef.size, False), coef.shape) for key in _FIRTH_KEYS)
            found |= {"firth_p_value": p_value, "firth_limits": np.array(limits)}
        if document["means"]:
            found["means"], stored = np.zeros(self._design.width), self._with_means(coef)
            found["means"][stored] = document["means"].numbers(int(stored.sum()))
        ancillary = self._read_ancillary(document["ancillary"])
        return Estimate(coef, diagnosis=self._diagnosis().read(document["diagnosis"]), ancillary=ancillary, **found)

    def _with_means(self, coef: np.ndarray) -> np.ndarray:
        """The columns whose means are stored."""
        has_coefficient = coef[:, int(self._design.intercept) :].any(axis=0)
        return np.logical_or(has_coefficient, not isinstance(self._design, WideDesign))

    def _write_coefficients(self, coef: np.ndarray) -> Any:
        """A wide model's take a size that follows those that are not 0."""
        if not isinstance(self._design, WideDesign):
            return [[name, *row] for name, row in zip(self._design.coefficient_names, coef.T.tolist(), strict=True)]
        if coef.size >= MOST_COEFFICIENTS:
            raise InputError(f"A model file holds fewer than {MOST_COEFFICIENTS:,} coefficients. Fit fewer columns.")
        positions = np.flatnonzero(coef.any(axis=0))
        rows = coef.take(positions, axis=1)
        is_packed = np.count_nonzero(rows) > max(MOST_IN_DIGITS, rows.size / 2)  # A 0 is shorter as digits.
        form = (forms.packed_vector if is_packed else forms.vector)(len(positions))
        return {"positions": positions.tolist(), "values": list(map(form.write, rows))}

    def _read_coefficients(self, field: Field) -> np.ndarray:
        n_logits, count = self._shape
        if not isinstance(self._design, WideDesign):
            # Counted before they are named: a few damaged terms can multiply out to billions of columns.
            return _named_rows(field.items(count, count), self._design.coefficient_names, n_logits).T.copy()
        if self._n_coefficients >= MOST_COEFFICIENTS:
            field.refuse(f"those of a model with fewer than {MOST_COEFFICIENTS:,}")
        coef, positions = np.zeros(self._shape), field["positions"].positions(below=count)
        for row, values in zip(coef, field["values"].items(n_logits, n_logits), strict=True):
            form = forms.packed_vector if isinstance(values.value, dict) else forms.vector
            row[positions] = form(len(positions)).read(values)
        return coef

    def _read_ancillary(self, field: Field) -> tuple[float, ...]:
        names = self._response.ancillary
        values = _named_rows(field.items(len(names), len(names)), names, 1).ravel()
        try:
            self._response.link(values)
        except ValueError as rule:
            field.refuse(str(rule))
        return tuple(values.tolist())

    def _diagnosis(self) -> Form:
        logits = self._response.logits
        known = cache(
            lambda: {*self._design.coefficient_names, *self._response.ancillary}
        )  # Naming all is slow, and seldom needed.
        names = TEXT.where(lambda name: name in known(), "the name of a coefficient").listed(into=list)
        by_logit = forms.pairs(forms.label_among(logits), _SIGN)
        signs = Form(
            lambda field: (by_logit if len(logits) > 1 and isinstance(field.value, list) else _SIGN).read(field),
            lambda sign: sign if isinstance(sign, str) else by_logit.write(sign),
        ).by_name()
        return keyed(
            Diagnosis,
            converged=FLAG,
            separated=signs.where(lambda found: not found or known() >= set(found), "keyed by coefficients' names"),
            aliased=names,
            at_bound=names,
            notes=TEXT.listed(into=list),
            gap=NUMBER,
            cautions=TEXT.listed(),
        )

    def _inference(self) -> Form:
        size, count = self._size, COUNT.where(lambda count: count >= 2, "at least 2")
        n_logits, width = self._shape
        shrinkage = matrix(n_logits, n_logits, width, finite=False)
        pooling = keyed(Pooling, count=count, complete_df=NUMBER, between=triangle(size, finite=False))
        return keyed(
            dict,
            pooled=("pooling", pooling.or_null()),
            covariance_kind=_COVARIANCE_KIND.or_null(),
            df=FINITE.or_null(meaning=np.inf),
            small_sample=_small_sample(size, self._n_entries).or_null(),
            why_none=("why_no_inference", TEXT.or_null()),
            covariance=triangle(size, finite=False).or_null(),
            shrinkage=shrinkage.where(lambda own: not (own < 0).any(), "numbers that are not negative").or_null(),
            flat=self._flat_directions().or_null(),
            covariance_root=self._covariance_root().or_null(),
        )

    def _flat_directions(self) -> Form:
        n, size = self._n_parameters, self._size
        basis = _sparse_vector(n).listed(most=n, into=lambda rows: np.reshape(rows, (len(rows), n)))
        return keyed(FlatDirections, aliased=basis, diverging=basis, covariance=matrix(0, size, size, False)).where(
            lambda flat: len(flat.covariance) == np.count_nonzero(flat.separated[:size]),
            "an object whose covariance has a row for each position that diverges",
        )

    def _covariance_root(self) -> Form:
        (n_logits, width), size = self._shape, self._size
        n_ancillary = size - self._n_coefficients

        def keys(count: int) -> Form:
            factor = matrix(0, n_logits * count + n_ancillary, size).transposed()
            return keyed(CovarianceRoot, columns=forms.positions(width), centre=forms.vector(count), factor=factor)

        def read(field: Field) -> CovarianceRoot:
            root = sized_by("columns", keys).read(field)
            is_centred = root.centre.any() and not n_ancillary
            if is_centred and not (self._design.intercept and root.columns[0] == 0 and root.centre[0] == 0):
                field["centre"].refuse(
                    "all 0, unless the first of the columns is the intercept and its own centre is 0"
                )
            return root

        return Form(read, keys(0).write)


def _named_rows(rows: list[Field], names: tuple[str, ...], width: int) -> np.ndarray:
    """Each row is a name and then its numbers."""
    values = []
    for wanted, row in zip(names, rows, strict=True):
        name, *numbers = row.items(1 + width, 1 + width)
        name.choice((wanted,), f'"{wanted}", as the design and the classes have it')
        values.append([number.number() for number in numbers])
    return np.reshape(values, (len(rows), width))


def _sparse_vector(length: int) -> Form:
    def read(field: Field) -> np.ndarray:
        vector, positions = np.zeros(length), forms.positions(length).where(len, "one or more").read(field["positions"])
        vector[positions] = field["values"].numbers(len(positions))
        return vector

    return Form(read, lambda vector: {"positions": np.flatnonzero(vector).tolist(), "values": vector[vector != 0]})


def _small_sample(size: int, n_entries: int) -> Form:
    """For a covariance of this size, and so many entries in the random effects' covariance matrices."""

    def few_groups(count: int) -> Form:
        axes, moves = matrix(0, size, size).transposed(), triangle(count).listed(1, into=np.array)
        of_variances = matrix(n_entries, n_entries, size + n_entries).or_null()
        return keyed(FewGroups, axes=axes, moves=moves, of_variances=of_variances)

    def moments(count: int) -> Form:
        axes = matrix(1, MOST_WITH_MOMENTS, size).transposed()
        return keyed(SandwichMoments, axes=axes, mean=triangle(count), covariance=triangle(count * (count + 1) // 2))

    def with_moments(df: np.ndarray, moments: SandwichMoments | None) -> Satterthwaite:
        return Satterthwaite(df, partial(SandwichMoments, *moments) if moments else None)

    df = forms.vector(size, finite=False).where(lambda df: not (df < 0).any(), "numbers that are not negative")
    satterthwaite = keyed(with_moments, df=df, moments=sized_by("axes", moments).or_null())
    return forms.variants(
        "method", satterthwaite=(Satterthwaite, satterthwaite), groups=(FewGroups, sized_by("axes", few_groups))
    )
