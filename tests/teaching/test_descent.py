import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, logsumexp, softmax

from logitkit.matrices.building import from_array, from_scipy
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.source import Block
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.responses.multinomial import Multinomial
from logitkit.teaching import descent
from logitkit.teaching.descent import Landscape, Schedule, Trail, descend
from logitkit.teaching.descent_review import greatest_curvature, loss_on_grid, newton_way


def mixed(X):
    is_dense = np.arange(X.shape[1]) % 2 == 1
    return Mixed(from_array(X[:, is_dense].copy()), from_scipy(sparse.csr_array(X[:, ~is_dense])), is_dense)


STORAGES = {
    "rows": from_array,
    "columns": lambda X: from_array(np.asfortranarray(X)),
    "sparse": lambda X: from_scipy(sparse.csr_array(X)),
    "mixed": mixed,
}


def problem(n, p, classes, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.6)
    start = rng.normal(size=(1 if classes == 2 else classes, p + 1))
    return X, rng.integers(classes, size=n), rng.uniform(0, 2, n), start


def landscape(X, y, weight=ABSENT, classes=2, alpha=0.0, intercept=True, storage=from_array):
    likelihood = Binary() if classes == 2 else Multinomial(classes)
    return Landscape(Block(storage(X), Outcome(y.astype(float), weight)), likelihood, alpha, intercept)


def mean_loss(X, y, weight, theta, alpha):
    z = X @ theta[:, 1:].T + theta[:, 0]
    z = np.column_stack([np.zeros(len(z)), z]) if len(theta) == 1 else z
    loss = weight @ (logsumexp(z, axis=1) - z[np.arange(len(y)), y])
    return (loss + alpha / 2 * (theta[:, 1:] ** 2).sum()) / weight.sum()


def textbook(X, y, weight, theta, schedule, alpha, intercept, passes, shuffler):
    n, batch, way = len(y), schedule.batch_size or len(y), [theta]
    for made in range(passes):
        order = shuffler.permutation(n)
        for first in range(0, n, batch):
            rows = order[first : first + batch]
            z = X[rows] @ theta[:, 1:].T + theta[:, 0]
            error = expit(z) - y[rows, None] if len(theta) == 1 else softmax(z, 1) - np.eye(len(theta))[y[rows]]
            error *= weight[rows, None]
            gradient = np.column_stack(
                [intercept * error.sum(0), error.T @ X[rows] + alpha * len(rows) / n * theta[:, 1:]]
            )
            if schedule.averaged:
                gradient /= len(rows) * weight.mean()
            theta = theta - schedule.rate / (1 + schedule.decay * (made + first / n)) * gradient
        way.append(theta)
    return np.array(way)


def assert_follows_the_textbook(n, p, classes, schedule, alpha, intercept, storage):
    X, y, weight, start = problem(n, p, classes)
    trail = Trail(start)
    descend(landscape(X, y, weight, classes, alpha, intercept, storage), schedule, trail, 4, np.random.default_rng(1))
    way = textbook(X, y, weight, start, schedule, alpha, intercept, 4, np.random.default_rng(1))
    history = trail.history()
    np.testing.assert_allclose(history.coef, way[..., 1:], rtol=1e-10, atol=1e-11)
    np.testing.assert_allclose(history.intercept, way[..., 0], rtol=1e-10, atol=1e-11)
    np.testing.assert_allclose(history.loss, [mean_loss(X, y, weight, theta, alpha) for theta in way], rtol=1e-10)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("n", "batch"), [(50, None), (50, 1), (50, 7), (3000, None), (3000, 64)])
def test_every_storage_and_batch_takes_the_textbook_steps(storage, classes, n, batch):
    schedule = Schedule(0.3, decay=0.5, batch_size=batch)
    assert_follows_the_textbook(n, 5, classes, schedule, 2.0, True, STORAGES[storage])


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(2, 30),
    p=st.integers(1, 20),
    classes=st.integers(2, 4),
    schedule=st.builds(Schedule, st.just(0.05), st.sampled_from([0.0, 1.0]), st.integers(1, 40), st.booleans()),
    alpha=st.sampled_from([0.0, 3.0]),
    intercept=st.booleans(),
)
def test_any_shape_and_schedule_takes_the_textbook_steps(n, p, classes, schedule, alpha, intercept):
    assert_follows_the_textbook(n, p, classes, schedule, alpha, intercept, from_array)


@pytest.mark.parametrize("shrink", [0.0, 1e-3, -0.5])
def test_a_penalty_that_wipes_out_or_flips_the_coefficients_at_each_step_loses_no_digits(shrink):
    schedule = Schedule(0.5, batch_size=1, averaged=False)
    assert_follows_the_textbook(128, 5, 2, schedule, 256 * (1 - shrink), True, STORAGES["sparse"])


def test_it_stops_short_of_overflow():
    X, y, _, start = problem(20, 3, 2)
    trail = Trail(start)
    assert descend(landscape(X, y, alpha=100.0), Schedule(50.0), trail, 1000, None) is None
    assert 0 < trail.passes < 1000
    assert np.isfinite(trail.history().loss).all()


def test_a_long_history_is_bounded_and_keeps_its_early_steps_and_its_end():
    trail = Trail(np.zeros((1, 2)))
    trail.begin(0.0)
    for first in range(1, 300_000, 999):
        passes = np.arange(first, first + 999.0)
        trail.extend(np.tile(passes[:, None, None], 2), passes)
    history = trail.history()
    assert len(history.loss) <= descent.MOST_ENTRIES
    np.testing.assert_array_equal(history.iterations[:1000], np.arange(1000))
    np.testing.assert_array_equal(history.loss, history.iterations)
    np.testing.assert_array_equal(history.coef[:, 0, 0], history.coef_iterations)
    assert history.iterations[-1] == history.coef_iterations[-1] == trail.passes


def test_a_wide_model_keeps_every_loss_but_few_coefficients():
    trail = Trail(np.zeros((1, 400_000)))
    trail.begin(0.0)
    for _ in range(21):
        trail.extend(trail.theta[None], np.zeros(1))
    history = trail.history()
    assert len(history.loss) == 22
    assert len(history.coef) <= descent.FEWEST_ENTRIES
    assert history.coef_iterations[[0, -1]].tolist() == [0, 21]


@pytest.mark.parametrize("intercept", [True, False])
def test_greatest_curvature_is_that_of_the_hessian_at_zero(intercept):
    X, y, weight, _ = problem(200, 4, 2)
    X[:, 0] += 1
    design = np.column_stack([np.full(200, intercept), X])
    expected = np.linalg.eigvalsh(design.T * weight @ design / 4).max() + 3
    assert greatest_curvature(landscape(X, y, weight, 2, 3.0, intercept)) == pytest.approx(expected, rel=1e-4)


def test_newtons_way_is_the_plain_iteration_where_that_needs_no_damping():
    X, y, weight, _ = problem(200, 3, 2)
    thetas, losses = newton_way(landscape(X + 2, y, weight), np.zeros((1, 4)))
    design, theta = np.column_stack([np.ones(200), X + 2]), np.zeros(4)
    for step in (1, 2):
        p = expit(design @ theta)
        theta = theta - np.linalg.solve(design.T * (weight * p * (1 - p)) @ design, design.T @ (weight * (p - y)))
        np.testing.assert_allclose(thetas[step, 0], theta, rtol=1e-9)
        assert losses[step] == pytest.approx(mean_loss(X + 2, y, weight, theta[None], 0), rel=1e-12)


@pytest.mark.parametrize("pair", [[2, 0], [1, 3]])
def test_the_surface_is_the_loss_with_the_other_parameters_held(pair):
    X, y, weight, theta = problem(30, 3, 2)
    surface = loss_on_grid(landscape(X, y, weight, alpha=2.0), theta, pair, np.array([0.0, 1, 2]), np.array([-1.0, 3]))
    theta[0, pair] = 2, -1
    assert surface[0, 2] == pytest.approx(mean_loss(X, y, weight, theta, 2.0), rel=1e-12)
