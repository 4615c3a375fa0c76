import numpy as np
import pytest

from logitkit.fitting.softmax.loss import Exact
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import Outcome
from logitkit.solvers.columns import Penalty
from logitkit.solvers.objective import Objective
from logitkit.solvers.smooth.flat import polish
from logitkit.solvers.solution import Stopping


@pytest.mark.parametrize("error", [1e-2, 1e-4, 1e-6])
def test_a_rough_answer_is_polished_to_the_errors_of_a_two_by_two_table(error):
    counts = np.array([30.0, 10, 5, 40])
    rows = Block(from_array(np.array([[0.0], [0], [1], [1]])), Outcome(np.array([0.0, 1, 0, 1]), counts))
    objective = Objective(MemorySource.of(rows, centred=False), Penalty.none(1), np.ones(2, bool), Binary())
    exact = np.log([[10 / 30, 30 * 40 / (10 * 5)]])
    optimum = polish(Exact(objective), exact + error, Stopping())
    assert optimum.reached
    np.testing.assert_allclose(optimum.theta, exact, rtol=1e-12)
    np.testing.assert_allclose(optimum.hessian.inverse[1, 1], (1 / counts).sum(), rtol=2e-7)
