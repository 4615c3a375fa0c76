"""Priors against densities that are written out here, and updates against one fit to all the rows."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit, logsumexp

import logitkit as lk
from logitkit.cli.main import commands
from tests.deploy.models import quiet

KINDS = {"binary": ("y", {}), "multinomial": ("grade", {}), "ordinal": ("grade", {"family": "ordinal"})}


@cache
def rows(n=300):
    rng = np.random.default_rng(0)
    x, k, site = rng.normal(5, 2, n), rng.choice(list("abc"), n), np.arange(n) % 20
    latent = (x - 5) / 2 + (k == "b") + rng.normal(size=20)[site] + rng.logistic(size=n)
    return pd.DataFrame({"x": x, "k": k, "site": site, "y": 1 * (latent > 0), "grade": np.digitize(latent, [-1, 1])})


def fit(kind, data, terms="x + k", **more):
    target, options = KINDS[kind]
    return lk.fit(f"{target} ~ {terms}", data, **options | more)


def flat(model):
    return np.append(np.transpose(model.coef), model._record.estimate.ancillary)


def loss_of(kind, data):
    """Minus the log-likelihood of "x + k", as a function of the flat parameters."""
    X = np.column_stack([np.ones(len(data)), data.x, data.k == "b", data.k == "c"])
    observed = np.arange(len(X)), data[KINDS[kind][0]].to_numpy()

    def loss(theta):
        if kind == "ordinal":
            below = expit(np.r_[-np.inf, theta[3:], np.inf] - (X[:, 1:] @ theta[:3])[:, None])
            return -np.log(np.diff(below)[observed]).sum()
        odds = np.exp(X @ np.vstack([np.zeros(4), theta.reshape(-1, 4)]).T)
        return -np.log(odds[observed] / odds.sum(axis=1)).sum()

    return loss


def assert_is_laplace(objective, theta, covariance, step=2e-4):
    """Theta is the objective's minimum, and the covariance is a leading block of the inverse of its Hessian."""
    moves = step * np.eye(len(theta))

    def gradient(at):
        return np.array([objective(at + move) - objective(at - move) for move in moves]) / (2 * step)

    inverse = np.linalg.inv([(gradient(theta + move) - gradient(theta - move)) / (2 * step) for move in moves])
    assert_allclose(inverse @ gradient(theta), 0, atol=1e-4)
    assert_allclose(covariance, inverse[: len(covariance), : len(covariance)], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_number_is_the_sd_of_each_standardised_slope(kind):
    model, scales = fit(kind, rows(), prior=0.3), [rows().x.std(ddof=0), 1, 1]
    weights = {"binary": [0, *scales], "multinomial": [0, *scales] * 2, "ordinal": [*scales, 0, 0]}[kind]
    loss = loss_of(kind, rows())

    def objective(theta):
        return loss(theta) + np.sum((theta * weights / 0.3) ** 2) / 2

    assert_is_laplace(objective, flat(model), model._record.estimate.covariance)
    assert model.log_likelihood == pytest.approx(-loss(flat(model)))
    assert "posterior intervals, by Laplace's approximation" in " ".join(str(model).split())


@pytest.mark.parametrize("kind", ["binary", "multinomial"])
def test_a_dict_gives_means_and_sds_by_name(kind):
    model = fit(kind, rows(), prior={"k[T.c]": (1, 0.2), "k": (-1, 0.5), "Intercept": (-2, 0.7)})
    loss = loss_of(kind, rows())

    def objective(theta):
        misses = (theta.reshape(-1, 4) - [-2, 0, -1, 1]) / [0.7, np.inf, 0.5, 0.2]
        return loss(theta) + np.sum(misses**2) / 2

    assert_is_laplace(objective, flat(model), model.covariance)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("today", ["y >= 0", "grade == 2 and k == 'b'"])
def test_an_earlier_model_gives_its_estimates_and_covariance(kind, today):
    """The new rows need not have every class or level."""
    earlier, new = fit(kind, rows()[:200]), rows()[200:].query(today)
    model, precision = fit(kind, new, prior=earlier), np.linalg.inv(earlier._record.estimate.covariance)
    loss, mean = loss_of(kind, new), flat(earlier)

    def objective(theta):
        return loss(theta) + (theta - mean) @ precision @ (theta - mean) / 2

    assert_is_laplace(objective, flat(model), model._record.estimate.covariance)
    assert "an earlier model of 200 rows" in " ".join(str(model).split())


def test_a_prior_joins_the_marginal_likelihood_of_random_intercepts():
    data, (nodes, weights) = rows(), hermegauss(80)
    model = lk.fit("y ~ x + (1 | site)", data, prior={"x": (0.2, 0.1)}, quadrature=30)

    def marginal_loss(theta):
        logits = theta[0] + theta[1] * data.x.to_numpy()[:, None] + theta[2] * nodes
        by_site = log_expit((2 * data.y.to_numpy()[:, None] - 1) * logits).reshape(-1, 20, len(nodes)).sum(axis=0)
        return -logsumexp(by_site, axis=1, b=weights / weights.sum()).sum()

    found = np.append(model.coef, model.random_sd)
    assert_is_laplace(lambda theta: marginal_loss(theta) + ((theta[1] - 0.2) / 0.1) ** 2 / 2, found, model.covariance)
    assert model.log_likelihood == pytest.approx(-marginal_loss(found))
    assert np.isfinite([*model.random_conf_int().iloc[0], *model.marginal_effects().std_err]).all()


@pytest.mark.parametrize(("events", "sd", "within"), [((14, 22), 0.5, 0.05), ((6, 13), 1, 0.15), ((3, 0), 1, 0.25)])
def test_posterior_intervals_are_near_those_of_numerical_integration(events, sd, within):
    """Two arms of 40. `within` is in standard errors: with fewer events the posterior is more skewed."""
    model = lk.fit("events ~ arm", {"arm": [0, 1], "events": events, "n": [40, 40]}, trials="n", prior={"arm": (0, sd)})
    intercept, slope = np.linspace(-12, 4, 801)[:, None], np.linspace(-8, 8, 3201)
    arms = zip(events, (intercept, intercept + slope), strict=True)
    logs = sum(count * log_expit(z) + (40 - count) * log_expit(-z) for count, z in arms) - (slope / sd) ** 2 / 2
    density = np.exp(logs).sum(axis=0)
    exact = np.interp([0.025, 0.975], (density.cumsum() - density / 2) / density.sum(), slope)
    assert_allclose(model.conf_int().loc["arm"], exact, atol=within * model.std_err["arm"])


def test_ratings_from_pairwise_comparisons_are_finite_and_cover():
    rng = np.random.default_rng(0)
    skill, pairs = rng.normal(size=60), np.array([rng.choice(60, 2, replace=False) for _ in range(400)])
    signs = np.eye(60)[pairs[:, 0]] - np.eye(60)[pairs[:, 1]]
    games = pd.DataFrame(signs).add_prefix("p").assign(won=rng.random(400) < expit(signs @ skill))
    limits = lk.fit("won ~ 0 + .", games, prior=1, standardize=False).conf_int()
    assert 0.88 < np.mean((limits.lower < skill) & (skill < limits.upper)) < 1


def test_many_rows_reach_the_ridge_of_the_same_strength():
    data = rows(40_000)
    assert_allclose(fit("binary", data, prior=0.02).coef, fit("binary", data, alpha=2500).coef, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_terms_without_a_prior_are_still_diagnosed(kind):
    data = rows().assign(top=1 * ((rows().grade == 2) & (rows().site < 5)), twice=2 * rows().x)
    model = quiet(fit, kind, data, "x + k + top + twice", prior={"k": (0, 0.5)})
    assert (model.diagnosis.aliased, list(model.diagnosis.separated)) == (["twice"], ["top"])
    wanted = fit(kind, data[data.top == 0], prior={"k": (0, 0.5)})
    assert_allclose(model.std_err.loc[["x", "k[T.b]"]], wanted.std_err.loc[["x", "k[T.b]"]], rtol=1e-5)


@pytest.mark.parametrize("terms", ["ns(x, df=3) + scale(site) + k", "s(x) + cut(site, [5, 15]) * k", "s(x, by=k)"])
def test_a_line_of_updates_ends_near_one_fit(terms, tmp_path):
    """The first day lacks the level that would be the reference."""
    data, model = rows(6000), 2.5
    days = np.random.default_rng(1).integers(2 * (data.k == "a"), 5)
    for day in range(5):
        fit("binary", data[days == day], terms, prior=model).save(model := tmp_path / "model.json")
    whole = fit("binary", data, terms, prior=2.5, reference={"k": "b"})
    assert list(lk.load(model).coef.index) == list(whole.coef.index)
    assert np.mean(np.abs(lk.load(model).predict_proba(data) - whole.predict_proba(data))) < 0.003
    ours, theirs = (each.proba_interval(data).diff(axis=1).upper.mean() for each in (lk.load(model), whole))
    assert ours == pytest.approx(theirs, 0.05)


def test_a_curve_that_was_straight_can_bend_in_an_update():
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"x": rng.uniform(-1, 1, 20_000)})
    data["y"] = rng.random(len(data)) < expit(data.x + 0.2 * np.cos(4 * data.x))
    first, whole = lk.fit("y ~ s(x)", data[-300:]), lk.fit("y ~ s(x)", data)
    assert first.edf["s(x)"] < 1.001
    assert lk.fit("y ~ s(x)", data[:-300], prior=first).edf["s(x)"] == pytest.approx(whole.edf["s(x)"], 0.05)


def test_an_update_says_when_its_rows_have_left_the_knots_behind():
    early, late = rows().query("x < 5"), rows().query("x >= 5")
    with pytest.warns(lk.DataWarning, match=r"beyond the knots of s\(x\)"):
        fit("binary", late, "s(x)", prior=fit("binary", early, "s(x)"))


def test_an_update_keeps_gaps_aliases_and_nearly_dependent_columns():
    data = rows(4000).assign(year=lambda own: 2000 + own.site)
    data = data.assign(x=data.x.mask((data.index % 7 == 0) & (data.index < 2000)), b=(data.k == "b") * 1.0)
    data.loc[2000:, "b"] = data.index[2000:] % 2
    terms = "x + k + b + year + I(year^2) + I(year^3)"
    earlier = quiet(fit, "binary", data[:2000], terms, missing="level")
    assert earlier.diagnosis.aliased == ["b"]
    model, whole = (
        fit("binary", own, terms, missing="level", prior=prior) for own, prior in ((data[2000:], earlier), (data, None))
    )
    assert_allclose(model.predict_proba(data), whole.predict_proba(data), atol=0.005)
    assert_allclose(model.std_err, whole.std_err, rtol=0.02)


def test_an_update_from_one_class_has_no_null_model_and_cannot_close_a_gap():
    model = fit("binary", rows().query("y == 0")[:5], prior=fit("binary", rows()))
    assert np.isnan([model.null_deviance, quiet(model.goodness_of_fit).mcfadden]).all()
    with pytest.raises(lk.InputError, match="close the gap"):
        fit("ordinal", rows(4000).query("grade != 1"), prior=fit("ordinal", rows()[:40]))


def test_the_command_takes_each_kind_of_prior(tmp_path, monkeypatch):
    """The new file spells its labels otherwise, and has only codes that look like numbers."""
    monkeypatch.chdir(tmp_path)
    data = rows().assign(
        k=rows().k.map({"a": "01", "b": "02", "c": "x3"}), sex=np.where(rows().site % 2, "male", "female")
    )
    old, new = data[:200], data[200:].query("k != 'x3'")
    old.to_csv("old.csv", index=False)
    new.assign(sex=new.sex.str.upper()).to_csv("new.csv", index=False)

    def coef(file, *flags):
        arguments = "fit", file, "y ~ x + k + sex", "--format", "json", *flags
        return json.loads(quiet(CliRunner().invoke, commands, arguments, catch_exceptions=False).stdout)["coef"]

    first, named = lk.fit("y ~ x + k + sex", old, prior=1), {"x": (0, 0.5), "k": (-1, 2)}
    assert coef("old.csv", "--prior", "1", "--save", "m.json") == pytest.approx(first.coef.to_dict())
    wanted = lk.fit(first.formula, new, prior=first).coef.to_dict()
    assert coef("new.csv", "--prior", "m.json", "--cv", "3", "--report", "m.html") == pytest.approx(wanted)
    wanted = lk.fit(first.formula, old, prior=named).coef.to_dict()
    assert coef("old.csv", "--prior", "x=0:0.5", "--prior", "k=-1:2", "--save", "m.json") == pytest.approx(wanted)
    assert "k (mean -1, sd 2)" in " ".join(str(lk.load("m.json")).split())


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        ("y ~ x", {"prior": 0}, "above 0"),
        ("y ~ x", {"prior": np.nan}, "above 0"),
        ("y ~ x", {"prior": True}, "not a bool"),
        ("y ~ x", {"prior": {"x": 1}}, "a mean and a standard deviation"),
        ("y ~ x", {"prior": {"x": (0, -1)}}, "a mean and a standard deviation"),
        ("y ~ log(x + 9)", {"prior": {"x": (0, 1)}}, "Name a term that uses"),
        ("y ~ 0 + x", {"prior": {"Intercept": (0, 1)}}, "no intercept"),
        ("y ~ I(0 * x + 1) + I(0 * x + 2)", {"prior": {"Intercept": (0, 1)}}, "repeat the intercept"),
        ("y ~ x", {"prior": 1, "alpha": 1}, "Keep one"),
        ("y ~ x", {"prior": 1, "cov": "HC1"}, "independent rows"),
        ("y ~ x", {"prior": 1, "family": "fractional"}, "no likelihood"),
        ("y ~ x", {"prior": 1, "bounds": {"x": (0, 1)}}, "bounds"),
    ],
)
def test_a_prior_that_cannot_hold_is_refused(formula, options, said):
    with pytest.raises(lk.InputError, match=said):
        lk.fit(formula, rows(), **options)


@pytest.mark.parametrize(
    ("earlier", "formula", "options", "said"),
    [
        (("y ~ x", {}), "y ~ x + k", {}, "only one has k"),
        (("y ~ x", {}), "y ~ 0 + x", {}, "only one has Intercept"),
        (("y ~ x", {}), "grade ~ x", {}, 'is of "y"'),
        (("y ~ x", {}), "y ~ x", {"event": 0}, "event differs"),
        (("y ~ x", {}), "y ~ x + (1 | site)", {}, "random effects"),
        (("y ~ k", {}), "y ~ k", {"reference": {"k": "b"}}, "two different reference levels"),
        (("y ~ x", {"alpha": 1}), "y ~ x", {}, "no covariance"),
        (("y ~ s(x)", {"cluster": "site"}), "y ~ s(x)", {}, "beside sandwich errors"),
        (("y ~ x + (1 | site)", {}), "y ~ x", {}, "cannot be carried"),
        (("y ~ I(grade == 2)", {}), "y ~ I(grade == 2)", {}, "no standard error"),
        (("grade ~ x", {}), "grade ~ x", {"family": "ordinal"}, "same family"),
        (("grade ~ x", {"subset": "grade < 2"}), "grade ~ x", {}, 'label "2"'),
    ],
)
def test_an_earlier_model_that_means_something_else_is_refused(earlier, formula, options, said):
    with pytest.raises(lk.InputError, match=said):
        lk.fit(formula, rows(), prior=quiet(lk.fit, earlier[0], rows(), **earlier[1]), **options)
