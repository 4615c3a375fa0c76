"""Logistic regression with its penalty chosen by cross-validation."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from logitkit.backends.device.arrays import on_host
from logitkit.backends.dispatch import paired, within_device
from logitkit.estimators import model_selection, settings
from logitkit.estimators.callbacks import CALLBACKS_ARE_ROUTED, as_steps, fit_task, require_routing_for, routing_enabled
from logitkit.estimators.exact import ExactClassifier
from logitkit.estimators.logistic import LogisticRegression
from logitkit.estimators.settings import ConvergenceWarning
from logitkit.estimators.task import Data, Task
from logitkit.fitting import tuning
from logitkit.fitting.inputs.arrays import is_on_device
from logitkit.fitting.inputs.features import naming_bad_values, require_finite
from logitkit.fitting.lanes import rows_for_folds
from logitkit.fitting.paths import warn_unconverged
from logitkit.fitting.record import Diagnosis
from logitkit.runtime.errors import InputError
from logitkit.runtime.pickling import public
from logitkit.runtime.threads import thread_pool

DEFAULT_ALPHAS = 10
LEGACY_GRID = (1e4, 1e-4)  # The alphas that a whole number of Cs has always spanned.
MEAN_OF_FOLDS = "The coefficients are a mean over folds, not a fit to all rows. For that, use refit=True."


@public
class LogisticRegressionCV(ExactClassifier):
    """`LogisticRegression` with alpha and l1_ratio chosen by cross-validation, in place of scikit-learn's.

    Args:
        alphas: The strengths to try, or how many to space over a range that comes from the data. That range
            is extended while the best alpha is at one of its ends, and filled in around it if its steps are long.
        l1_ratios: The mixes to try, each from 0 (ridge) to 1 (lasso).
        cv: A number of stratified folds (by default 5), a splitter, or pairs of training and test rows.
            With a number, `groups` given to `fit` are kept whole.
        scoring: Any scikit-learn scorer or its name. By default log loss chooses, and `score` is accuracy.
        rule: "best" takes the best mean score. "1se" takes the largest alpha within a standard error of it.
        refit: Fit all rows with the chosen penalty. Otherwise average each fold's best fit.
        Cs: Values of 1/alpha in place of `alphas`, or how many to space from 1e-4 to 1e4.
        use_legacy_attributes: Give `scores_`, `C_` and the others the shapes of scikit-learn before 1.10.

    The other arguments are those of `LogisticRegression`.

    Attributes:
        alpha_, l1_ratio_, C_: The choice.
        alphas_, l1_ratios_, Cs_: What was tried.
        scores_, n_iter_: By fold, ratio and alpha.
        coefs_paths_: By fold, ratio, alpha and row of `coef_`: the coefficients, then any intercept.

    The other attributes are those of `LogisticRegression`. `model_` needs `refit`.

    Each of many labels has its own folds, grid and choice. The attributes above, apart from `l1_ratios_`, then have a
    first axis along labels, and `coefs_paths_` is None.
    """

    scores_: Any
    coefs_paths_: Any

    # These go to the splitter and the scorer, which make their own requests.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}

    def __init__(
        self,
        *,
        alphas: Any = DEFAULT_ALPHAS,
        l1_ratios: Any = (0.0,),
        cv: Any = None,
        scoring: Any = "auto",
        rule: str = "best",
        refit: bool = True,
        fit_intercept: bool = True,
        class_weight: Any = None,
        penalty_factor: Any = None,
        standardize: bool = False,
        bounds: Any = None,
        handle_unknown: str = "error",
        soft_labels: bool = False,
        tol: float = settings.DEFAULT_STOPPING.tol,
        max_iter: int = settings.DEFAULT_STOPPING.max_iter,
        Cs: Any = None,
        penalty: str = "auto",
        use_legacy_attributes: bool = False,
        solver: str = "auto",
        dual: bool = False,
        intercept_scaling: float = 1,
        multi_class: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.scoring = scoring
        self.rule = rule
        self.refit = refit
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.penalty_factor = penalty_factor
        self.standardize = standardize
        self.bounds = bounds
        self.handle_unknown = handle_unknown
        self.soft_labels = soft_labels
        self.tol = tol
        self.max_iter = max_iter
        self.Cs = Cs
        self.penalty = penalty
        self.use_legacy_attributes = use_legacy_attributes
        self.solver = solver
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.multi_class = multi_class
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @within_device
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Choose the penalty, and fit with it. Other `params` need scikit-learn's metadata routing."""
        grid, ratios = self._grid(), self._l1_ratios()
        settings.choice("rule", self.rule, ("best", "1se"))
        if not (refit := settings.flag("refit", self.refit)) and self.rule == "1se":
            raise InputError('rule="1se" compares the folds\' mean scores, so it needs refit=True.')
        data = Data(X, y, sample_weight, offset)
        if self._takes_as_labels(y):
            return self._fit_labels(data, groups, params)
        task = self._setup().task(data, float(np.max(grid)), ratios[0], anywhere=is_on_device(X))
        task = task.without_empty_columns(float(np.min(grid)))
        search = self._search(
            self.cv, self._scoring(model_selection.LOG_LOSS), X, task, paired(X, groups=groups)[1], params
        )
        n_paths = len(search.folds) * len(ratios)
        with fit_task(self, data, params, n_paths) as context:
            with thread_pool(), naming_bad_values(task.features):
                require_finite(task.features)  # Some rows may be in no fold's training set.
                search = replace(search, rows=rows_for_folds(task.problem, ratios, len(search.folds)))
                results = search.results(grid, lambda paths: as_steps(paths, context, self, "fold", n_paths))
            self._conclude(task, results, refit)
        return self

    def _fit_labels(self, data: Data, groups: Any, params: dict[str, Any]) -> Self:
        from logitkit.estimators.label_search import search_labels
        from logitkit.estimators.labels import LabelFits, LabelTasks

        scoring = model_selection.for_one_label(self._scoring(model_selection.LOG_LOSS))
        if self._has_legacy_shapes():
            raise InputError("use_legacy_attributes=True has no shapes for many labels. Leave it out.")
        grid, groups = self._grid(), paired(data.X, groups=groups)[1]
        cv = model_selection.splitter(self.cv, groups is not None)  # A generator of folds is read once, here.

        def search(task: Task, tell: Callable[[str], None]) -> tuple[tuning.Results, tuning.Choice]:
            own = replace(self._search(deepcopy(cv), scoring, data.X, task, groups, params), tell=tell, rows=rows)
            return (results := own.results(grid)), self._choice(results)

        with fit_task(self, data, params), thread_pool():
            # A label that cannot be scored gets the largest of these.
            alphas = np.array([LogisticRegression().alpha]) if isinstance(grid, int) else grid
            fits = LabelFits.unfitted(LabelTasks.of(self._setup(), data, alphas, self._l1_ratios()[0]))
            rows = rows_for_folds(fits.tasks.shared.problem, self._l1_ratios(), tuning.FOLDS * len(fits.coef))
            with naming_bad_values(fits.tasks.shared.features):
                tried = search_labels(fits, search)
            fits.solve(None if self.refit else tried.unscored)  # Such a label has no folds to average.
            self._keep_labels(fits, None if self.refit else fits.diagnosis_of_means(MEAN_OF_FOLDS))
            self._keep_search(fits.alphas, fits.l1_ratios, *tried)
            self.coefs_paths_ = None
            self.__dict__.pop("_scores", None)
        return self

    def _search(
        self, cv: Any, scoring: Any, X: Any, task: Task, groups: Any, params: dict[str, Any]
    ) -> tuning.GridSearch:
        for_splitter, for_scorer = self._route_fit(task, groups, params)
        folds = model_selection.split(cv, X, task, for_splitter)
        scorer = model_selection.fold_scorer(scoring, X, task, for_scorer)
        return tuning.GridSearch(task.problem, self._l1_ratios(), folds, scorer)

    def _choice(self, results: tuning.Results) -> tuning.Choice:
        scores, alphas, ratios = results.scores, results.alphas, self._l1_ratios()
        scored = tuning.scored_folds(scores)
        if self.refit:
            r, a = tuning.best(scores, alphas, self.rule == "1se")
            return tuning.Choice(float(alphas[a]), ratios[r], results.thetas[scored, r, a].mean(axis=0), True)
        rs, at = np.transpose([tuning.best(scores[k, None], alphas) for k in scored])
        theta, converged = results.thetas[scored, rs, at].mean(axis=0), bool(results.converged[scored, rs, at].all())
        return tuning.Choice(self._mean_alpha(alphas[at]), float(np.take(ratios, rs).mean()), theta, converged)

    def _conclude(self, task: Task, results: tuning.Results, refit: bool) -> None:
        warn_unconverged(results.converged, results.alphas, ConvergenceWarning)
        alpha, ratio, theta, converged = self._choice(results)
        if refit:
            chosen = task.problem.with_options(alpha=alpha, l1_ratio=ratio)
            self._solve(task._replace(problem=replace(chosen, start=theta)))
        else:
            self._keep(task, theta, Diagnosis(converged, notes=[MEAN_OF_FOLDS]))

        self._keep_search(alpha, ratio, results.alphas, results.scores, results.iterations)
        self.coefs_paths_ = task.coefficients(results.thetas, then_intercept=task.problem.intercept)
        scoring, scored = self._scoring(model_selection.LOG_LOSS), results.scores[tuning.scored_folds(results.scores)]
        self._scores = scoring if isinstance(scoring, str) else "score", scored  # For plots.
        if self._has_legacy_shapes():
            self._use_legacy_shapes()

    def _keep_search(self, alpha: Any, ratio: Any, alphas: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        self.alpha_, self.l1_ratio_, self.alphas_, self.l1_ratios_ = alpha, ratio, alphas, np.array(self._l1_ratios())
        with np.errstate(divide="ignore"):
            self.C_, self.Cs_ = np.reciprocal(alpha) if np.ndim(alpha) else float(np.reciprocal(alpha)), 1 / alphas
        self.scores_, self.n_iter_ = scores, steps

    def _has_legacy_shapes(self) -> bool:
        return not settings.is_unset(self.use_legacy_attributes) and bool(self.use_legacy_attributes)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, **params: Any) -> float:
        """By `scoring` if that was given, otherwise accuracy. For many labels, `scoring` is averaged over them."""
        scorer = model_selection.sklearn_scorer(self._scoring("accuracy"))
        given = {} if sample_weight is None else {"sample_weight": sample_weight}
        if _routes(params):
            given = process_routing(self, "score", **given, **params).scorer.score
        X, y, offset, *others = paired(X, y=y, offset=offset, **given)
        given = dict(zip(given, others, strict=True))
        if self._label_type:
            if settings.is_unset(self.scoring):
                return super().score(X, y, given.get("sample_weight"), offset)
            logits = on_host(self.decision_function(X, offset))
            return model_selection.score_labels(scorer, logits, self._outcomes(y, len(logits)), given)
        if offset is None and not (is_on_device(X) or self.soft_labels):
            return float(scorer(self, X, y, **given))
        logits, given = on_host(self.decision_function(X, offset)), {name: on_host(own) for name, own in given.items()}
        if (shares := self._shares_to_score(on_host(y), len(logits))) is not None:
            return model_selection.score_shares(scorer, logits, shares, given)
        return model_selection.score_logits(scorer, logits, self.classes_, on_host(y), given)

    def get_metadata_routing(self) -> MetadataRouter:
        """What the splitter, the scorer and any callbacks ask for, when scikit-learn's metadata routing is on."""
        to_scorer = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        router = (
            MetadataRouter(owner=type(self).__name__)
            .add_self_request(self)
            .add(
                splitter=model_selection.splitter(self.cv, grouped=True),
                method_mapping=MethodMapping().add(caller="fit", callee="split"),
            )
            .add(scorer=model_selection.sklearn_scorer(self._scoring("accuracy")), method_mapping=to_scorer)
        )
        return self._add_callback_routing(router) if CALLBACKS_ARE_ROUTED else router

    def _route_fit(self, task: Task, groups: Any, params: dict[str, Any]) -> tuple[Any, Any]:
        """The splitter's arguments and the scorer's. As in scikit-learn, class weights count in the score."""
        weight = model_selection.outcome_on_host(task).weight
        grouping = {} if groups is None else {"groups": groups}
        weighting = {"sample_weight": weight} if weight.size else {}
        if not _routes(params):
            return grouping, weighting
        routed = process_routing(self, "fit", **grouping, **weighting, **params)
        return routed.splitter.split, routed.scorer.score

    def _scoring(self, default: str) -> Any:
        return "accuracy" if self.scoring is None else default if settings.is_unset(self.scoring) else self.scoring

    def _grid(self) -> int | np.ndarray:
        grid = settings.grid("alphas", self.alphas)
        if settings.is_unset(self.Cs):
            return grid
        if not isinstance(grid, int) or grid != DEFAULT_ALPHAS:
            raise InputError("Set either alphas or Cs, which are 1/alphas, but not both.")
        if np.ndim(self.Cs) == 0:
            return np.geomspace(*LEGACY_GRID, settings.count("Cs", self.Cs, 1))
        return settings.number_list("Cs", [settings.alpha_from_C("Each of Cs", C) for C in self.Cs])

    def _l1_ratios(self) -> list[float]:
        unset = settings.is_unset(self.l1_ratios)
        if unset and self.penalty == "elasticnet":
            raise InputError('penalty="elasticnet" needs l1_ratios, each from 0 to 1.')
        if self.penalty is None:
            raise InputError("With penalty=None there is nothing to choose. Use LogisticRegression(alpha=0).")
        ratios = [0.0] if unset else settings.number_list("l1_ratios", self.l1_ratios, most=1).tolist()
        return settings.l1_ratios_under(self.penalty, ratios, "l1_ratios")

    def _mean_alpha(self, alphas: np.ndarray) -> float:
        """The mean is taken in the terms that the user chose."""
        with np.errstate(divide="ignore"):
            return float(alphas.mean() if settings.is_unset(self.Cs) else 1 / np.mean(1 / alphas))

    def _use_legacy_shapes(self) -> None:
        """Dicts by class of arrays by fold, alpha and ratio. With l1_ratios=None, that last axis goes."""
        labels = self.classes_[-len(self.coef_) :].tolist()

        def by_alpha(values: np.ndarray) -> np.ndarray:
            return values[:, 0] if settings.is_unset(self.l1_ratios) else values.swapaxes(1, 2)

        self.coefs_paths_ = {label: by_alpha(self.coefs_paths_[:, :, :, k]) for k, label in enumerate(labels)}
        self.scores_ = {label: by_alpha(self.scores_) for label in labels}
        self.n_iter_ = by_alpha(self.n_iter_)[None]
        for name in ("alpha_", "C_", "l1_ratio_"):
            setattr(self, name, np.full(len(labels), getattr(self, name)))


def _routes(params: dict[str, Any]) -> bool:
    require_routing_for(params)
    return routing_enabled()
