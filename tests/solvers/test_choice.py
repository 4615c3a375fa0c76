"""Which solvers each shape of problem gets, as the table in docs/methods.md has it."""

import numpy as np
import pytest
from scipy import sparse

from logitkit.matrices.building import from_array, from_codes, from_scipy
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.parts import Codes
from logitkit.matrices.source import Block
from logitkit.matrices.sparse import Sparse
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import Outcome
from logitkit.responses.multinomial import Multinomial
from logitkit.solvers.columns import Penalty
from logitkit.solvers.objective import Objective
from logitkit.solvers.smooth import choice


def dense(n, p):
    return from_array(np.broadcast_to(np.ones(p), (n, p)))


def scattered(n, p):
    return from_scipy(sparse.eye_array(n, p))


def category(n, levels):
    return from_codes([Codes(np.arange(n) % levels, levels)], n)


def solvers(X, classes, ridge=1.0):
    """Their names. Only shapes decide, so the outcome may be empty."""
    source, width = MemorySource(Block(X, Outcome(np.empty(0))), np.zeros(X.shape[1])), X.shape[1] + 1
    penalty = Penalty(np.zeros(width), np.full(width, ridge))
    likelihood = Binary() if classes == 2 else Multinomial(classes)
    turns = choice._turns(Objective(source, penalty, np.ones(width, bool), likelihood), None, lambda _: 0.0)
    assert turns[-1].patience == np.inf
    names = [getattr(turn.solver, "func", turn.solver).__name__ for turn in turns]
    return [
        turn.solver.args[0].structure.name if name == "quasi_newton" else name
        for name, turn in zip(names, turns, strict=True)
    ]


@pytest.mark.parametrize(
    ("storage", "shape", "classes", "expected"),
    [
        (dense, (1000, 10), 2, ["newton"]),
        (dense, (100_000, 100), 2, ["WHOLE", "newton"]),
        (category, (100_000, 2000), 2, ["ARROW", "newton"]),
        (dense, (10_000, 2000), 2, ["DIAGONAL", "WHOLE", "newton"]),
        (dense, (100_000, 50), 10, ["WHOLE", "newton_cg", "newton"]),
        (dense, (100, 5000), 4, ["DIAGONAL", "newton_cg", "DIAGONAL"]),
        (dense, (60_000, 784), 10, ["newton_cg", "WHOLE"]),
        (scattered, (10_000, 50_000), 2, ["newton_cg", "newton_cg"]),
    ],
)
def test_each_shape_gets_its_solvers(storage, shape, classes, expected):
    assert solvers(storage(*shape), classes) == expected


def test_without_a_ridge_an_affordable_hessian_comes_before_conjugate_gradients():
    assert solvers(dense(100_000, 50), 10, ridge=0.0) == ["WHOLE", "newton"]


def test_a_hessian_that_is_cheap_beside_a_pass_but_too_large_to_keep_leaves_a_solver():
    rows = 10**8
    X = Sparse(np.broadcast_to(np.int32(0), rows + 1), np.empty(0, np.int32), None, 7000)
    assert solvers(X, 2) == ["newton_cg", "newton_cg"]
