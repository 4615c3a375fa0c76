"""The peers in Python. Each imports its library itself, as they live in different environments."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks.contenders import job
from benchmarks.contenders.job import Job
from benchmarks.data import Coded, Table
from benchmarks.workloads import Labels, Problem, lasso_grid

MAX_ITER = 10_000  # so that only the tolerance stops a solver


def _arguments(problem: Problem) -> dict[str, Any]:
    C = 1 / problem.alpha if problem.alpha else np.inf
    return {"C": C, "l1_ratio": problem.l1_ratio, "max_iter": MAX_ITER}


def _matrix(problem: Problem, float64: bool) -> Any:
    """A peer that computes in X's own type may need float64 to reach the accuracy. The copy is not timed."""
    return problem.X.astype(float) if float64 else problem.X


def sklearn(problem: Problem, float64: bool = False, **settings: Any) -> Job:
    from sklearn.linear_model import LogisticRegression

    return job.fit_job(LogisticRegression(**_arguments(problem), **settings), problem, _matrix(problem, float64))


def intelex(problem: Problem, float64: bool = False, **settings: Any) -> Job:
    from sklearnex.linear_model import LogisticRegression

    return job.fit_job(LogisticRegression(**_arguments(problem), **settings), problem, _matrix(problem, float64))


def sklearn_standardised(problem: Problem, tol: float) -> Job:
    """It has no penalty by column: so L-BFGS on standardised columns, then Newton on the true problem."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    def run() -> Any:
        scaler = StandardScaler()
        model = LogisticRegression(**_arguments(problem), warm_start=True)
        model.fit(scaler.fit_transform(problem.X), problem.y)
        model.coef_ /= scaler.scale_
        model.intercept_ -= model.coef_ @ scaler.mean_
        return model.set_params(solver="newton-cholesky", tol=tol).fit(problem.X, problem.y)

    return Job(run, lambda model: problem.objective(model.coef_, model.intercept_))


def sklearn_cv(problem: Problem, **settings: Any) -> Job:
    from sklearn.linear_model import LogisticRegressionCV

    fixed = {"scoring": "neg_log_loss", "max_iter": MAX_ITER, "use_legacy_attributes": False}
    return job.cv_job(LogisticRegressionCV(Cs=1 / job.cv_alphas(problem), **fixed, **settings), problem)


def sklearn_errors(problem: Problem, accelerated: bool = False, **settings: Any) -> Job:
    """It gives no standard errors, so NumPy adds them."""
    fit = (intelex if accelerated else sklearn)(problem, **settings)

    def run() -> Any:
        model = fit.run()
        hessian = job.information(problem.X, model.intercept_[0], model.coef_[0])
        model.std_err = np.sqrt(np.diag(np.linalg.inv(hessian)))
        return model

    return Job(run, fit.objective)


def sklearn_sgd(problem: Problem, **settings: Any) -> Job:
    from sklearn.linear_model import SGDClassifier

    model = SGDClassifier("log_loss", penalty=None, max_iter=1, tol=None, random_state=0, **settings)
    return Job(lambda: model.fit(problem.X, problem.y))


def sklearn_one_row(problem: Problem) -> Job:
    model, row = sklearn(problem).run(), problem.X[:1]
    return Job(lambda: model.predict_proba(row))


def sklearn_one_dict(table: Table) -> Job:
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    rows = job.as_dicts(table.frame)
    model = make_pipeline(DictVectorizer(sparse=False), LogisticRegression(solver="newton-cholesky"))
    model.fit(rows, table.frame["y"])
    return Job(lambda: model.predict_proba(rows[0]))


def _liblinear_fit(rows: Any, problem: Problem, tol: float, threads: int) -> tuple[np.ndarray, float]:
    """-B 1 -R gives an intercept with no penalty."""
    from liblinear.liblinearutil import train

    solver = 6 if problem.l1_ratio else 0
    model = train(rows, f"-q -s {solver} -B 1 -R -c {1 / problem.alpha} -e {tol} -m {threads}")
    theta = np.ctypeslib.as_array(model.w, (rows.n,)) * model.label[0]  # Its logits favour the first label.
    return theta[:-1], theta[-1]


def liblinear(problem: Problem, tol: float, threaded: bool = True) -> Job:
    """The multicore LIBLINEAR. Copying the rows to its own layout is not timed."""
    from liblinear import liblinear

    rows, threads = liblinear.problem(2.0 * problem.y - 1, problem.X, bias=1), os.cpu_count() if threaded else 1
    return Job(lambda: _liblinear_fit(rows, problem, tol, threads), lambda fit: problem.objective(*fit))


def liblinear_labels(problem: Labels, tol: float, side_by_side: bool) -> Job:
    """A loop over the labels, which gives the threads a label each, or gives them all to each label in turn."""
    from liblinear import liblinear

    rows, cores = liblinear.problem(np.ones(problem.X.shape[0]), problem.X, bias=1), os.cpu_count()

    def fit(y: np.ndarray) -> tuple[np.ndarray, float]:
        own = rows.copy()
        own.y = np.ctypeslib.as_ctypes(2.0 * y - 1)
        return _liblinear_fit(own, problem, tol, 1 if side_by_side else cores)

    def run() -> list[tuple[np.ndarray, float]]:
        with ThreadPoolExecutor(cores if side_by_side else 1) as pool:
            return list(pool.map(fit, problem.y.T.toarray()))

    return Job(run, lambda fits: problem.objective(*zip(*fits, strict=True)))


def _glum(tol: float, **settings: Any) -> Any:
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="binomial", gradient_tol=tol, max_iter=MAX_ITER, **settings)


def glum(problem: Problem, tol: float, **settings: Any) -> Job:
    """It standardises by itself with the matching penalty, and takes categories as codes."""
    if problem.bounds is not None:
        settings |= dict(zip(("lower_bounds", "upper_bounds"), problem.bounds, strict=True))
    model = _glum(tol, alpha=problem.alpha / len(problem.y), l1_ratio=problem.l1_ratio, **settings)
    return job.fit_job(model, problem, problem.frame if isinstance(problem, Coded) else None)


def glum_errors(problem: Problem, tol: float, **settings: Any) -> Job:
    model = _glum(tol, alpha=0, robust=False, **settings)
    return Job(
        lambda: model.fit(problem.X, problem.y, store_covariance_matrix=True),
        lambda _: problem.objective(model.coef_, model.intercept_),
    )


def glum_formula(table: Table, tol: float, alpha: float = 0, **settings: Any) -> Job:
    """With aliased columns it needs a trace of a ridge. It is still judged by the likelihood alone."""
    model = _glum(tol, alpha=alpha, robust=False, drop_first=True, formula=f"y ~ {table.terms}", **settings)
    return Job(
        lambda: model.fit(table.frame, store_covariance_matrix=True),
        lambda _: job.log_loss(table.frame["y"], model.predict(table.frame)),
    )


def statsmodels(problem: Problem, **settings: Any) -> Job:
    from statsmodels.api import Logit

    X = np.column_stack([np.ones(len(problem.y)), problem.X])
    return Job(
        lambda: Logit(problem.y, X, check_rank=False).fit(disp=0, maxiter=MAX_ITER, **settings),
        lambda fit: problem.objective(fit.params[1:], fit.params[:1]),
    )


def statsmodels_formula(table: Table, **settings: Any) -> Job:
    from statsmodels.formula.api import logit

    formula = f"y ~ {table.terms}".replace("log(", "np.log(")
    return Job(
        lambda: logit(formula, table.frame, check_rank=False).fit(disp=0, maxiter=MAX_ITER, **settings),
        lambda fit: job.log_loss(table.frame["y"], fit.predict()),
    )


def firthmodels(problem: Problem, tol: float, **settings: Any) -> Job:
    from firthmodels import FirthLogisticRegression

    def run() -> Any:
        model = FirthLogisticRegression(gtol=tol, xtol=tol, **settings).fit(problem.X, problem.y)
        model.conf_int(method="pl")
        return model

    return Job(run, lambda model: job.firth_objective(problem, model.intercept_, model.coef_), compiles=True)


def skglm(problem: Problem, tol: float) -> Job:
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(problem.alpha / len(problem.y), tol=tol, max_iter=MAX_ITER)
    return job.fit_job(model, problem, compiles=True)


def skglm_path(problem: Problem, tol: float) -> Job:
    from skglm.datafits import Logistic
    from skglm.penalties import L1
    from skglm.solvers import ProxNewton

    X, signs, alphas = problem.X, 2.0 * problem.y - 1, lasso_grid(problem.X, problem.y)

    def run() -> np.ndarray:
        solver, path = ProxNewton(tol=tol, max_iter=MAX_ITER), [np.zeros(X.shape[1] + 1)]
        for alpha in alphas / len(X):
            start = path[-1].copy()
            path.append(solver.solve(X, signs, Logistic(), L1(alpha), start, X @ start[:-1] + start[-1])[0])
        return np.array(path[1:])

    return Job(run, lambda w: job.path_objectives(problem, alphas, w[:, :-1], w[:, -1]), compiles=True)


def adelie(problem: Problem, tol: float, path: bool = False, threaded: bool = False) -> Job:
    import adelie as ad

    alphas = lasso_grid(problem.X, problem.y) if path else np.array([problem.alpha])
    threads = (os.cpu_count() or 1) if threaded else 1
    settings = {"tol": tol, "irls_tol": tol, "n_threads": threads, "early_exit": False, "progress_bar": False}

    def run() -> Any:
        X, family = ad.matrix.dense(problem.X, n_threads=threads), ad.glm.binomial(problem.y.astype(float))
        return ad.grpnet(X, family, lmda_path=alphas / len(problem.y), **settings)

    return Job(run, lambda fit: job.path_objectives(problem, alphas, fit.betas.toarray(), fit.intercepts))


def numpy_descent(problem: Problem) -> Job:
    def run() -> tuple[np.ndarray, float]:
        X, y, w, b = problem.X, problem.y.astype(float), np.ones(2), 4.0
        step = 0.001 / len(y)
        for _ in range(10_000):
            residual = expit(X @ w + b) - y
            w -= step * (residual @ X)
            b -= step * residual.sum()
        return w, b

    return Job(run, lambda end: problem.objective(*end))
