"""On a CUDA device: ours against PyTorch's L-BFGS, in one process. Without one the rows are left out."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import logitkit as lk
from benchmarks.kinds import OUR_GAP, ROUGH_GAP, Options
from benchmarks.results import Result, duration, megabytes, times

RUNS, CHUNK = 3, 2**20


@dataclass(frozen=True)
class OnDevice:
    n: int
    p: int
    classes: int
    dtype: str

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        if not find_spec("torch") or not (torch := __import__("torch")).cuda.is_available():
            print(f"{name} needs PyTorch and a GPU, and is left out.", file=sys.stderr)
            return
        X, y = self.data("cuda")
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        seconds, fit = _timed(lambda: lk.LogisticRegression().fit(X, y), torch.cuda.synchronize)
        above = torch.cuda.max_memory_allocated() - before
        ours = objective(X, y, *(torch.asarray(a, device=X.device) for a in (fit.coef_, fit.intercept_)))
        for steps in (10 * 2**doubling for doubling in range(9)):  # The fewest that reach the accuracy.
            theirs, found = _timed(lambda steps=steps: lbfgs(X, y, len(fit.coef_), steps), torch.cuda.synchronize)
            if (gap := objective(X, y, *found) / ours - 1) <= ROUGH_GAP:
                break
        yield Result(
            name,
            duration(seconds),
            f"PyTorch's L-BFGS, both on {torch.cuda.get_device_name()}",
            duration(theirs),
            times(theirs / seconds),
            f"{megabytes(X.nbytes)} + {megabytes(above)}",
            speedup=round(theirs / seconds, 3),
            right=bool(fit.diagnosis_.converged and gap > -OUR_GAP),
            notes=f"PyTorch is at {gap:.0e} after {steps} steps",
        )

    def data(self, device: str) -> tuple[Any, Any]:
        """As `workloads.multi`."""
        import torch

        torch.manual_seed(0)
        X = torch.randn(self.n, self.p, dtype=getattr(torch, self.dtype), device=device)
        for j in range(1, self.p):
            X[:, j] = 0.8 * X[:, j - 1] + 0.6 * X[:, j]
        z = X @ torch.randn(self.p, self.classes, dtype=X.dtype, device=device)
        return X, (2 * z / z.std() - torch.empty_like(z).exponential_().log()).argmax(1)


def _loss(z: Any, y: Any) -> Any:
    from torch.nn import functional

    if z.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(z[:, 0], y.to(z.dtype), reduction="sum")
    return functional.cross_entropy(z, y, reduction="sum")


def objective(X: Any, y: Any, coef: Any, intercept: Any) -> float:
    coef, parts = coef.double(), zip(X.split(CHUNK), y.split(CHUNK), strict=True)
    return float(sum(_loss(x.double() @ coef.T + intercept, own) for x, own in parts) + (coef**2).sum() / 2)


def lbfgs(X: Any, y: Any, n_logits: int, steps: int) -> tuple[Any, Any]:
    import torch

    coef, intercept = X.new_zeros(n_logits, X.shape[1], requires_grad=True), X.new_zeros(n_logits, requires_grad=True)
    solver = torch.optim.LBFGS(
        [coef, intercept],
        1,
        steps,
        tolerance_grad=0,
        tolerance_change=0,
        history_size=20,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Any:
        solver.zero_grad()
        value = (_loss(X @ coef.T + intercept, y) + (coef**2).sum() / 2) / len(X)
        value.backward()
        return value

    solver.step(closure)
    return coef.detach(), intercept.detach()


def _timed(work: Callable[[], Any], wait: Callable[[], None]) -> tuple[float, Any]:
    times = []
    for _ in range(RUNS):
        wait()
        start, found = time.perf_counter(), work()
        wait()
        times.append(time.perf_counter() - start)
    return min(times), found
