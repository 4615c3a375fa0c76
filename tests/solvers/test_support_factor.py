"""The factor that is updated in place, and the Hessian that grows, against ones made afresh."""

import numpy as np
import pytest

from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import Outcome
from logitkit.responses.multinomial import Multinomial
from logitkit.solvers.columns import Penalty
from logitkit.solvers.curvature.hessian import evaluate_with_hessian, hessian_rows
from logitkit.solvers.lasso.proximal_newton import SupportFactor
from logitkit.solvers.objective import Objective


def test_solutions_stay_right_as_members_join_and_leave():
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((400, 250)) * np.geomspace(1e-4, 1e4, 250)
    matrix, support, factor = columns.T @ columns, rng.random(250) < 0.7, SupportFactor()
    for flips in [0, 1, 5, 0, 3, 20, 8, 150, 2, 30, 30, 30]:
        support[rng.choice(250, flips, replace=False)] ^= True
        wanted = rng.standard_normal(250) / np.linalg.norm(columns, axis=0) * support
        np.testing.assert_allclose(factor.solve(matrix, support, matrix @ wanted), wanted, rtol=1e-8)


def test_a_member_that_repeats_another_still_gives_a_solution():
    columns = np.random.default_rng(0).standard_normal((400, 151))
    columns[:, 150] = columns[:, 3]
    matrix, factor = columns.T @ columns, SupportFactor()
    factor.solve(matrix, np.arange(151) < 150, matrix[0])
    solution = factor.solve(matrix, np.ones(151, bool), matrix[3])
    np.testing.assert_allclose(matrix @ solution, matrix[3], atol=1e-8)


@pytest.mark.parametrize("likelihood", [Binary(), Multinomial(3)])
def test_some_rows_of_the_hessian_are_those_of_the_whole(stored, likelihood):
    rng, k, ridge = np.random.default_rng(0), likelihood.n_logits, np.arange(14.0)
    source = MemorySource.of(Block(stored(50)[0], Outcome(1.0 * rng.integers(0, 2, 50))), centred=True)
    objective = Objective(source, Penalty(0 * ridge, ridge), np.ones(14, bool), likelihood)
    theta, chosen = rng.standard_normal((k, 14)) / 5, np.array([2, 3, 10])
    whole = evaluate_with_hessian(objective, theta).extra + np.diag(np.tile(ridge, k))
    wanted = whole.reshape(k, 14, -1)[:, chosen].reshape(3 * k, -1)
    np.testing.assert_allclose(hessian_rows(objective, theta, chosen), wanted, atol=1e-12)
