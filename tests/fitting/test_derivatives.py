"""The loss, the link and their derivatives of each response, held against each other by finite differences."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import root
from scipy.special import logit
from scipy.stats import chi2

import logitkit as lk
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.partitioned import PartitionedSource, Stream
from logitkit.responses.response import ARRAYS
from logitkit.solvers.columns import Columns, Penalty
from tests.deploy.models import quiet, rows

TARGETS = {
    "binary": ("y", {"offset": "shift"}),
    "multinomial": ("c", {"baseline": 2}),
    "ordinal": ("n", {"family": "ordinal", "offset": "shift"}),
}
TERMS = "x * flag + g + log(x)"
STEP = 1e-4


@pytest.fixture(scope="module", params=list(TARGETS))
def model(request):
    target, options = TARGETS[request.param]
    found = quiet(lk.fit, f"{target} ~ {TERMS}", rows(), weights="w", **options)
    assert found._record.family.name == request.param
    return found


def flat(model):
    coef, ancillary, *_ = model._record.estimate.parameters
    return np.append(coef, ancillary)


def refit(model, terms, data=None, **more):
    target, options = TARGETS[model._record.family.name]
    return quiet(lk.fit, f"{target} ~ {terms}", rows() if data is None else data, weights="w", **options | more)


def derivative(function, at):
    """By central differences of fourth order. The last axis runs along `at`."""
    steps = STEP * np.eye(len(at))
    near, far = (np.array([function(at + k * step) - function(at - k * step) for step in steps]) for k in (1, 2))
    return np.moveaxis((8 * near - far) / (12 * STEP), 0, -1)


def loss_by_link(model, parameters):
    """Each row's, from the probabilities that predictions use."""
    record, problem = model._record, model._training.problem
    (coef, ancillary, *_), (X, outcome, *_) = problem.split(parameters), problem.source.whole
    design = np.column_stack([np.ones(X.shape[0]), X.to_array() + problem.source.centre])[:, problem.first_term :]
    z = coef @ design.T + (outcome.offset if outcome.offset.size else 0)
    p = record.response.link(ancillary).probabilities(z, ARRAYS)
    return -outcome.weights() * np.log(p[outcome.y.astype(int), np.arange(len(design))])


def test_the_fitter_and_the_link_have_one_likelihood(model):
    problem, elsewhere = model._training.problem, flat(model) * 1.3
    loss = problem.fitter.loss(problem.columns(0), problem.split(elsewhere))
    assert loss == pytest.approx(loss_by_link(model, elsewhere).sum(), rel=1e-13)


def test_the_estimate_has_no_slope_and_the_covariance_inverts_the_curvature(model):
    def gradient(at):
        return derivative(lambda moved: loss_by_link(model, moved).sum(), at)

    np.testing.assert_allclose(gradient(flat(model)), 0, atol=1e-7)
    hessian = derivative(gradient, flat(model))
    np.testing.assert_allclose(np.linalg.inv(model._record.estimate.covariance), hessian, 1e-6, 1e-3)


def test_a_sandwich_is_made_of_each_rows_derivative(model):
    robust = refit(model, TERMS, cov="HC0")
    scores = derivative(lambda moved: loss_by_link(model, moved), flat(model)) / np.sqrt(rows().w.to_numpy())[:, None]
    bread = model._record.estimate.covariance
    np.testing.assert_allclose(robust._record.estimate.covariance, bread @ scores.T @ scores @ bread, 1e-6, 1e-9)


def test_a_ridge_balances_the_slope_of_the_loss(model):
    ridged = refit(model, TERMS, alpha=3, standardize=False)
    problem, coef = ridged._training.problem, ridged._record.estimate.coef
    slope = problem.split(derivative(lambda moved: loss_by_link(ridged, moved).sum(), flat(ridged)))
    pulls = 3 * coef * (np.array(ridged._record.terms) != "Intercept")
    if len(coef) > 1:  # Every class is penalised alike, the baseline too.
        pulls -= pulls.sum(axis=0) / (len(coef) + 1)
    np.testing.assert_allclose([*(slope.coef + pulls).ravel(), *slope.ancillary], 0, atol=1e-6)


def test_a_term_test_is_the_rise_in_deviance_without_it(model):
    rise = refit(model, "x * flag + log(x)").deviance - model.deviance
    assert model.term_tests().loc["g", "statistic"] == pytest.approx(rise, abs=1e-8)


def test_a_profile_limit_is_where_the_deviance_has_risen_by_the_quantile(model):
    small = refit(model, "z")
    at = small._record.terms.index("z")
    upper = small.conf_int(method="profile")["upper"].iloc[at]

    def loss(rest):
        return loss_by_link(small, np.insert(rest, at, upper)).sum()

    least = loss(root(lambda rest: derivative(loss, rest), np.delete(flat(small), at)).x)
    assert 2 * least - small.deviance == pytest.approx(chi2.isf(0.05, 1), abs=1e-6)


def test_an_aliased_column_changes_nothing_and_is_named(model):
    doubled = refit(model, f"{TERMS} + I(2 * x)")
    assert list(doubled.diagnosis.aliased) == ["I(2 * x)"]
    assert doubled.deviance == pytest.approx(model.deviance, rel=1e-12)


def test_a_level_with_only_the_last_class_is_separated(model):
    outcome = rows()[model._record.target]
    last = (outcome == model._record.classes.labels[-1]) & (rows().z > 0)
    separated = refit(model, "x + last", rows().assign(last=last * 1.0))
    assert [name for name in separated.diagnosis.separated if "last" in name]
    assert not [name for name in separated.diagnosis.separated if "last" not in name]


def test_the_links_derivatives(model):
    coef, ancillary, *_ = model._record.estimate.parameters
    assert_link_has_its_derivatives(
        model._record.response.link, ancillary, np.random.default_rng(0).normal(size=len(coef))
    )


def assert_link_has_its_derivatives(link_at, ancillary, logits):
    k, link, z = len(logits), link_at(ancillary), logits[:, None]
    moves = np.random.default_rng(1).normal(size=(k, 1))

    def probabilities(at):
        return link_at(at[k:]).probabilities(at[:k, None], ARRAYS)[:, 0]

    def written_out(slopes):
        full = np.append(slopes.by_logit, 0 * ancillary)
        full[k + np.array(slopes.ancillary, int)] = np.ravel(slopes.by_ancillary)
        return full

    at, along, p = np.append(z, ancillary), np.append(moves, 0 * ancillary), link.probabilities(z, ARRAYS)
    np.testing.assert_allclose(link.log_odds(z), logit(p), 1e-12)
    slopes = derivative(probabilities, at)
    bends = derivative(lambda moved: derivative(probabilities, moved) @ along, at)
    for own in range(len(p)):
        np.testing.assert_allclose(written_out(*link.slopes(p, [own])), slopes[own], atol=1e-10)
        if p[own] > 0:
            log_odds = derivative(lambda moved, own=own: logit(probabilities(moved)[own]), at)
            np.testing.assert_allclose(written_out(link.log_odds_slopes(z, own)), log_odds, atol=1e-9)
        np.testing.assert_allclose(written_out(*link.bends(p, [own], moves)), bends[own], atol=1e-6)


@pytest.mark.parametrize("far", [-1e6, -800, 800, 1e6])
def test_extreme_logits_give_probabilities_and_finite_log_odds(model, far):
    z, link = np.full((len(model._record.estimate.coef), 1), float(far)), model._record.link
    assert link.probabilities(z, ARRAYS).sum() == pytest.approx(1, abs=1e-15)
    assert np.isfinite(link.log_odds(z)).all()


@settings(max_examples=15)
@given(cuts=st.sets(st.integers(1, 239), max_size=6))
def test_any_cut_into_blocks_gives_the_same_fit(model, cuts):
    problem, edges = model._training.problem, [0, *sorted(cuts), 240]
    whole, width = problem.source.whole, problem.source.shape[1]
    parts = Stream(lambda: ([whole.take(slice(*ends))] for ends in pairwise(edges)), len(edges))
    source = PartitionedSource(parts, 240, MemorySource(whole, problem.source.centre), np.ones(240), 0.0)
    columns = Columns(source, Penalty.none(width), np.ones(width + 1, bool))
    (coef, ancillary, *_), maximum = problem.fitter.maximise(columns, problem.stopping, None)
    assert maximum.converged
    np.testing.assert_allclose(np.append(coef, ancillary), flat(model), 1e-9, 1e-10)
    covariance = maximum.information.reported(maximum.information.inverse)
    np.testing.assert_allclose(covariance, model._record.estimate.covariance, 1e-6, 1e-8)


def test_evaluation_finds_the_fits_own_deviance(model):
    found = model.evaluate(rows())
    assert found.on_training_rows
    assert 2 * found.log_loss * found.total_weight == pytest.approx(model.deviance, rel=1e-12)
