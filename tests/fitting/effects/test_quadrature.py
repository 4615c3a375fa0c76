"""The marginal likelihood, against integrals on a plain grid that knows nothing of modes or curvatures."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import norm

import logitkit as lk
from logitkit.fitting.effects.random import marginal, one_column, quadrature, search
from tests.fitting.effects.grouped import panel
from tests.fitting.test_derivatives import derivative

NODES = np.linspace(-6, 6, 41)
LOG_WEIGHTS = norm.logpdf(NODES) - logsumexp(norm.logpdf(NODES))


def by_group(rows, logits, size):
    """The log-likelihoods of runs of so many rows, for logits that have the rows first."""
    y = rows.y.to_numpy().reshape(-1, *[1] * (logits.ndim - 1))
    return (y * logits - np.log1p(np.exp(logits))).reshape(-1, size, *logits.shape[1:]).sum(axis=1)


def with_slopes(rows, parameters):
    a, b, first, shared, second = parameters
    x, u, v = np.ix_(rows.x, NODES, NODES)
    logs = by_group(rows, a + first * u + x * (b + shared * u + second * v), 6)
    return -logsumexp(logs + LOG_WEIGHTS[:, None] + LOG_WEIGHTS, axis=(1, 2)).sum()


def nested(rows, parameters):
    a, b, outer, inner = parameters
    x, u, v = np.ix_(rows.x, NODES, NODES)
    given_outer = logsumexp(by_group(rows, a + b * x + outer * u + inner * v, 2) + LOG_WEIGHTS, axis=2)
    return -logsumexp(given_outer.reshape(-1, 3, len(NODES)).sum(axis=1) + LOG_WEIGHTS, axis=1).sum()


def curvature(loss, at, step=1e-3):
    def along(move):
        return (loss(at + move) + loss(at - move)) / step**2

    axes, found = step * np.eye(len(at)), np.zeros((len(at), len(at)))
    for j, k in zip(*np.tril_indices(len(at)), strict=True):
        found[j, k] = found[k, j] = (along(axes[j] + axes[k]) - along(axes[j] - axes[k])) / 4
    return found


def short_groups(slope, inner, seed):
    """Groups `g` of six rows, each of three pairs `h`."""
    rng = np.random.default_rng(seed)
    g, h, x = np.arange(300) // 6, np.arange(300) // 2, rng.normal(size=300)
    logits = 1.5 * rng.normal(size=50)[g] + x * (1 + slope * rng.normal(size=50)[g]) + inner * rng.normal(size=150)[h]
    return pd.DataFrame({"g": g, "h": h, "x": x, "y": rng.binomial(1, expit(logits - 0.5))})


def parameters_of(model):
    if len(model.random_sd["g"]) == 1:
        return np.append(model.coef, model.random_sd)
    root = model.random_sd.to_numpy()[:, None] * np.linalg.cholesky(model.random_corr("g"))
    return np.append(model.coef, root[np.tril_indices(2)])


@pytest.mark.parametrize(
    ("bars", "exact", "rows"),
    [("(x | g)", with_slopes, short_groups(1.2, 0, 1)), ("(1 | g/h)", nested, short_groups(0, 1.5, 1))],
    ids=["slopes", "nested"],
)
def test_the_default_is_the_exact_maximum_where_laplaces_is_not(bars, exact, rows):
    default, fine, rough = (lk.fit(f"y ~ x + {bars}", rows, quadrature=points) for points in (None, 30, 1))
    at = parameters_of(fine)

    def loss(parameters):
        return exact(rows, parameters)

    covariance = np.linalg.inv(curvature(loss, at))
    errors = np.sqrt(covariance.diagonal())
    assert loss(at) == pytest.approx(-fine.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(covariance @ derivative(loss, at) / errors, 0, atol=1e-4)
    np.testing.assert_allclose(fine.std_err, errors[:2], 1e-4)
    assert default.log_likelihood == pytest.approx(fine.log_likelihood, abs=0.02)
    assert np.abs((parameters_of(default) - at) / errors).max() < 0.02
    assert np.abs((parameters_of(rough) - at) / errors).max() > 0.2
    np.testing.assert_allclose(default.std_err, fine.std_err, 5e-3)


def test_three_correlated_columns_have_the_exact_likelihood():
    rows = panel(20, 12, 3).sort_values("g")
    model, Z = lk.fit("y ~ x + (x + z | g)", rows, quadrature=12), np.column_stack([np.ones(240), rows.x, rows.z])
    deviations = model.random_sd.to_numpy()
    left, variances, _ = np.linalg.svd(np.outer(deviations, deviations) * model.random_corr("g").to_numpy())
    axis = NODES[::2]
    grid = np.reshape(np.meshgrid(axis, axis, axis), (3, -1))
    logs = by_group(rows, (Z[:, :2] @ model.coef.to_numpy())[:, None] + Z @ (left * np.sqrt(variances)) @ grid, 12)
    density = norm.logpdf(grid).sum(axis=0)
    assert logsumexp(logs + density - logsumexp(density), axis=1).sum() == pytest.approx(model.log_likelihood, abs=2e-3)


@pytest.mark.parametrize("bars", ["(x | g)", "(1 | g/k)", "(1 | g) + (1 | h)"])
def test_weights_are_repeated_rows_however_the_groups_are_cut_into_tiles(bars, monkeypatch):
    rows = panel(24, 15, 2).assign(w=lambda rows: 1 + rows.index % 3)
    repeated = lk.fit(f"y ~ x + {bars}", rows.loc[rows.index.repeat(rows.w)], quadrature=5)
    monkeypatch.setattr(quadrature, "TILE", 40)
    weighted = lk.fit(f"y ~ x + {bars}", rows, weights="w", quadrature=5)
    np.testing.assert_allclose(weighted.random_sd, repeated.random_sd, 1e-4)
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood, rel=1e-7)


@pytest.mark.parametrize("points", [1, 4, 7])
@pytest.mark.parametrize("bar", ["(1 | g)", "(0 + x | g)"])
def test_one_random_column_has_the_numbers_of_the_general_way(bar, points, monkeypatch):
    rows = short_groups(1.2, 0, 3).sample(frac=1, random_state=0).assign(w=lambda rows: rows.index % 4)

    def numbers():
        model = lk.fit(f"y ~ x + {bar}", rows.assign(o=rows.h / 99), offset="o", weights="w", quadrature=points)
        return np.hstack([model.coef, model.std_err, model.random_sd, model.log_likelihood, model.df])

    monkeypatch.setattr(one_column, "SPAN_ROWS", 40)
    found = numbers()
    monkeypatch.setattr(one_column, "MOST_VALUES", 0)
    np.testing.assert_allclose(found, numbers(), 1e-6)


@pytest.mark.parametrize("bars", ["(x | g)", "(1 | g) + (1 | h)"])
def test_the_savings_of_a_large_model_leave_its_numbers(bars, monkeypatch):
    full = lk.fit(f"y ~ x + {bars}", panel(16, 25, 1), quadrature=1)
    monkeypatch.setattr(search, "COSTLY", 0)
    monkeypatch.setattr(marginal, "DEAR_FACTOR", 0)
    saving = lk.fit(f"y ~ x + {bars}", panel(16, 25, 1), quadrature=1)
    np.testing.assert_allclose([saving.coef, saving.std_err], [full.coef, full.std_err], 2e-6)


def test_the_summary_and_the_file_keep_the_points(tmp_path):
    model = lk.fit("y ~ x + (1 | g)", panel(), quadrature=7)
    model.save(tmp_path / "model.json")
    assert "adaptive quadrature with 7 points" in str(lk.load(tmp_path / "model.json"))
    assert "Laplace's approximation" in str(lk.fit("y ~ x + (1 | g)", panel(), quadrature=1))


def test_tests_hold_likelihoods_of_like_accuracy_against_each_other():
    rows = short_groups(1.2, 1.5, 2)

    def statistics(points):
        small, large = (lk.fit(f"y ~ x + (1 | {groups})", rows, quadrature=points) for groups in ("g", "g/h"))
        return [lk.compare(small, large).statistic, large.term_tests().statistic["x"]]

    np.testing.assert_allclose(statistics(None), statistics(25), atol=0.05)


def test_a_costly_default_has_the_numbers_of_its_rule_in_full(monkeypatch):
    rows = short_groups(1.2, 0, 1)
    full = lk.fit("y ~ x + (x | g)", rows)
    monkeypatch.setattr(search, "COSTLY", 0)
    monkeypatch.setattr(search, "VERY_COSTLY", 0)
    thrifty = lk.fit("y ~ x + (x | g)", rows)
    np.testing.assert_allclose(parameters_of(thrifty), parameters_of(full), 1e-5)
    np.testing.assert_allclose(thrifty.std_err, full.std_err, 1e-3)


def test_crossed_factors_lose_most_of_laplaces_error():
    """The exact likelihood is a plain grid over the two items' effects, around one over each person's."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"person": np.arange(160) // 2, "item": np.arange(160) % 2})
    rows["y"] = rng.binomial(1, expit(2 * rng.normal(size=80)[rows.person] + 2 * rows.item - 1))
    patterns = rows.y.to_numpy().reshape(-1, 2) @ [1, 2]
    items = np.linspace(-5, 5, 101)

    def error(model):
        (intercept,), (of_person, of_item) = model.coef, model.random_sd
        p = expit(intercept + np.add.outer(of_item * items, of_person * NODES))
        joint = [(a * np.exp(LOG_WEIGHTS)) @ b.T for b in (1 - p, p) for a in (1 - p, p)]
        logs = np.tensordot(np.bincount(patterns, minlength=4), np.log(joint), 1)
        prior = norm.logpdf(items) - logsumexp(norm.logpdf(items))
        return abs(logsumexp(logs + prior[:, None] + prior) - model.log_likelihood)

    default, rough = (lk.fit("y ~ (1 | person) + (1 | item)", rows, quadrature=points) for points in (None, 1))
    assert error(default) < error(rough) / 4
