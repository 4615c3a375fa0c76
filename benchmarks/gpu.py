"""On a CUDA device: ours against PyTorch's L-BFGS, in one process. Without one the rows are left out."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import joblib

import logitkit as lk
from benchmarks.cores import least_time
from benchmarks.kinds import OUR_GAP, ROUGH_GAP, Data, Options
from benchmarks.results import Result, duration, megabytes, times
from benchmarks.workloads import Problem

CHUNK = 2**20  # Rows in float64 at a time.
MOST_STEPS = 3000
HISTORIES = 5, 10, 20  # The steps that L-BFGS remembers. The fastest counts.


def generated(n: int, p: int, classes: int, dtype: str) -> Problem:
    """As `workloads.multi`, but made on the device."""
    import torch

    torch.manual_seed(0)
    X = torch.randn(n, p, dtype=getattr(torch, dtype), device="cuda")
    for j in range(1, p):
        X[:, j] = 0.8 * X[:, j - 1] + 0.6 * X[:, j]
    z = X @ torch.randn(p, classes, dtype=X.dtype, device="cuda")
    return Problem(X, (2 * z / z.std() - torch.empty_like(z).exponential_().log()).argmax(1), alpha=1.0)


def moved(data: Data) -> Problem:
    import torch

    problem = joblib.load(data())
    return Problem(torch.tensor(problem.X, device="cuda"), torch.tensor(problem.y, device="cuda").long(), problem.alpha)


@dataclass(frozen=True)
class OnDevice:
    data: Callable[[], Problem]
    float64: bool = False  # For the peer, where float32 stalls short of the accuracy.

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        if not find_spec("torch") or not (torch := __import__("torch")).cuda.is_available():
            print(f"{name} needs PyTorch and a GPU, and is left out.", file=sys.stderr)
            return
        problem = self.data()
        X, model = problem.X, lk.LogisticRegression(alpha=problem.alpha)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        seconds = least_time(lambda: model.fit(X, problem.y), torch.cuda.synchronize)
        above = torch.cuda.max_memory_allocated() - before
        ours = objective(problem, *(torch.asarray(a, device=X.device) for a in (model.coef_, model.intercept_)))

        def race(history: int) -> tuple[float, float, int, int]:
            peer = Lbfgs(replace(problem, X=X.double()) if self.float64 else problem, len(model.coef_), history)
            steps = peer.steps_to(ours * (1 + ROUGH_GAP))
            taken = least_time(lambda: peer.run(steps), torch.cuda.synchronize)
            return taken, objective(problem, *peer.theta) / ours - 1, steps, history

        theirs, gap, steps, history = min(map(race, HISTORIES))
        yield Result(
            name,
            duration(seconds),
            f"PyTorch {torch.__version__.rsplit('.', 1)[0]} on {torch.cuda.get_device_name()}",
            duration(theirs),
            times(theirs / seconds),
            f"{megabytes(X.nbytes)} + {megabytes(above)}",
            speedup=round(theirs / seconds, 3),
            right=bool(model.diagnosis_.converged and gap > -OUR_GAP),
            notes=f"PyTorch is at {gap:.0e} after {steps} steps, remembering {history}",
        )


def _loss(z: Any, y: Any) -> Any:
    from torch.nn import functional

    if z.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(z[:, 0], y.to(z.dtype), reduction="sum")
    return functional.cross_entropy(z, y, reduction="sum")


def objective(problem: Problem, coef: Any, intercept: Any) -> float:
    coef, parts = coef.detach().double(), zip(problem.X.split(CHUNK), problem.y.split(CHUNK), strict=True)
    loss = sum(_loss(X.double() @ coef.T + intercept.detach(), y) for X, y in parts)
    return float(loss + problem.alpha * (coef**2).sum() / 2)


class Lbfgs:
    """The few lines that a user of PyTorch would write, in the type of X."""

    def __init__(self, problem: Problem, n_logits: int, history: int) -> None:
        self._problem, self._n_logits, self._history = problem, n_logits, history

    def steps_to(self, ceiling: float) -> int:
        """The fewest that bring the objective under it."""

        def watch(step: int) -> None:
            if objective(self._problem, *self.theta) <= ceiling:
                raise StopIteration(step)

        try:
            self.run(MOST_STEPS, watch)
        except StopIteration as reached:
            return reached.value
        raise RuntimeError("PyTorch did not reach the accuracy.")

    def run(self, steps: int, watch: Callable[[int], None] | None = None) -> None:
        import torch

        X, y, alpha, k = self._problem.X, self._problem.y, self._problem.alpha, self._n_logits
        coef, intercept = self.theta = [X.new_zeros(shape, requires_grad=True) for shape in ((k, X.shape[1]), k)]
        limits = {"max_iter": steps, "max_eval": 10 * steps, "tolerance_grad": 0, "tolerance_change": 0}
        solver = torch.optim.LBFGS(self.theta, history_size=self._history, line_search_fn="strong_wolfe", **limits)

        def closure() -> Any:
            if watch:
                watch(solver.state[coef].get("n_iter", 0))
            solver.zero_grad()
            value = (_loss(X @ coef.T + intercept, y) + alpha * (coef**2).sum() / 2) / len(X)
            value.backward()
            return value

        solver.step(closure)
