"""Marginal effects and bands against finite differences of the model's own predictions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

import logitkit as lk


def delta_method(model, function):
    """A function of a model, and its standard errors."""
    record = model._record

    def moved(step):
        coef = record.estimate.coef + step.reshape(record.estimate.coef.shape)
        return function(lk.Model(replace(record, estimate=replace(record.estimate, coef=coef))))

    sizes = 1e-4 * np.sqrt(np.diag(model.covariance))
    slopes = np.array([moved(step) - moved(-step) for step in np.diag(sizes)]).T / (2 * sizes)
    return function(model), np.sqrt(np.sum(slopes @ model.covariance.to_numpy() * slopes, axis=-1))


@pytest.mark.parametrize(("target", "options"), [("y", {"offset": "o"}), ("k", {"baseline": "q"})])
def test_margins_follow_interactions_transforms_and_weights(people, target, options):
    model = lk.fit(f"{target} ~ log(dose) * g + dose:age", people, weights="w", reference={"g": "b"}, **options)
    changes = {
        "dose": ({"dose": people.dose * (1 + 1e-4)}, {"dose": people.dose * (1 - 1e-4)}, 2e-4 * people.dose),
        "g[T.c]": ({"g": "c"}, {"g": "b"}, 1),
    }
    effects = model.marginal_effects()
    for name, (after, before, step) in changes.items():

        def mean_change(model, after=after, before=before, step=step):
            change = model.predict_proba(people.assign(**after)) - model.predict_proba(people.assign(**before))
            return np.average(change.div(step, axis=0), axis=0, weights=people.w)

        expected = np.transpose(delta_method(model, mean_change))
        found = effects.loc[[name]] if target == "y" else effects.xs(name, level="term")
        np.testing.assert_allclose(found[["estimate", "std_err"]], expected[-len(found) :], 1e-4)


def test_numbers_cut_into_bands_are_compared_as_levels(people):
    banded = lk.fit("y ~ dose * C(age > 40)", people).marginal_effects()
    plain = lk.fit("y ~ dose * old", people.assign(old=people.age > 40)).marginal_effects()
    assert list(banded.index) == ["dose", "C(age > 40)[T.True]"]
    np.testing.assert_allclose(banded, plain)


def test_separation_withholds_only_what_depends_on_it(people):
    with pytest.warns(lk.SeparationWarning):
        model = lk.fit("y ~ age + rare", people)
    kept = people.rare != "z"
    without, effects = lk.fit("y ~ age + rare", people[kept]), model.marginal_effects()
    np.testing.assert_allclose(effects.loc["age"][:2], without.marginal_effects().loc["age"][:2] * kept.mean(), 1e-6)
    assert list(effects.std_err.isna()) == [False, False, True]
    assert effects.estimate["rare[T.z]"] == pytest.approx(-without.predict_proba(people.assign(rare="u"))[1].mean())
    bands = model.proba_interval(people)
    assert bands[~kept].isna().all(axis=None)
    np.testing.assert_allclose(bands[kept], without.proba_interval(people[kept]), 1e-6)


def test_a_column_that_cannot_change_alone_has_no_effect(people):
    with pytest.warns(lk.AliasWarning):
        effects = lk.fit("y ~ age + dose + months", people.assign(months=12 * people.age)).marginal_effects()
    np.testing.assert_allclose(effects.loc["dose"], lk.fit("y ~ age + dose", people).marginal_effects().loc["dose"])
    assert effects.loc[["age", "months"]].isna().all(axis=None)


def test_an_infinite_slope_has_no_effect(people):
    with pytest.warns(lk.SeparationWarning):
        effects = lk.fit("y ~ age + step", people.assign(step=(people.rare == "z") * 2.0)).marginal_effects()
    assert effects["estimate"].isna().tolist() == [False, True]


@pytest.mark.parametrize("formula", ["y ~ 0 + g + age", "k ~ age + g"])
def test_a_band_is_the_wald_interval_of_the_log_odds(people, formula):
    model, rows = lk.fit(formula, people), people.head(5)
    label = model.event or "p"
    centre, error = delta_method(model, lambda model: logit(model.predict_proba(rows)[label].to_numpy()))
    bands = model.proba_interval(rows, 0.9)
    expected = expit(centre[:, None] + np.outer(error, [-1.6448536, 1.6448536]))
    np.testing.assert_allclose(bands if model.event else bands[label], expected, 1e-6)
    assert bands.index.equals(rows.index)


def test_rows_that_cannot_be_scored_have_no_band(people):
    model = lk.fit("y ~ age + g", people)
    bands = model.proba_interval({"age": [30, None, 30], "g": ["a", "a", "new"]}, unseen="nan")
    assert list(bands.lower.isna()) == [False, True, True]
    assert model.proba_interval(people[:0]).shape == (0, 2)
