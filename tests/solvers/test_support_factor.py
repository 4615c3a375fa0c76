"""The factor that is updated in place, against ones made afresh."""

import numpy as np

from logitkit.solvers.lasso.proximal_newton import SupportFactor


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
