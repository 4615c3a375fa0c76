"""Many labels on one X: each one's own task, the fits of them all, and one diagnosis that names them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from math import nan
from typing import Any, NamedTuple

import numpy as np

from logitkit.backends.device.arrays import on_host
from logitkit.backends.dispatch import paired
from logitkit.data.table import Label
from logitkit.estimators.task import Data, Setup, Task, certain_theta
from logitkit.fitting.diagnosis import Alarm
from logitkit.fitting.estimation import estimate_at, solve
from logitkit.fitting.fitter import Parameters
from logitkit.fitting.inputs.arrays import is_on_device, is_remote
from logitkit.fitting.inputs.features import Target, naming_bad_values, read_offset, require_finite, with_class_weights
from logitkit.fitting.inputs.indicators import Indicators, read_indicators
from logitkit.fitting.inputs.labels import read_weights, weigh_classes
from logitkit.fitting.labels_record import LabelFit
from logitkit.fitting.lanes import FEWEST_LANES, in_lanes, resumed, rows_for_lanes
from logitkit.fitting.maximum import Maximum
from logitkit.fitting.problem import Problem
from logitkit.fitting.record import Diagnosis, Estimate, with_notes
from logitkit.formula.design import INTERCEPT
from logitkit.inference.rank import Aliases
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.responses.response import Classes
from logitkit.runtime.blocks import progress
from logitkit.runtime.errors import ConvergenceWarning, InputError, SeparationWarning, listed
from logitkit.runtime.threads import in_order
from logitkit.solvers.lanes.registers import LANES
from logitkit.solvers.lanes.rows import LaneRows

_CONSTANT = "There are {} events, so the intercept has no finite estimate and every probability is {}."
NO_EVENTS = Alarm(_CONSTANT.format("no", 0), SeparationWarning)
ONLY_EVENTS = Alarm(_CONSTANT.format("only", 1), SeparationWarning)
ONE_CLASS = Alarm("All rows with any weight have the same outcome.", SeparationWarning)  # Without an intercept.


class LabelTasks(NamedTuple):
    shared: Task  # All but y and the class weights.
    indicators: Indicators
    class_weights: Sequence[Any]  # Each label's.

    @classmethod
    def of(cls, setup: Setup, data: Data, alphas: np.ndarray, l1_ratio: float) -> LabelTasks:
        """`alphas` are those that may be used."""
        if is_remote(data.X):
            raise InputError(
                "Many labels cannot be fitted on Dask or on a device. Give X in memory, or y a column at a time."
            )
        data = Data(*paired(**data._asdict()))
        shared = setup.task(data, float(alphas.max()), l1_ratio, read_y=partial(_target_without_y, data))
        y = on_host(data.y) if is_on_device(data.y) else data.y
        indicators = read_indicators(y, shared.problem.source.shape[0])
        require_finite(shared.features)  # A label without events reads no rows.
        class_weights = _class_weights(setup.class_weight, len(indicators.names))
        return cls(shared.without_empty_columns(float(alphas.min())), indicators, class_weights)

    def task(self, at: int) -> Task:
        """The same as for that column of y alone."""
        shared, classes = self.shared, self.shared.target.classes
        outcome = shared.target.outcome._replace(y=self.indicators.column(at))
        totals, factors = weigh_classes(classes, Binary().class_totals(outcome), self.class_weights[at])
        outcome = with_class_weights(outcome, factors)
        problem = replace(
            shared.problem,
            source=shared.problem.source.map(lambda rows: rows._replace(outcome=outcome)),
            classes=Classes((0, 1), 0, tuple(totals.tolist())),
        )
        return shared._replace(problem=problem, target=Target(outcome, classes, totals))


@dataclass(eq=False)
class LabelFits:
    """A row or entry for each label. It holds the penalties and any starts, and then the results."""

    tasks: LabelTasks
    alphas: np.ndarray
    l1_ratios: np.ndarray
    coef: np.ndarray  # For the columns of X.
    intercept: np.ndarray
    has_starts: bool = False
    fits: dict[int, LabelFit] = field(default_factory=dict)
    alarms: dict[int, list[Alarm]] = field(default_factory=dict)

    @classmethod
    def unfitted(cls, tasks: LabelTasks) -> LabelFits:
        count, width = len(tasks.indicators.names), tasks.shared.features.matrix.shape[1]
        options = tasks.shared.problem.options
        penalties = np.full(count, options.alpha), np.full(count, options.l1_ratio)
        return cls(tasks, *penalties, np.zeros((count, width)), np.zeros(count))

    def place(self, at: int, theta: np.ndarray) -> None:
        self.coef[at], self.intercept[at] = self.tasks.shared.coefficients(theta)[0], theta[0, 0]

    def solve(self, wanted: np.ndarray | None = None) -> None:
        """For the labels that a mask marks, or else for all.

        Labels that are about as rare take about as many steps, so they share lanes. The slowest go first.
        """
        shared, indicators = self.tasks.shared, self.tasks.indicators
        rarer = np.minimum(indicators.counts, indicators.n_rows - indicators.counts)
        order = np.lexsort((-rarer, self.alphas))
        order = order if wanted is None else order[wanted[order]]
        is_ridge = (self.alphas[order] > 0) & (self.l1_ratios[order] == 0)
        ridges = order[is_ridge]
        ridge = shared.problem.with_options(l1_ratio=0.0)
        rows = rows_for_lanes(ridge, len(ridges), same_weights=not ridge.class_weighted)
        batches = [] if rows is None else np.array_split(ridges, -(-len(ridges) // LANES))
        batches += list((order if rows is None else order[~is_ridge])[:, None])

        def solve_batch(batch: np.ndarray) -> None:
            problems = {at: self._problem(at) for at in batch.tolist()}
            varying = [at for at, own in problems.items() if all(own.classes.totals) or not own.intercept]
            solved = dict(zip(varying, _solve_together(rows, [problems[at] for at in varying]), strict=True))
            for at, problem in problems.items():
                self._keep(at, problem, *(solved.get(at) or _constant_label(problem)))

        # Threads share out the batches if those are many. Otherwise they share out each batch's blocks of rows.
        is_shared_out = rows is None or len(batches) > len(rows.blocks)
        with naming_bad_values(shared.features):
            for_each(solve_batch, batches, shared.problem if is_shared_out else None, "Fitting labels")

    def _problem(self, at: int) -> Problem:
        problem, kept, start = self.tasks.task(at).problem, self.tasks.shared.features.kept, None
        if self.has_starts:
            start = np.append(self.intercept[at], self.coef[at, slice(None) if kept is None else kept])[None]
        problem = problem.with_options(alpha=float(self.alphas[at]), l1_ratio=float(self.l1_ratios[at]))
        return replace(problem, start=start)

    def _keep(self, at: int, problem: Problem, estimate: Estimate, alarms: list[Alarm]) -> None:
        assert estimate.theta is not None
        self.place(at, estimate.theta)
        if not (all(problem.classes.totals) or problem.intercept):
            estimate = replace(estimate, diagnosis=with_notes(estimate.diagnosis, [ONE_CLASS.message]))
            alarms = [ONE_CLASS, *alarms]
        name, rest = self.tasks.indicators.names[at], replace(estimate, coef=ABSENT, theta=None)
        self.fits[at] = LabelFit(str(name), problem.classes.totals, problem.options.l1_ratio, rest)
        self.alarms.setdefault(at, []).extend(alarms)

    def in_order(self) -> tuple[LabelFit, ...]:
        return tuple(self.fits[at] for at in range(len(self.coef)))

    def named_alarms(self) -> list[Alarm]:
        """Those of one kind become one, which names its labels."""
        names, found = self.tasks.indicators.names, []
        each = [(alarm, names[at]) for at in sorted(self.alarms) for alarm in self.alarms[at]]
        for _, group in groupby(sorted(each, key=_kind), _kind):
            alarms, labels = zip(*group, strict=True)
            subject = _labels(list(dict.fromkeys(labels)))
            if len(set(alarms)) > 1 and len(set(labels)) > 1:
                subject += f', of which "{labels[0]}" is an example'
            found.append(Alarm(f"{subject}: {alarms[0].message}", alarms[0].category))
        return found

    def diagnosis_of_means(self, note: str) -> Diagnosis:
        """For coefficients that are means over folds."""
        alarms = self.named_alarms()
        converged = all(alarm.category is not ConvergenceWarning for alarm in alarms)
        return Diagnosis(converged, notes=[*(alarm.message for alarm in alarms), note])

    def estimate(self) -> Estimate:
        """Of all the labels together, without their coefficients."""
        names, own = self.tasks.indicators.names, [fit.estimate for fit in self.in_order()]
        separated: dict[str, Any] = {}
        for name, estimate in zip(names, own, strict=True):
            for term, sign in estimate.diagnosis.separated.items():
                separated.setdefault(term, {})[name] = sign
        diagnosis = Diagnosis(
            all(each.diagnosis.converged for each in own),
            separated,
            _joined(each.diagnosis.aliased for each in own),
            [alarm.message for alarm in self.named_alarms()],
            max(each.diagnosis.gap for each in own),
            at_bound=_joined(each.diagnosis.at_bound for each in own),
        )
        totals: Mapping[str, Any] = {
            name: sum(getattr(each, name) for each in own) for name in ("log_likelihood", "deviance", "null_deviance")
        }
        return Estimate(
            ABSENT,
            None,
            None,
            "Each label has its own standard errors.",
            alpha=float(self.alphas.max()),
            aic=nan,
            bic=nan,
            iterations=max(each.iterations for each in own),
            diagnosis=with_notes(diagnosis, self.tasks.shared.features.cautions),
            **totals,
        )


def _target_without_y(data: Data, n_rows: int) -> Target:
    """What many labels share: the weights and the offset. Until a label's own y comes, each row is half an event."""
    weight, offset = read_weights(data.sample_weight, n_rows), read_offset(data.offset, n_rows, 2)
    outcome = Outcome(np.full(n_rows, 0.5), weight, offset)
    return Target(outcome, np.arange(2), np.full(2, outcome.weights().sum() / 2))


def _class_weights(given: Any, count: int) -> Sequence[Any]:
    """One for each label."""
    each = given if isinstance(given, list | tuple) else [given] * count
    if len(each) != count:
        raise InputError(f"class_weight has {len(each):,} entries, but y has {count:,} labels.")
    if others := [key for own in each if isinstance(own, Mapping) for key in own if key not in (0, 1)]:
        raise InputError(
            f"class_weight names {others[0]!r}, but with many labels its keys are a label's outcomes, 0 and 1. "
            "To weigh each label in its own way, give a list of such dicts."
        )
    return each


def for_each(work: Callable[[Any], None], items: Sequence[Any], shared: Problem | None, what: str) -> None:
    """With a progress bar, and on threads if there is a `shared` problem and it is large enough for them."""
    done: Iterator[None] = in_order(work, items, 0 if shared is None else shared.source.cost.values * LANES)
    for _ in progress(done, what, len(items)):
        pass


def _solve_together(rows: LaneRows | None, problems: Sequence[Problem]) -> Iterator[tuple[Estimate, list[Alarm]]]:
    """`solve` for each of at most `LANES` problems."""
    if rows is None or len(problems) < FEWEST_LANES:
        yield from map(solve, problems)
        return
    for problem, reached in zip(problems, in_lanes(rows, problems), strict=True):
        if not reached.converged:
            yield solve(resumed(problem, reached))
            continue
        theta, loss, converged, gap, iterations = reached
        maximum = Maximum(theta, loss, converged, gap, iterations, Aliases.none(theta.shape[1]))
        parameters = Parameters(theta[:, problem.first_term :], theta=theta)
        yield estimate_at(problem, parameters, maximum, float(problem.options.alpha), True)


def _constant_label(problem: Problem) -> tuple[Estimate, list[Alarm]]:
    theta, has_events = certain_theta(problem), problem.classes.totals[1] > 0
    maximum = Maximum(theta, 0.0, True, 0.0, 0, Aliases.none(theta.shape[1]), null_loss=0.0)
    estimate, _ = estimate_at(problem, Parameters(theta, theta=theta), maximum, float(problem.options.alpha), True)
    alarm = ONLY_EVENTS if has_events else NO_EVENTS
    diagnosis = Diagnosis(True, {INTERCEPT: "+" if has_events else "-"}, notes=[alarm.message], gap=0.0)
    return replace(estimate, why_no_inference=alarm.message, diagnosis=diagnosis), [alarm]


def _kind(named: tuple[Alarm, Label]) -> tuple[str, str]:
    alarm = named[0]
    return alarm.category.__name__, alarm.message if alarm in (NO_EVENTS, ONLY_EVENTS, ONE_CLASS) else ""


def _labels(names: Sequence[Label]) -> str:
    quoted = listed([f'"{name}"' for name in names])
    return f"Labels {quoted}" if len(names) > 1 else f"Label {quoted}"


def _joined(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(name for own in lists for name in own))
