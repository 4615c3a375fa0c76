"""The result that users hold.

Each method imports what it needs when it is called, so that scoring with a saved model starts quickly.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

from logitkit.data.reading import TableSource
from logitkit.data.table import Label
from logitkit.deploy.group_effects import NewGroupEffects, with_effects
from logitkit.deploy.scoring import open_rows
from logitkit.fitting.family import require
from logitkit.fitting.options import read_options
from logitkit.fitting.record import Diagnosis, Estimate, FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.runtime.errors import InputAttributeError, InputError
from logitkit.runtime.pickling import public

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from logitkit.deploy.predictions import Scorer
    from logitkit.fitting.problem import Fits, Training
    from logitkit.report.margins import MarginTable
    from logitkit.report.odds_ratios import OddsRatios
    from logitkit.report.paper import PaperTable
    from logitkit.report.summary import Summary
    from logitkit.results.evaluation.metrics import Evaluation

Interval = Literal["wald", "profile"]


@public
class Model:
    """A fitted logistic regression. `fit` and `load` make one.

    Results by term are pandas Series or, for a multinomial model, frames of terms by classes.
    """

    _members: tuple[Model, ...] = ()  # Of a pooled model, until it is saved.

    def __init__(self, record: FitRecord, training: Training | None = None) -> None:
        self._record, self._training = record, training

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what the model file would, and so no training rows."""
        from logitkit.deploy.stored.model_file import as_document

        return as_document(self._record)

    def __setstate__(self, document: dict[str, Any]) -> None:
        from logitkit.deploy.stored.model_file import from_document

        self._record, self._training = from_document(document, "The pickled model"), None

    # What was fitted

    @property
    def formula(self) -> str | None:
        """As given to `fit`; None for an estimator's model."""
        return self._record.formula

    @property
    def classes(self) -> list[Label]:
        """The target's labels, in order."""
        return list(self._record.classes.labels)

    @property
    def event(self) -> Label | None:
        """The label whose probability is modelled; None with three or more."""
        return self._record.classes.event

    @property
    def baseline(self) -> Label:
        """The label that the others are compared with."""
        return self.classes[self._record.classes.baseline]

    @property
    def alpha(self) -> float:
        """The strength of the penalty, as given or as tuned."""
        return self._record.estimate.alpha

    @property
    def n_used(self) -> int:
        """Rows in the fit."""
        return self._record.n_used

    @property
    def n_dropped(self) -> int:
        """Rows left out for a missing value or, with `group` or `absorb`, because their group has one outcome."""
        return self._record.n_dropped

    @property
    def rows_used(self) -> np.ndarray:
        """For each row of the data, whether it was in the fit."""
        rows = self._rows("rows_used").rows_used
        if rows is None:
            raise InputError("rows_used needs a table in memory, and this model's was read in blocks.")
        return rows.copy()

    @property
    def diagnosis(self) -> Diagnosis:
        """Whether the fit can be trusted, and why not."""
        return self._record.estimate.diagnosis

    # Estimates

    @property
    def coef(self) -> pd.Series | pd.DataFrame:
        """Log odds ratios: the finite values that predictions use."""
        from logitkit.results.coefficients import by_term

        return by_term(self._record, self._record.estimate.coef)

    @property
    def thresholds(self) -> pd.Series:
        """Of an ordinal model, keyed "low|high": the log odds of "low" or below are the threshold less the logit."""
        from logitkit.results.coefficients import ancillary

        require(self._record.family, "thresholds", error=InputAttributeError)
        return ancillary(self._record)

    @property
    def std_err(self) -> pd.Series | pd.DataFrame:
        """Standard errors; NaN where there is no valid one."""
        from logitkit.results.coefficients import by_term, standard_errors

        return by_term(self._record, standard_errors(self._record))

    @property
    def p_value(self) -> pd.Series | pd.DataFrame:
        """Two-sided, from a Wald test or, for Firth's method, the penalised likelihood ratio."""
        from logitkit.results.coefficients import by_term, p_values

        return by_term(self._record, p_values(self._record))

    @property
    def covariance(self) -> pd.DataFrame:
        """Of the coefficients."""
        from logitkit.results.coefficients import covariance_frame

        return covariance_frame(self._record)

    @property
    def df(self) -> Any:
        """Of t, for tests and intervals: infinite where they are normal, and by term where they differ."""
        from logitkit.results.coefficients import by_term, coefficient_df, df_differs

        record = self._record
        return by_term(record, coefficient_df(record)) if df_differs(record) else record.estimate.df

    @property
    def edf(self) -> pd.Series:
        """Effective degrees of freedom by term, under a prior or with smooths. A straight line has 1."""
        from logitkit.results.smooths import effective_df

        return effective_df(self._record)

    @property
    def fmi(self) -> pd.Series | pd.DataFrame:
        """Of a pooled model: the fraction of each coefficient's information that is missing."""
        from logitkit.results.coefficients import by_term, missing_information

        if self._record.estimate.pooling is None:
            raise InputAttributeError("fmi needs fits to imputed tables, joined by logitkit.pool.")
        return by_term(self._record, missing_information(self._record))

    @property
    def log_likelihood(self) -> float:
        """At the estimate, without any penalty."""
        return self._of_likelihood.log_likelihood

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's distance from that of a parameter for each row."""
        return self._of_likelihood.deviance

    @property
    def null_deviance(self) -> float:
        """Of the model with the intercept and any offset alone."""
        return self._of_likelihood.null_deviance

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self._of_likelihood.aic

    @property
    def bic(self) -> float:
        """Schwarz's information criterion."""
        return self._of_likelihood.bic

    @property
    def working_correlation(self) -> float | pd.DataFrame:
        """Of estimating equations: one number or, if it is unstructured, a frame of times by times."""
        from logitkit.results.group_effects import working_correlation

        require(self._record.family, "correlation", error=InputAttributeError)
        return working_correlation(self._record)

    def absorbed_effects(self, column: str) -> pd.Series:
        """By level, in log odds. Those of every factor but the largest have a mean of 0."""
        from logitkit.results.group_effects import by_level

        require(self._record.family, "absorb")
        return by_level(self._record, column).iloc[:, 0].rename("effect")

    @property
    def random_sd(self) -> pd.Series:
        """The standard deviations of the random effects, by group and term. At the boundary, exactly 0."""
        from logitkit.results.group_effects import deviation_series

        require(self._record.family, "random", error=InputAttributeError)
        return deviation_series(self._record)

    def random_corr(self, group: str) -> pd.DataFrame:
        """The correlations of a group's random effects, by term."""
        from logitkit.results.group_effects import correlation_frame

        require(self._record.family, "random")
        return correlation_frame(self._record, group)

    def random_effects(self, group: str) -> pd.DataFrame:
        """The conditional modes, in log odds: levels by terms."""
        from logitkit.results.group_effects import by_level

        require(self._record.family, "random")
        return by_level(self._record, group)

    @property
    def icc(self) -> pd.Series:
        """Intraclass correlations: each random intercept's share of the latent variance, where any slopes add none."""
        import pandas as pd

        from logitkit.results.group_effects import intraclass

        require(self._record.family, "random", error=InputAttributeError)
        return pd.Series(intraclass(self._record), dtype=float, name="icc")

    def random_conf_int(self, level: float = 0.95, *, restricted: bool = True) -> pd.DataFrame:
        """Profile limits `lower` and `upper` for each random sd and correlation, and each ICC.

        They are the restricted likelihood's, which hold with few groups. `restricted=False` gives those of lme4.
        """
        from logitkit.results.random_limits import random_limits

        require(self._record.family, "random")
        return random_limits(self._record, self._training, level, restricted)

    def summary(self) -> Summary:
        """The coefficients and the diagnosis, to print or export."""
        from logitkit.report.summary import Summary

        return Summary(self._record)

    # Inference

    def conf_int(self, level: float = 0.95, method: Interval | None = None) -> pd.DataFrame:
        """Limits `lower` and `upper` by term: "wald", or "profile", which is the default for Firth's method."""
        from logitkit.results.coefficients import confidence_intervals

        return confidence_intervals(self._record, self._training, level, method)

    def odds_ratios(
        self,
        level: float = 0.95,
        method: Interval | None = None,
        crude: bool = False,
        *,
        per: Mapping[str, float] | None = None,
        by: str | None = None,
        labels: Mapping[str, Any] | None = None,
        digits: int | None = None,
    ) -> OddsRatios:
        """The table for a paper.

        Args:
            crude: Put each term's unadjusted ratio beside its adjusted one.
            per: Steps of numeric columns, as in {"age": 10}.
            by: A column that interacts with others. Their ratios are given within each of its levels.
            labels: Text for columns, terms or rows, as in {"bmi": "Body mass index", "sex": {1: "Men"}}.
            digits: The decimals of the ratios and their limits. By default there are three significant digits.
        """
        from logitkit.report.odds_ratios import odds_ratio_table

        return odds_ratio_table(self._record, self._training, level, method, crude, per, by, labels, digits)

    def odds_ratio_curve(self, column: str, reference: Label, at: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """`odds_ratio`, `lower` and `upper` for values of a column against a reference, through its transforms.

        `at` lists the values, or maps columns to values, which also holds those that it interacts with.
        """
        from logitkit.results.curves import odds_ratio_curve

        return odds_ratio_curve(self._record, column, reference, at, level)

    def describe(self, *, labels: Mapping[str, Any] | None = None, digits: int | None = None) -> PaperTable:
        """The model's columns by outcome, over the rows used: a paper's first table."""
        from logitkit.report.description import description

        record, training = self._fits("describe")[0]
        return description(record, training, labels, digits, len(self._members))

    def validate(self, bootstrap: int = 200, seed: int | None = 0) -> pd.DataFrame:
        """AUC, calibration slope and Brier score, `corrected` for optimism by repeating the whole fit on resamples."""
        from logitkit.results.evaluation.validation import validate

        return validate(self._fits("validate"), bootstrap, seed)

    def goodness_of_fit(self) -> pd.Series:
        """Pseudo-R², Hosmer and Lemeshow's test and, with trials, the dispersion."""
        require(self._record.family, "deviance")
        from logitkit.results.diagnostics import goodness_of_fit

        return goodness_of_fit(self._record, self._rows("goodness_of_fit"))

    def term_tests(self) -> pd.DataFrame:
        """Type II tests of each formula term: `statistic`, `df`, `p_value`."""
        from logitkit.results.hypotheses import term_tests

        return term_tests(self._record, self._training)

    def proportional_odds(self) -> pd.DataFrame:
        """Brant's test that an ordinal model's odds ratios hold at every threshold, for `all` terms and for each."""
        require(self._record.family, "proportional_odds")
        from logitkit.results.diagnostics import proportional_odds

        return proportional_odds(self._record, self._training)

    def marginal_effects(
        self,
        level: float = 0.95,
        *,
        scale: Literal["difference", "ratio"] = "difference",
        by: str | None = None,
        among: str | None = None,
    ) -> MarginTable:
        """The average change in probability for each column, through all interactions and transforms.

        With `scale="ratio"` they are risk ratios. `by` and `among` choose the rows, as for `margins`.
        """
        from logitkit.report.margins import effect_table

        return effect_table(self._record, self._fits("marginal_effects"), level, scale, by, among)

    def margins(
        self,
        column: str,
        at: Mapping[str, Any] | None = None,
        *,
        level: float = 0.95,
        by: str | None = None,
        among: str | None = None,
    ) -> MarginTable:
        """Adjusted risks: the mean probability if every row had each level or value of the column.

        Args:
            at: The values, as in {"age": [40, 60]}. It can hold other columns at values too.
            by: Any column of the data. The means are then within each of its levels.
            among: A condition, as in "treated == 1". The means are then over the rows that meet it.
        """
        from logitkit.report.margins import risk_table

        return risk_table(self._record, self._fits("margins"), column, at, level, by, among)

    def interaction(self, a: str, b: str, *, level: float = 0.95, among: str | None = None) -> MarginTable:
        """For two columns of two levels: `difference_of_differences`, `ratio_of_risk_ratios` and `reri`."""
        from logitkit.report.margins import interaction_table

        return interaction_table(self._record, self._fits("interaction"), a, b, level, among)

    def contrast(self, text: str, level: float = 0.95) -> pd.Series:
        """A Wald test of a linear hypothesis, such as "age = 0" or "race[T.b] - race[T.c] = 0"."""
        from logitkit.results.hypotheses import contrast

        return contrast(self._record, text, level)

    def vif(self) -> pd.Series:
        """Generalised variance inflation by formula term."""
        from logitkit.results.diagnostics import variance_inflation

        return variance_inflation(self._record, self._training)

    def influence(self) -> pd.DataFrame:
        """`leverage`, `cooks_distance` and residuals for each row used."""
        require(self._record.family, "influence")
        from logitkit.results.diagnostics import influence

        return influence(self._record, self._rows("influence"))

    # New rows

    def predict_proba(
        self,
        data: Any,
        *,
        unseen: Unseen | None = None,
        effects: NewGroupEffects = "average",
        offset: Any = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """A column for each class and a row for each row of the data; NaN where an input is missing.

        Args:
            data: A table as for `fit`, one dict of plain values, a list of them, or an array for a model fitted to one.
            unseen: A level that the fit never saw is an "error", is taken as the "reference", gives "nan" or, with
                "ignore", adds nothing. The default is "error", or an estimator's own `handle_unknown`.
            effects: A new group's risk is the "average" over its random effects, or that of a "typical" group,
                whose effects are 0.
            offset: For an estimator's model: a number, or one for each row, in place of the column "offset".
        """
        return self._scorer.probabilities(data, unseen, effects, offset, read_options(reading) if reading else None)

    def predict(
        self,
        data: Any,
        threshold: float | None = None,
        *,
        unseen: Unseen | None = None,
        effects: NewGroupEffects = "average",
        offset: Any = None,
        **reading: Any,
    ) -> pd.Series:
        """The event where its probability reaches the threshold, by default 0.5; with more classes, the likeliest.

        Without a threshold, a conditional model predicts the event for the likeliest row of each set.
        """
        options = read_options(reading) if reading else None
        return self._scorer.labels(data, threshold, unseen, effects, offset, options)

    def contributions(
        self, data: Any, *, unseen: Unseen | None = None, effects: NewGroupEffects = "average", **reading: Any
    ) -> pd.DataFrame:
        """Each term's part of each row's logit, against its training mean. With the column `base` they add up to it."""
        from logitkit.results.contributions import contributions

        return contributions(*self._new_rows(data, unseen, effects, reading))

    def new_groups(self, data: Any, **reading: Any) -> pd.DataFrame:
        """For each row and each factor with random effects: whether the fit never saw its group."""
        from logitkit.deploy.predictions import new_group_frame

        require(self._record.family, "random")
        return new_group_frame(self._record, open_rows(self._record, data, read_options(reading)))

    def proba_interval(
        self,
        data: Any,
        level: float = 0.95,
        *,
        unseen: Unseen | None = None,
        effects: NewGroupEffects = "average",
        **reading: Any,
    ) -> pd.DataFrame:
        """Confidence limits `lower` and `upper` for the event's probability in each row."""
        from logitkit.results.curves import probability_intervals

        record, rows, unseen = self._new_rows(data, unseen, effects, reading)
        return probability_intervals(record, rows, level, unseen)

    @overload
    def evaluate(self, data: Any, *, by: str, **others: Any) -> pd.DataFrame: ...

    @overload
    def evaluate(self, data: Any, **others: Any) -> Evaluation: ...

    def evaluate(
        self,
        data: Any,
        *,
        by: str | None = None,
        threshold: float = 0.5,
        costs: Sequence[float] | None = None,
        unseen: Unseen | None = None,
        effects: NewGroupEffects = "average",
        **reading: Any,
    ) -> Any:
        """Accuracy, AUC, calibration and more over the complete rows.

        `costs` are those of a false positive and of a false negative, for finding the best threshold.
        With `by`, the result is a frame of the figures for each level of that column, with `psi` against the first.
        """
        record, rows, unseen = self._new_rows(data, unseen, effects, reading)
        if by is not None:
            from logitkit.results.evaluation.monitoring import evaluate_by

            return evaluate_by(record, rows, by, threshold, costs, unseen)
        from logitkit.results.evaluation.metrics import evaluate

        return evaluate(record, rows, threshold=threshold, costs=costs, unseen=unseen)

    def decision_curve(
        self,
        data: Any,
        thresholds: Sequence[float] | None = None,
        *,
        unseen: Unseen | None = None,
        effects: NewGroupEffects = "average",
        **reading: Any,
    ) -> pd.DataFrame:
        """The `net_benefit` of treating from each threshold of risk up, beside `treat_all` and `treat_none`."""
        from logitkit.results.evaluation.metrics import decision_curve

        record, rows, unseen = self._new_rows(data, unseen, effects, reading)
        return decision_curve(record, rows, thresholds, unseen)

    # Taking the model elsewhere

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, without its training rows."""
        from logitkit.deploy.stored.model_file import write_model

        write_model(self._record, path)

    def to_sql(
        self,
        dialect: str,
        table: str = "data",
        *,
        unseen: Unseen | None = None,
        effects: NewGroupEffects = "average",
        output: Literal["probability", "logit"] = "probability",
    ) -> str:
        """One SELECT: the table's columns, then the probabilities or logits.

        The dialects are "sqlite", "duckdb", "postgresql", "spark", "bigquery" and "snowflake".
        """
        from logitkit.deploy.sql.query import to_sql

        return to_sql(with_effects(self._record, effects), dialect, table, unseen, output)

    def to_onnx(
        self, *, matrix: bool | None = None, unseen: Unseen | None = None, effects: NewGroupEffects = "average"
    ) -> Any:
        """An `onnx.ModelProto` with an input for each column.

        With `matrix`, a model of plain numbers has one input of rows by columns. That is the default above 1,000.
        """
        from logitkit.deploy.onnx.graph import to_onnx

        return to_onnx(with_effects(self._record, effects), matrix, unseen)

    def report(self, path: str | os.PathLike[str], data: Any = None, *, by: str | None = None, **judging: Any) -> None:
        """Write one self-contained HTML page about the fit.

        With `data`, it judges the model on those rows. `by` and the other arguments are those of `evaluate`.
        """
        from logitkit.report.page import write_report

        if data is None and (by is not None or judging):
            raise InputError(f"{next(iter(judging), 'by')} needs data, the rows to judge the model on.")
        evaluation = None if data is None else self.evaluate(data, **judging)
        by_level = None if by is None else self.evaluate(data, by=by, **judging)
        write_report(self._record, self._training, path, evaluation, by_level)

    @property
    def _of_likelihood(self) -> Estimate:
        require(self._record.family, "deviance", error=InputAttributeError)
        return self._record.estimate

    @cached_property
    def _scorer(self) -> Scorer:
        from logitkit.deploy.predictions import Scorer

        return Scorer(self._record)

    def _new_rows(
        self, data: Any, unseen: Unseen | None, effects: NewGroupEffects, reading: Mapping[str, Any]
    ) -> tuple[FitRecord, TableSource, Unseen]:
        record = with_effects(self._record, effects)
        return record, open_rows(self._record, data, read_options(reading)), unseen or record.unseen

    def _fits(self, what: str) -> Fits:
        return [(model._record, model._rows(what)) for model in self._members or [self]]

    def _rows(self, what: str) -> Training:
        from logitkit.fitting.problem import require_rows

        return require_rows(self._training, what)
