import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.special import expit, logsumexp, roots_hermitenorm
from scipy.stats import chi2

import logitkit as lk
from tests.deploy.models import quiet
from tests.fitting.effects.grouped import fit, panel
from tests.fitting.test_derivatives import derivative


def laplace(rows, X, factors, coef, roots):
    """Minus the log-likelihood with dense matrices. Each factor is its codes and its random columns."""
    loadings = [
        np.einsum("il,it->ilt", np.equal.outer(codes, np.unique(codes)), Z @ root).reshape(len(X), -1)
        for (codes, Z), root in zip(factors, roots, strict=True)
    ]
    A, y = np.hstack(loadings), rows.y.to_numpy()
    u = np.zeros(A.shape[1])
    for _ in range(12):
        p = expit(z := X @ coef + A @ u)
        hessian = np.eye(len(u)) + A.T * (p * (1 - p)) @ A
        u = u - np.linalg.solve(hessian, A.T @ (p - y) + u)
    return np.sum(np.logaddexp(0, z) - y * z) + u @ u / 2 + np.linalg.slogdet(hessian)[1] / 2


def root_of(model, group):
    deviations = model.random_sd[group].to_numpy()
    return deviations[:, None] * np.linalg.cholesky(model.random_corr(group))


@pytest.mark.usefixtures("one_blas_thread")
@pytest.mark.parametrize("bar", ["|", "||"])
def test_crossed_slopes_are_at_the_maximum_and_have_its_curvature(bar):
    rows = panel(16, 25, 1)
    model, X = lk.fit(f"y ~ x + (x {bar} g) + (1 | h)", rows, quadrature=1), np.vander(rows.x, 2, increasing=True)
    free = np.tril(block_diag(np.ones((2, 2)) if bar == "|" else np.eye(2), 1)) > 0
    factors = [(rows.g.to_numpy(), X), (rows.h.to_numpy(), X[:, :1])]

    def loss(parameters):
        root = np.zeros((3, 3))
        root[free] = parameters[2:]
        return laplace(rows, X, factors, parameters[:2], [root[:2, :2], root[2:, 2:]])

    at = np.append(model.coef, block_diag(root_of(model, "g"), root_of(model, "h"))[free])
    assert loss(at) == pytest.approx(-model.log_likelihood, rel=1e-11)
    np.testing.assert_allclose(derivative(loss, at), 0, atol=1e-6)
    hessian = derivative(lambda moved: derivative(loss, moved), at)
    np.testing.assert_allclose(model.covariance, np.linalg.inv(hessian)[:2, :2], 1e-4, 1e-6)
    assert model.aic == pytest.approx(2 * len(at) + 2 * loss(at))


def integrated(rows, parameters):
    """Minus the log-likelihood of y ~ x + (1 | g), by a plain Gauss-Hermite rule of many points."""
    (nodes, weights), (a, b, sd) = roots_hermitenorm(150), parameters
    z = np.add.outer(a + b * rows.x.to_numpy(), sd * nodes)
    by_group = pd.DataFrame(rows.y.to_numpy()[:, None] * z - np.logaddexp(0, z)).groupby(rows.g.to_numpy()).sum()
    return -logsumexp(by_group, b=weights / weights.sum(), axis=1).sum()


def test_quadrature_reaches_the_exact_likelihood_and_margins_are_the_populations():
    rows, model = panel(), fit("mixed", "x", quadrature=30)
    at = np.append(model.coef, model.random_sd)
    assert integrated(rows, at) == pytest.approx(-model.log_likelihood, rel=1e-10)
    covariance = np.linalg.inv(derivative(lambda moved: derivative(lambda p: integrated(rows, p), moved), at))
    nodes, weights = roots_hermitenorm(80)

    def means(parameters):
        a, b, sd = parameters
        p = expit(np.add.outer(a + b * rows.x.to_numpy(), sd * nodes))
        return np.array([expit(a + b + sd * nodes), b * (p * (1 - p)).mean(axis=0)]) @ weights / weights.sum()

    found, slopes = pd.concat([model.margins("x", {"x": 1}), model.marginal_effects()]), derivative(means, at)
    np.testing.assert_allclose(found.estimate, means(at), 1e-9)
    np.testing.assert_allclose(found.std_err, np.sqrt(np.diag(slopes @ covariance @ slopes.T)), 1e-4)


def test_a_marginal_effect_goes_through_a_random_slope_too():
    rows = panel(16, 25, 1).rename(columns={"x": "t"})
    model, step = lk.fit("y ~ t + (t | g)", rows), 1e-4
    (nodes, weights), root = roots_hermitenorm(80), root_of(model, "g")

    def risk(shift):
        Z = np.column_stack([np.ones(len(rows)), rows.t + shift])
        return np.mean(expit((Z @ model.coef)[:, None] + np.outer(np.linalg.norm(Z @ root, axis=1), nodes)) @ weights)

    wanted = (risk(step) - risk(-step)) / (2 * step) / weights.sum()
    assert model.marginal_effects().estimate["t"] == pytest.approx(wanted, rel=1e-6)


def test_a_slope_needs_no_rescaling():
    rows = panel(16, 25, 1).assign(year=lambda rows: 2000 + 5 * rows.x, income=lambda rows: 4e4 + 1e4 * rows.x)
    tame, *raws = (lk.fit(f"y ~ {name} + ({name} | g)", rows) for name in ("x", "year", "income"))
    for raw, unit in zip(raws, (5, 1e4), strict=True):
        assert raw.log_likelihood == pytest.approx(tame.log_likelihood, rel=1e-10)
        assert raw.random_sd.iloc[1] * unit == pytest.approx(tame.random_sd.iloc[1], rel=1e-5)
        assert raw.marginal_effects().std_err.iloc[0] * unit == pytest.approx(
            tame.marginal_effects().std_err["x"], rel=1e-4
        )


def balanced():
    """Every group of `same` holds the same rows."""
    return pd.concat([panel().assign(same=copy) for copy in range(3)], ignore_index=True)


def test_a_variance_at_its_boundary_is_zero_and_the_fit_is_that_without_it():
    model, without = lk.fit("y ~ x + (1 | same) + (1 | g)", balanced()), lk.fit("y ~ x + (1 | g)", balanced())
    assert model.random_sd["same", "Intercept"] == 0 == model.icc["same"]
    assert (model.random_effects("same") == 0).all(axis=None)
    assert 'singular: the variance of Intercept in "same" is 0' in " ".join(model.diagnosis.notes)
    np.testing.assert_allclose([model.coef, model.std_err], [without.coef, without.std_err], 1e-6)
    assert lk.compare(model, without).p_value == pytest.approx(1, abs=1e-4)


def test_compare_allows_for_the_boundary():
    rows = panel(16, 25, 1)
    plain, intercepts, apart, slopes = (
        lk.fit(f"y ~ x{bars}", rows) for bars in ("", "+ (1 | g)", "+ (x || g)", "+ (x | g)")
    )
    for small, large, shares in (
        (plain, intercepts, [0.5, 0]),
        (intercepts, slopes, [0.5, 0.5]),
        (apart, slopes, [1, 0]),
    ):
        statistic = small.deviance - large.deviance
        assert lk.compare(large, small).p_value == pytest.approx(chi2.sf(statistic, [1, 2]) @ shares, rel=1e-6)
    with pytest.raises(lk.InputError, match="not nested"):
        lk.compare(slopes, lk.fit("y ~ x + (1 | h)", rows))


def test_nesting_is_the_same_as_ids_that_do_not_repeat():
    rows = panel(12, 40).assign(inner=lambda rows: 10 * rows.g + rows.h)
    nested, explicit = lk.fit("y ~ x + (1 | g/h)", rows), lk.fit("y ~ x + (1 | g) + (1 | inner)", rows)
    assert nested.log_likelihood == pytest.approx(explicit.log_likelihood, rel=1e-12)
    assert list(nested.random_effects("g:h").index[4:6]) == ["0:4", "1:0"]
    variances = nested.random_sd.to_numpy() ** 2
    np.testing.assert_allclose(nested.icc, variances / (variances.sum() + np.pi**2 / 3))


def test_a_prediction_says_whether_its_group_is_known():
    model, rows = fit("mixed", "x"), pd.DataFrame({"x": 1.0, "g": [3, 99]})
    with pytest.warns(UserWarning, match='In 1 row the group of "g" is new'):
        found = model.predict_proba(rows, effects="typical")[1]
    np.testing.assert_allclose(found, expit(model.coef.sum() + np.array([model.random_effects("g").Intercept[3], 0])))
    assert list(model.new_groups(rows).g) == [False, True]
    limits = model.margins("x", at={"x": 1.0})[["lower", "upper"]].iloc[0]
    np.testing.assert_allclose(quiet(model.proba_interval, rows), [[np.nan, np.nan], limits])


def test_a_group_without_weight_is_scored_as_a_new_one():
    model = fit("mixed", "x", panel().assign(w=lambda rows: 1 * (rows.g > 0)), weights="w")
    without = fit("mixed", "x", panel().query("g > 0"))
    rows = pd.DataFrame({"x": 2.0, "g": [0, 1, 99]})
    np.testing.assert_allclose(quiet(model.predict_proba, rows), quiet(without.predict_proba, rows), 1e-6)


def test_the_summary_shows_the_variances_in_every_format():
    summary = lk.fit("y ~ x + (x | g)", panel(16, 25, 1)).summary()
    for text in summary.to_text(), summary.to_html(), summary.to_csv():
        assert all(name in text for name in ("sd(x | g)", "corr(Intercept, x | g)", "ICC(g)"))
    assert list(summary.to_dict()["random_sd"]["g"]) == ["Intercept", "x"]


def test_the_caterpillar_shows_each_mode_in_order():
    from matplotlib.figure import Figure

    model = fit("mixed", "x", panel(12, 20))
    ax, modes = lk.plot.caterpillar(model, ax=Figure().add_subplot()), model.random_effects("g").Intercept.sort_values()
    np.testing.assert_array_equal(ax.lines[-1].get_xdata(), modes)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(map(str, modes.index))


def test_too_many_crossed_effects_are_refused():
    n = np.arange(30_000)
    with pytest.raises(lk.InputError, match="crossed factors may have 6,000 random effects"):
        lk.fit("y ~ (1 | a) + (1 | b)", {"y": n % 5 < 2, "a": n % 7001, "b": n % 6007})


def test_effects_that_all_but_decide_the_outcome_get_a_caution_until_they_cannot_be_integrated():
    def with_exceptions(count):
        return panel().assign(y=lambda rows: (rows.g % 2 == 0) ^ (rows.index < count))

    with pytest.warns(lk.DataWarning, match="all but decide the outcome"):
        lk.fit("y ~ x + (1 | g)", with_exceptions(4))
    with pytest.raises(lk.InputError, match="too large for the likelihood to be computed"):
        lk.fit("y ~ x + (1 | g)", with_exceptions(1))


def test_huge_weights_give_the_groups_own_spread_or_are_refused():
    rng = np.random.default_rng(0)
    effects, x = rng.normal(size=20), rng.normal(size=200)
    rows = pd.DataFrame({"g": np.arange(200) % 20, "x": x, "games": 1e10})
    rows["wins"] = (rows.games * expit(x + effects[rows.g])).round()
    model = lk.fit("wins ~ x + (1 | g)", rows, trials="games")
    np.testing.assert_allclose([*model.coef, *model.random_sd], [effects.mean(), 1, effects.std()], 1e-5)
    assert model.std_err["Intercept"] == pytest.approx(effects.std() / np.sqrt(20), rel=1e-3)
    with pytest.raises(lk.InputError, match="lost in rounding"):
        lk.fit("y ~ x + (1 | g)", panel().assign(w=1e14), weights="w", weight_kind="frequency")
