"""Fits to the studies, as far as standard errors. Each is judged by minus its log-likelihood, if it has one."""

from __future__ import annotations

import re
from typing import Any

from benchmarks.contenders.job import Job, converged
from benchmarks.studies import Study


def ours(study: Study, **changes: Any) -> Job:
    """`changes` are to the study's options."""
    import logitkit as lk

    def run() -> Any:
        model = lk.fit(study.formula, study.table, **study.options | changes)
        return model, model.std_err, model.diagnosis

    def figures(done: Any) -> Any:
        model = converged(done[0])
        return model.coef / model.std_err if "correlation" in study.options else -model.log_likelihood

    return Job(run, figures, compiles=True)


def r(study: Study, method: str, tol: float = 1e-8) -> Job:
    from benchmarks.contenders.commands import r_formula
    from benchmarks.data import Table

    return r_formula(Table(study.table, study.formula.removeprefix("y ~ ")), method, tol)


def gpboost(study: Study, tol: float, **settings: Any) -> Job:
    """Its random slopes are independent of the intercepts."""
    import gpboost

    table, bars = study.table, re.findall(r"\(1(?: \+ (\w+))? \|+ (\w+)\)", study.formula)
    X = table[re.sub(r" \+ \(.*", "", study.formula.removeprefix("y ~ ")).split(" + ")].assign(intercept=1.0)
    random: dict[str, Any] = {"group_data": table[[group for _, group in bars]]}
    if slope := bars[0][0]:
        random |= {"group_rand_coef_data": table[[slope]], "ind_effect_group_rand_coef": [1]}

    def run() -> Any:
        model = gpboost.GPModel(**random, likelihood="bernoulli_logit", matrix_inversion_method="cholesky")
        model.fit(y=table["y"], X=X, params={"delta_rel_conv": tol, **settings})
        return model, model.get_coef(std_err=True)

    return Job(run, lambda done: done[0].get_current_neg_log_likelihood())


def statsmodels_gee(study: Study, tol: float) -> Job:
    """Exchangeable only. Where visits are missing, its AR(1) estimate is not geepack's."""
    from statsmodels.api import GEE, cov_struct, families

    def run() -> Any:
        settings = {"family": families.Binomial(), "cov_struct": cov_struct.Exchangeable()}
        return GEE.from_formula(study.formula, "a", study.table, **settings).fit(ctol=tol)

    return Job(run, lambda fit: fit.tvalues)


def plain(study: Study) -> Job:
    """Without the options."""
    return ours(study._replace(options={}))


def written_out(study: Study) -> Job:
    """With the gaps already filled, and their indicators as columns."""
    import pandas as pd

    missing = study.table.isna()
    indicators = missing.loc[:, missing.any()].astype(float).add_suffix("_missing")
    table = pd.concat([study.table.fillna(study.table.mean()), indicators], axis=1)
    return ours(study._replace(table=table), missing="error")


def asked(study: Study, method: str) -> Job:
    """A method of the fitted model."""
    import logitkit as lk

    return Job(getattr(lk.fit(study.formula, study.table, **study.options), method), compiles=True)
