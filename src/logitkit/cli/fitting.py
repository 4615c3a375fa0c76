"""The work behind `logitkit fit`: one fit on all rows and, if asked, more on parts of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from logitkit.model import Model, fit

if TYPE_CHECKING:
    from logitkit.results.evaluation.result import Evaluation


@dataclass(frozen=True)
class Judging:
    holdout: float | None
    cv: int | None
    seed: int
    threshold: float
    costs: tuple[float, float] | None


def fit_and_judge(
    text: str, data: str, given: dict[str, Any], reading: dict[str, Any], judging: Judging
) -> tuple[Model, Evaluation | None]:
    given = {name: value for name, value in given.items() if value is not None}
    if judging.holdout is None and judging.cv is None:
        return fit(text, data, **given, **reading), None

    from logitkit.backends.routing import as_read
    from logitkit.data.reading import ReadOptions, open_table
    from logitkit.fitting.checking import checked
    from logitkit.fitting.formula_fit import fit_table
    from logitkit.fitting.options import FitOptions
    from logitkit.fitting.preparing import Preparation
    from logitkit.results.evaluation.resampling import cross_validate, holdout

    read_options = ReadOptions(**reading)
    source = open_table(data, read_options)
    formula, options = checked(text, source, FitOptions(**given))
    preparation = Preparation(formula, options)
    table = preparation.read(source)
    record, training = fit_table(formula, table, options)
    model = Model(as_read(record, source, read_options), training)
    options = record.options
    scoring: dict[str, Any] = {"threshold": judging.threshold, "costs": judging.costs}
    if judging.holdout is not None:
        return model, holdout(formula, table, options, judging.holdout, judging.seed, **scoring)
    assert judging.cv is not None
    return model, cross_validate(formula, table, options, judging.cv, judging.seed, **scoring)
