"""Ordinal models with random effects, against integrals on a plain grid."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp, roots_hermitenorm

import logitkit as lk
from tests.deploy.models import quiet
from tests.fitting.test_derivatives import derivative

NODES, WEIGHTS = roots_hermitenorm(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def panel(groups=40, size=6):
    rng = np.random.default_rng(0)
    g, inner = np.repeat(np.arange(groups), size), np.arange(groups * size) // 3
    x, (a, b, c) = rng.normal(size=len(g)), rng.normal(size=(3, len(g)))
    latent = x + 1.2 * a[g] + 0.8 * b[g] * x + c[inner] + rng.logistic(size=len(g))
    return pd.DataFrame({"grade": np.digitize(latent, [-1.5, 0, 1]), "x": x, "g": g, "inner": inner})


ROWS = panel()


def fit(bars, data=None, **options):
    return quiet(lk.fit, f"grade ~ x + {bars}", panel() if data is None else data, family="ordinal", **options)


def class_probabilities(logits, thresholds):
    """The classes lie along a new last axis."""
    return -np.diff(expit(logits[..., None] - thresholds), prepend=1, append=0)


def log_probabilities(parameters, effects):
    """Of each row's own class, for effects with the rows along their last axis."""
    logits, grade = parameters[0] * ROWS.x.to_numpy() + effects, ROWS.grade.to_numpy()
    cuts = np.r_[-np.inf, parameters[1:4], np.inf]
    return np.log((expit(logits - cuts[grade]) - expit(logits - cuts[grade + 1])).clip(1e-300))


def integrated(logs, size):
    """Over the nodes along the first axis, for groups of this many neighbours along the last."""
    sums = logs.reshape(*logs.shape[:-1], -1, size).sum(axis=-1)
    return logsumexp(sums, axis=0, b=WEIGHTS.reshape(-1, *[1] * (sums.ndim - 1)))


def of_intercepts(parameters):
    return integrated(log_probabilities(parameters, parameters[4] * NODES[:, None]), 6).sum()


def of_nested(parameters):
    effects = parameters[5] * NODES[:, None, None] + parameters[4] * NODES[:, None]
    return integrated(integrated(log_probabilities(parameters, effects), 3), 2).sum()


def of_slopes(parameters):
    effects = parameters[5] * NODES[:, None, None] * ROWS.x.to_numpy() + parameters[4] * NODES[:, None]
    return integrated(integrated(log_probabilities(parameters, effects), 6), 1).sum()


def estimate(model):
    return np.concatenate([model.coef, model.thresholds, model.random_sd])


def covariance(model):
    return -np.linalg.inv(derivative(lambda at: derivative(of_intercepts, at), estimate(model)))


@pytest.mark.parametrize(
    ("bars", "likelihood"), [("(1 | g)", of_intercepts), ("(1 | g/inner)", of_nested), ("(x || g)", of_slopes)]
)
def test_the_estimate_is_the_maximum_of_the_exact_likelihood(bars, likelihood):
    model = fit(bars, quadrature=21)
    assert model.log_likelihood == pytest.approx(likelihood(estimate(model)), abs=1e-4)
    np.testing.assert_allclose(derivative(likelihood, estimate(model)), 0, atol=2e-3)
    np.testing.assert_allclose(estimate(fit(bars)), estimate(model), atol=0.01)


def test_errors_come_from_the_hessian_over_all_parameters():
    model = fit("(1 | g)", quadrature=21)
    np.testing.assert_allclose(model.std_err, np.sqrt(covariance(model)[0, 0]), 1e-4)


def test_with_two_classes_it_is_the_binary_model():
    rows = panel().assign(grade=lambda rows: 1 * (rows.grade > 1))
    ordinal, binary = fit("(x | g)", rows), quiet(lk.fit, "grade ~ x + (x | g)", rows)
    np.testing.assert_allclose(ordinal.conf_int(), binary.conf_int()[1:], 1e-4)
    np.testing.assert_allclose(ordinal.marginal_effects(), binary.marginal_effects(), 1e-3)


def test_weights_repeat_rows_and_an_offset_shifts_a_slope():
    rows = panel().assign(w=lambda rows: rows.index % 3, half=lambda rows: rows.x / 2)
    weighted, repeated = (
        fit("(1 | g)", rows, weights="w", offset="half"),
        fit("(1 | g)", rows.loc[rows.index.repeat(rows.w)]),
    )
    np.testing.assert_allclose(estimate(weighted) + np.eye(5)[0] / 2, estimate(repeated), 1e-4)


def mean_probabilities(parameters, x):
    """Over the effects, and over these values of x."""
    logits = np.add.outer(parameters[4] * NODES, parameters[0] * np.atleast_1d(x))
    return WEIGHTS @ class_probabilities(logits, parameters[1:4]).mean(axis=1)


def test_a_new_group_gets_the_mean_of_each_class_and_a_known_one_its_mode():
    model, rows = fit("(1 | g)"), pd.DataFrame({"x": 1.0, "g": [3, 99]})
    known = class_probabilities(model.coef.to_numpy() + model.random_effects("g").Intercept[3], estimate(model)[1:4])[0]
    np.testing.assert_allclose(
        quiet(model.predict_proba, rows), [known, mean_probabilities(estimate(model), 1.0)], 1e-9
    )


def test_a_new_groups_limits_allow_for_the_estimated_variance():
    model = fit("(1 | g)", quadrature=21)

    def log_odds(parameters):
        means = mean_probabilities(parameters, 1.0)
        return np.log(means / (1 - means))

    gradient, limits = derivative(log_odds, estimate(model)), quiet(model.proba_interval, {"x": [1.0], "g": [99]})
    errors = np.sqrt(np.diag(gradient @ covariance(model) @ gradient.T))
    lower, upper = np.log(limits / (1 - limits)).to_numpy().reshape(4, 2).T
    np.testing.assert_allclose((lower + upper) / 2, log_odds(estimate(model)), 1e-8)
    assert (1.95 * errors < (upper - lower) / 2).all()  # Forty groups widen the normal limits by a few percent.
    assert (2.1 * errors > (upper - lower) / 2).all()


def test_margins_and_their_errors_are_those_of_the_population():
    model, x = fit("(1 | g)", quadrature=21), panel().x.to_numpy()

    def effects(parameters):
        return derivative(lambda step: mean_probabilities(parameters, x + step), [0.0])[:, 0]

    for found, function in (
        (model.margins("x", at={"x": [1.0]}), lambda parameters: mean_probabilities(parameters, 1.0)),
        (model.marginal_effects(), effects),
    ):
        gradient = derivative(function, estimate(model))
        np.testing.assert_allclose(found.estimate, function(estimate(model)), 1e-7)
        np.testing.assert_allclose(found.std_err, np.sqrt(np.diag(gradient @ covariance(model) @ gradient.T)), 1e-3)


def test_groups_that_each_have_one_class_are_refused():
    with pytest.raises(lk.InputError, match='never varies within a group of "g"'):
        fit("(1 | g)", panel().assign(grade=lambda rows: rows.g % 4))
