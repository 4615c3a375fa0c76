"""Cluster errors, against their definitions in matrices of each cluster's rows."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, log_softmax

import logitkit as lk
from logitkit.inference.variance import clusters, totals


@cache
def table(n=150, count=7):
    rng = np.random.default_rng(0)
    site = rng.choice(count, n, p=(share := np.linspace(1, 6, count)) / share.sum())
    x, z = rng.normal(size=(2, n))
    latent = x + rng.normal(size=count)[site] / 2 + rng.logistic(size=n)
    columns = {"x": x, "z": z, "site": site, "year": rng.integers(9, size=n), "n": rng.integers(4, size=n)}
    return pd.DataFrame(columns | {"y": (latent > 0) * 1, "k": np.digitize(latent, [-1, 0, 1])})


def softmax_losses(theta, frame, target):
    logits = np.column_stack([np.ones(len(frame)), frame.x, frame.z]) @ theta.reshape(-1, 3).T
    return -log_softmax(np.pad(logits, [(0, 0), (1, 0)]), axis=1)[np.arange(len(frame)), frame[target]]


def ordinal_losses(theta, frame, target):
    cuts, logit = np.r_[-np.inf, theta[2:], np.inf], frame[["x", "z"]].to_numpy() @ theta[:2]
    return -np.log(expit(cuts[frame[target] + 1] - logit) - expit(cuts[frame[target]] - logit))


def derivatives(function, theta, step=1e-4):
    return np.array([function(theta + move) - function(theta - move) for move in step * np.eye(len(theta))]) / (
        2 * step
    )


def by_definition(losses, theta, frame, target):
    """Each row becomes rows of a least-squares problem with its expected curvature, and that gets CR2."""

    def observed(at):
        return losses(at, frame, target)

    expected = np.zeros((len(frame), len(theta), len(theta)))
    for label in frame[target].unique():
        own = partial(losses, frame=frame.assign(**{target: label}), target=target)
        expected += np.einsum("n,in,jn->nij", np.exp(-own(theta)), *2 * [derivatives(own, theta)])
    values, vectors = np.linalg.eigh(expected)
    rows, kept = np.nonzero(values > 1e-10)
    X, site = vectors[rows, :, kept] * np.sqrt(values[rows, kept])[:, None], frame.site.to_numpy()
    bread = np.linalg.inv(X.T @ X)
    hessian = derivatives(lambda at: derivatives(observed, at), theta).sum(axis=2)
    scores, residuals = derivatives(observed, theta).T @ np.linalg.solve(hessian, X.T @ X), np.empty(len(X))
    for each in np.unique(site):
        own = site[rows] == each
        residuals[own] = np.linalg.lstsq(X[own].T, scores[site == each].sum(axis=0), rcond=None)[0]
    rest, parts = np.eye(len(X)) - X @ bread @ X.T, []
    for own in (site[rows] == each for each in np.unique(site)):
        values, vectors = np.linalg.eigh(rest[np.ix_(own, own)])
        parts.append(bread @ X[own].T @ (vectors / np.sqrt(values) @ vectors.T) @ rest[own])
    influences, products = np.array(parts) @ residuals, np.einsum("gjn,hjn->jgh", parts, parts)
    return np.linalg.norm(influences, axis=0), np.einsum("jgg->j", products) ** 2 / np.sum(products**2, axis=(1, 2))


@pytest.mark.parametrize("count", [7, 40])
@pytest.mark.parametrize(("target", "family"), [("y", None), ("k", None), ("k", "ordinal")])
def test_cr2_is_that_of_the_rows_written_out(target, family, count):
    frame = table(20 * count, count)
    model = lk.fit(
        f"{target} ~ x + z", frame, cluster="site", family=family, baseline=None if family or target == "y" else 0
    )
    theta, losses = np.ravel(model.coef.T), ordinal_losses if family else softmax_losses
    theta = np.append(theta, model.thresholds) if family else theta
    errors, df = by_definition(losses, theta, frame, target)
    np.testing.assert_allclose(np.ravel(model.std_err.T), errors[: model.coef.size], 1e-4)
    np.testing.assert_allclose(np.ravel(model.df.T), df[: model.coef.size], 1e-4)


def test_a_class_in_one_cluster_does_not_swell_an_ordinal_slopes_error():
    frame = table(600).assign(k=lambda rows: (rows.x + np.random.default_rng(1).logistic(size=600)).round(2))
    cr2, cr1 = (lk.fit("k ~ x", frame, family="ordinal", cluster="site", cov=cov).std_err.x for cov in ("CR2", "CR1"))
    assert cr2 == pytest.approx(cr1, 0.15)


def test_margins_beside_absorbed_effects_need_no_leverages():
    fits = (lk.fit("y ~ x", table(600), absorb="year", cluster="site", cov=cov) for cov in ("CR2", "CR1"))
    np.testing.assert_allclose(*(fit.marginal_effects().std_err for fit in fits))


def assert_same_errors(found, wanted):
    np.testing.assert_allclose(found.std_err, wanted.std_err, 1e-7)
    np.testing.assert_allclose(found.df, wanted.df, 1e-6)


@pytest.mark.parametrize(("formula", "family"), [("y ~ x + z", None), ("k ~ x + z", "ordinal")])
def test_a_frequency_weight_is_so_many_rows(formula, family):
    frame, options = table().assign(n=table().n * (table().site != 2)), {"cluster": "site", "family": family}
    repeated = frame.loc[frame.index.repeat(frame.n)]
    assert_same_errors(lk.fit(formula, frame, weights="n", **options), lk.fit(formula, repeated, **options))


def test_trials_are_so_many_rows():
    frame = table().assign(x=table().x.round())
    counts = frame.groupby(["site", "x"], as_index=False).y.agg(["sum", "size"])
    assert_same_errors(lk.fit("sum ~ x", counts, trials="size", cluster="site"), lk.fit("y ~ x", frame, cluster="site"))


@pytest.mark.parametrize("formula", ["y ~ x + C(year)", "y ~ x + I(z + 1e5) + I((z + 1e5) ** 2)"])
def test_large_clusters_get_the_same_sums_from_the_matrix_kernels(formula, monkeypatch):
    wanted = lk.fit(formula, table(), cluster="site")
    monkeypatch.setattr(totals, "OWN_GRAM", 20 * len(wanted.coef) ** 2)
    np.testing.assert_allclose(lk.fit(formula, table(), cluster="site").std_err, wanted.std_err, 1e-5)


def test_a_balanced_trial_has_the_degrees_of_freedom_of_a_t_test_of_its_clusters():
    counts = pd.DataFrame({"site": range(6), "arm": [0, 1] * 3, "events": [8, 32, 11, 25, 16, 28], "n": 40})
    model = lk.fit("events ~ arm", counts, trials="n", cluster="site")
    assert model.df.to_dict() == pytest.approx({"Intercept": 2, "arm": 4})
    assert model.p_value["arm"] == pytest.approx(2 * stats.t.sf(model.coef["arm"] / model.std_err["arm"], 4))
    assert "CR2" in str(model.summary())


def test_the_default_is_cr1_above_500_clusters_with_weight():
    frame = table(1002).assign(site=np.arange(1002) // 2, n=1)
    assert lk.fit("y ~ x", frame, cluster="site").df == 500
    fewer = frame.assign(n=(frame.site > 0) * 1)
    assert_same_errors(*(lk.fit("y ~ x", fewer, weights="n", cluster="site", cov=cov) for cov in (None, "CR2")))


def test_an_effect_of_one_cluster_has_no_test():
    with pytest.warns(lk.DataWarning, match="treated: one cluster alone"):
        model = lk.fit("y ~ x + treated", table().assign(treated=(table().site == 5) * 1), cluster="site")
    assert model.p_value.isna().to_dict() == {"Intercept": False, "x": False, "treated": True}
    assert model.conf_int().loc["treated"].isna().all()
    with pytest.warns(UserWarning, match="too few clusters inform it"):
        assert np.isnan(model.contrast("x, treated").p_value)


def test_a_wide_model_keeps_only_its_coefficients_degrees_of_freedom(tmp_path):
    frame = table(3000, 20).assign(level=np.arange(3000) % 40)
    fitted = lk.fit("y ~ x + z + C(level)", frame, cluster="site")
    fitted.save(tmp_path / "model.json")
    model = lk.load(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 40_000
    assert model.contrast("x").p_value == pytest.approx(fitted.p_value["x"])
    found = model.contrast("x + z")
    quantiles = stats.t.ppf(0.975, sorted(model.df[["x", "z"]]))
    assert quantiles[1] < (found.upper - found.estimate) / found.std_err < quantiles[0]


def test_past_its_limit_cr2_gives_way_unless_it_was_asked_for(monkeypatch):
    monkeypatch.setattr(clusters, "MOST_BY_DEFAULT", 7 * 4)
    monkeypatch.setattr(clusters, "MOST_IF_NEEDED", 7 * 4)
    with pytest.raises(lk.InputError, match=r'at most 2 parameters, .* cov="CR1"'):
        lk.fit("y ~ x + z", table(), cluster="site")
    monkeypatch.setattr(clusters, "FEW_CLUSTERS", 5)
    with pytest.warns(lk.DataWarning, match="these are CR1"):
        model = lk.fit("y ~ x + z", table(), cluster="site")
    assert_same_errors(model, lk.fit("y ~ x + z", table(), cluster="site", cov="CR1"))
    with pytest.raises(lk.InputError, match="at most 2 parameters"):
        lk.fit("y ~ x + z", table(), cluster="site", cov="CR2")


def two_way_sum(formula, frame):
    frame = frame.eval("pair = 100 * site + year")
    site, year, pair = (lk.fit(formula, frame, cluster=name, cov="CR1").covariance for name in ("site", "year", "pair"))
    return site + year - pair


def test_two_way_errors_add_two_covariances_and_take_off_that_of_the_pairs(tmp_path):
    frame = table(2000, 40)
    lk.fit("y ~ x", frame, cluster=["site", "year"]).save(tmp_path / "model.json")
    model = lk.load(tmp_path / "model.json")
    np.testing.assert_allclose(model.covariance, two_way_sum("y ~ x", frame))
    assert model.df == 8
    assert "site and year" in str(model.summary())


def test_no_two_way_variance_is_negative():
    formula, frame = "y ~ x + z + C(year)", table(600)
    plain, found = two_way_sum(formula, frame), lk.fit(formula, frame, cluster=["site", "year"]).covariance
    assert np.linalg.eigvalsh(plain).min() < -1e-3
    assert min(np.linalg.eigvalsh(found).min(), np.linalg.eigvalsh(found - plain).min()) > -1e-12
    rescaled = lk.fit(formula, frame.eval("z = 1000 * z"), cluster=["site", "year"])
    assert rescaled.covariance.x.x == pytest.approx(found.x.x)


def test_df_sets_the_degrees_of_freedom_alone():
    model = lk.fit("y ~ x", table(), cluster="site", df=30)
    np.testing.assert_allclose(model.std_err, lk.fit("y ~ x", table(), cluster="site").std_err)
    np.testing.assert_allclose(model.p_value, 2 * stats.t.sf(abs(model.coef / model.std_err), 30))
