"""Each term's part of each row's logit: the reasons for a score."""

from __future__ import annotations

import numpy as np
import pandas as pd

from logitkit.data.reading import TableSource
from logitkit.deploy import scoring
from logitkit.deploy.predictions import new_rows
from logitkit.deploy.scoring import group_contributions
from logitkit.fitting.record import FitRecord
from logitkit.formula.calculator import Calculator
from logitkit.formula.encoding import Unseen, indicators_of
from logitkit.matrices import parts
from logitkit.runtime.errors import InputError

MOST_CONTRIBUTIONS = 500_000_000  # 4 GB.


def contributions(record: FitRecord, source: TableSource, unseen: Unseen) -> pd.DataFrame:
    """A column for each term, any offset and each factor of groups, then `base`. With several logits, by class."""
    design, first, means = record.design, int(record.design.intercept), _means(record)
    table, coef = new_rows(record, source), record.estimate.coef
    if (cells := table.n_rows * len(design.terms) * len(coef)) > MOST_CONTRIBUTIONS:
        raise InputError(
            f"contributions gives at most {MOST_CONTRIBUTIONS:,} numbers, not {cells:,}. Give fewer rows at once."
        )
    scored, slopes = ~np.isnan(scoring.logits(record, table, unseen)[0]), coef[:, first:]
    starting = {span.start: part for part, span in parts.spans(design.encode(table, unseen).parts)}
    found: dict[str, np.ndarray] = {}
    with np.errstate(over="ignore", invalid="ignore"):  # Rows without a score may hold anything.
        for term in design.terms:
            columns = term.columns
            own = [starting[at] for at in range(columns.start, columns.stop) if at in starting]
            found[term.name] = parts.logits(own, slopes[:, columns], -slopes[:, columns] @ means[columns], table.n_rows)
        for term in design.terms:
            # The 0 that fills a gap is no value, so its distance from the mean belongs to the indicator.
            for flag in indicators_of(term, design.indicators)[:1]:
                share = means[flag.start]
                moved = np.outer(
                    slopes[:, term.columns] @ means[term.columns] / (1 - share),
                    Calculator(table).values(flag.factors[0].nodes[0]) - share,
                )
                found[term.name], found[flag.name] = found[term.name] + moved, found[flag.name] - moved
    named = list(found.items())
    if (offset := record.options.offset) is not None:
        named.append((offset, Calculator(table).numbers(offset)))
    named += [
        (group.name, own) for group, own in zip(record.groups, group_contributions(record, table, unseen), strict=True)
    ]
    named.append(("base", (coef[:, :first].sum(axis=1) + slopes @ means)[:, None]))

    names, values = {"base": None}, np.empty((len(coef), len(named), table.n_rows))
    for at, (name, part) in enumerate(named):
        while name in names and at < len(named) - 1:
            name += "_"
        names[name], values[:, at] = None, part
    values[..., ~scored] = np.nan
    labels = [*list(names)[1:], "base"]
    heading = (
        pd.MultiIndex.from_product([record.response.logits, labels], names=["class", "term"])
        if record.by_class
        else labels
    )
    return pd.DataFrame(values.reshape(len(coef) * len(labels), -1).T, source.index, heading, copy=False)


def _means(record: FitRecord) -> np.ndarray:
    if record.estimate.means is not None:
        return record.estimate.means
    if (plain := record.design.plain_means) is None:
        raise InputError(
            "contributions needs the training means of the terms, which this model did not keep. "
            "Fit it again with logitkit.fit, or with an estimator on rows in memory."
        )
    return plain
