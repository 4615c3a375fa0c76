"""Ordinal outcomes with absorbed effects: the fit with a column for every level, and its bias removed."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit

import logitkit as lk
from logitkit.cli.main import commands
from tests.deploy.models import quiet

CUTS = np.array([-1, 0.3, 1.5])
TRUTH = np.array([1, 0.5, 0, *(CUTS[1:] - CUTS[0])])


def panel(groups=12, size=25, seed=0):
    rng, n = np.random.default_rng(seed), groups * size
    g, t = np.divmod(np.arange(n), size)
    effect = rng.normal(size=groups)[g]
    x, d, z = effect / 2 + rng.normal(size=n), rng.integers(0, 2, n), rng.normal(size=n)
    logit = x + d / 2 + effect
    y = np.digitize(logit + rng.logistic(size=n), CUTS)
    extras = {"w": rng.integers(1, 4, n), "c": rng.integers(0, 7, n), "logit": logit}
    return pd.DataFrame({"y": y, "x": x, "d": d, "z": z, "g": g, "t": t % 4, **extras})


def fit(rows, terms="x + d", absorb=("g",), **options):
    return quiet(lk.fit, f"y ~ {terms}", rows, family="ordinal", absorb=list(absorb), **options)


def both(rows, terms="x + d", absorb=("g",), **options):
    model, dummies = fit(rows, terms, absorb, bias_correction=False, **options), " + ".join(map("C({})".format, absorb))
    formula = f"y ~ {dummies} + {terms}"
    return model, quiet(lk.fit, formula, rows[model.rows_used], family="ordinal", bias_correction=False, **options)


def estimates(model):
    return np.append(model.coef, model.thresholds[1:])


def errors(model):
    return np.delete(np.sqrt(model._record.estimate.covariance.diagonal()), len(model.coef))


def by_pairs(model):
    return "composite likelihood" in " ".join(model.diagnosis.notes)


@pytest.mark.parametrize("absorb", [["g"], ["t", "g"]], ids="-".join)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "offset": "z"},
        {"cov": "HC1", "weights": "w"},
        {"cluster": "c", "cov": "CR1"},
        {"cluster": "g"},
        {"cluster": "c", "weights": "w"},
        {"weights": "w", "weight_kind": "sampling", "strata": "c"},
    ],
    ids=["model", "offset", "robust", "CR1", "CR2 nested", "CR2 crossed", "survey"],
)
@pytest.mark.filterwarnings("ignore:A joint test of 11")  # That of the dummies, which are the clusters too.
def test_without_correction_it_is_the_fit_with_dummies(absorb, options):
    model, plain = both(rows := panel(), absorb=absorb, **options)
    terms = model.coef.index
    np.testing.assert_allclose([model.coef, model.std_err], [plain.coef[terms], plain.std_err[terms]], 1e-6)
    np.testing.assert_allclose(model.conf_int(), plain.conf_int().loc[terms], 1e-6)
    np.testing.assert_allclose(model.thresholds, plain.thresholds - plain.thresholds.iloc[0], 1e-6)
    np.testing.assert_allclose(model.predict_proba(rows), plain.predict_proba(rows), 1e-6)
    for name in "log_likelihood", "aic", "bic", "null_deviance":
        np.testing.assert_allclose(getattr(model, name), getattr(plain, name), 1e-10)
    np.testing.assert_allclose(model.term_tests().p_value, plain.term_tests().p_value[terms], 1e-5)
    found = model.marginal_effects()
    columns = ["estimate"] if options.keys() & {"cluster"} and "cov" not in options else ["estimate", "std_err"]
    np.testing.assert_allclose(found[columns], plain.marginal_effects().loc[found.index, columns], 1e-6)
    assert not any("sandwich error" in note for note in model.diagnosis.notes)


def test_it_is_clm_with_dummies():
    """From ordinal::clm(factor(y) ~ x + d + factor(g) + factor(t)), with the first threshold taken from the others."""
    model = fit(panel(), absorb=["g", "t"], bias_correction=False)
    np.testing.assert_allclose(estimates(model), [1.109962584, 0.311439492, 1.321887541, 2.718396107], 1e-7)
    np.testing.assert_allclose(errors(model), [0.133902427, 0.233624609, 0.159838483, 0.218123770], 1e-7)
    assert model.aic == pytest.approx(678.767822)


def test_profiles_aliases_and_a_ridge_are_as_with_dummies():
    rows = panel().assign(level=lambda rows: rows.g**2 + 100.0)
    model, plain = both(rows, "x + level + d")
    assert model.diagnosis.aliased == ["level"]
    profiles = (each.conf_int(method="profile").loc[["x", "d"]] for each in (model, plain))
    np.testing.assert_allclose(*profiles, 1e-6)
    np.testing.assert_allclose(errors(model)[3:], errors(fit(rows, bias_correction=False))[2:])

    ridge = fit(rows, alpha=20, standardize=False, bias_correction=False)
    below = np.pad(quiet(ridge.predict_proba, rows).cumsum(axis=1), [(0, 0), (1, 0)])
    scores = below[rows.index, rows.y] + below[rows.index, rows.y + 1] - 1
    np.testing.assert_allclose(scores @ rows[["x", "d"]], 20 * ridge.coef, 1e-6)
    np.testing.assert_allclose(np.bincount(rows.g, scores), 0, atol=1e-6)


def test_only_groups_at_one_end_are_dropped_and_margins_count_them():
    rows = panel()
    rows["y"] = np.select([rows.g == 0, rows.g == 1, rows.g == 2], [0, 3, 1], rows.y)
    model, plain = both(rows)
    np.testing.assert_array_equal(model.rows_used, rows.g > 1)
    totals = plain.margins("d").estimate * model.n_used + np.repeat([25, 0, 0, 25], 2)
    np.testing.assert_allclose(model.margins("d").estimate, totals / len(rows), 1e-6)


def test_a_class_of_dropped_groups_alone_is_lost_with_the_groups_next_to_it():
    rows = panel()
    rows["y"] = np.select([rows.g == 0, rows.g == 1], [4, 3], rows.y)
    model = fit(rows)
    np.testing.assert_allclose(estimates(model), estimates(fit(rows[rows.g > 1])))
    assert model.n_dropped == 50
    assert any('Class "4" occurs only' in caution for caution in model.diagnosis.cautions)
    with pytest.raises(lk.InputError, match="Merge that class"):
        model.margins("d")


@pytest.mark.parametrize("seed", range(60))
def test_small_tables_are_separated_as_with_dummies(seed):
    rows = panel(3 + seed % 5, 3 + seed % 3, seed).assign(x=lambda rows: np.rint(rows.x), t=lambda rows: rows.t % 2)
    absorb = ["g", "t"][: 1 + seed % 2]
    model, plain = both(rows, absorb=absorb)
    slopes = [{term: each.diagnosis.separated.get(term) for term in "xd"} for each in (model, plain)]
    assert slopes[0] == slopes[1]
    assert model.diagnosis.converged
    assert model.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-6)
    np.testing.assert_allclose(*(quiet(m.predict_proba, rows[model.rows_used]) for m in (model, plain)), atol=1e-6)
    if model._record.estimate.covariance is not None:
        np.testing.assert_allclose(model.std_err, plain.std_err[["x", "d"]], 1e-5)
        if not model.n_dropped:
            found, wanted = (each.margins("d")[["estimate", "std_err"]] for each in (model, plain))
            np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(("groups", "size"), [(12, 25), (300, 3)], ids=["step", "pairs"])
@pytest.mark.parametrize("alpha", [0, 1])
def test_a_class_that_no_group_spans_has_an_infinite_gap(groups, size, alpha):
    rows = panel(groups, size)
    rows["y"] = np.where(rows.g % 2, rows.y.clip(upper=2), rows.y.clip(lower=2))
    model = fit(rows, alpha=alpha)
    assert (model.diagnosis.separated, model.diagnosis.converged) == ({"2|3": "+"}, True)
    assert abs(model.coef["x"] - 1) < 0.4


def test_an_outcome_that_never_varies_or_has_very_many_classes_is_refused():
    with pytest.raises(lk.InputError, match='never varies within "g"'):
        fit(panel().assign(y=lambda rows: rows.g % 4))
    with pytest.raises(lk.InputError, match="at most 200 classes"):
        fit(panel().assign(y=lambda rows: rows.logit))


@pytest.mark.parametrize(("groups", "size"), [(12, 25), (300, 3)], ids=["step", "pairs"])
def test_order_direction_and_copies_change_nothing(groups, size):
    rows = panel(groups, size)
    model, copies = fit(rows, weights="w"), fit(rows.loc[rows.index.repeat(rows.w)].sample(frac=1, random_state=0))
    assert by_pairs(model) == (size == 3)
    np.testing.assert_allclose(estimates(model), estimates(copies), 1e-7)
    np.testing.assert_allclose(errors(model), errors(copies), 1e-6)
    mirrored = fit(rows.assign(y=3 - rows.y), weights="w")
    np.testing.assert_allclose(mirrored.coef, -model.coef, 1e-7)
    np.testing.assert_allclose(np.diff(mirrored.thresholds)[::-1], np.diff(model.thresholds), 1e-7)


def test_two_classes_give_the_binary_fit():
    rows = panel(200, 3).assign(y=lambda rows: 1 * (rows.y > 1))
    model, binary = fit(rows), quiet(lk.fit, "y ~ x + d", rows, absorb=["g"])
    np.testing.assert_allclose([model.coef, model.std_err], [binary.coef, binary.std_err])
    np.testing.assert_allclose(model.absorbed_effects("g"), binary.absorbed_effects("g"))


def test_short_groups_maximise_the_likelihood_of_all_their_comparisons():
    rows, compared = panel(120, 3).sample(300, random_state=0), []
    for g, own in rows.groupby("g"):
        for high, low in permutations(own.itertuples(), 2):
            for j, k in product(range(high.y), range(low.y, 3)):
                gaps = np.eye(3)[k] - np.eye(3)[j]
                compared.append([g, 1 / len(own), high.z - low.z, high.x - low.x, high.d - low.d, *gaps[1:]])
    table = pd.DataFrame(compared, columns=["g", "w", "z", "x", "d", "second", "third"])
    model, X = fit(rows, offset="z", cluster="g", cov="CR1"), table.to_numpy()[:, 3:]
    p = expit(X @ estimates(model) + table.z)
    scores = pd.DataFrame(X * np.array(table.w * (1 - p))[:, None]).groupby(table.g).sum()
    influences = scores @ np.linalg.inv(X.T * np.array(table.w * p * (1 - p)) @ X)
    count = rows.g[model.rows_used].nunique()
    np.testing.assert_allclose(influences.sum(), 0, atol=1e-8)
    np.testing.assert_allclose(errors(model) ** 2, (influences**2).sum() * count / (count - 1), 1e-6)


def test_a_composite_likelihood_is_clustered_and_refuses_what_it_cannot_give(tmp_path):
    model = fit(rows := panel(300, 3))
    pd.testing.assert_frame_equal(model.conf_int(), fit(rows, cluster="g").conf_int())
    assert model.term_tests().test.str.contains("Wald").all()
    assert lk.compare(model, fit(rows, "x")).p_value == pytest.approx(model.term_tests().p_value["d"])
    crude = model.odds_ratios(crude=True).filter(like="crude").iloc[0, 0]
    assert crude == pytest.approx(np.exp(fit(rows, "x").coef["x"]))
    assert model.evaluate(rows[model.rows_used]).auc > 0.5
    with pytest.raises(lk.InputError):
        model.conf_int(method="profile")
    with pytest.raises(lk.InputError, match="Split the outcome at a threshold"):
        model.marginal_effects()
    with pytest.raises(lk.InputError, match=r'Class "1\.5" occurs only'):
        fit(pd.concat([rows, rows[:1].assign(g=-1, y=1.5)]))

    rows.to_csv(path := tmp_path / "rows.csv")
    saved, page = tmp_path / "m.json", tmp_path / "m.html"
    words = ["fit", path, "y ~ x + d", "--family", "ordinal", "--absorb", "g", "--save", saved, "--report", page]
    assert quiet(CliRunner().invoke, commands, list(map(str, words)), catch_exceptions=False).exit_code == 0
    pd.testing.assert_frame_equal(lk.load(saved).conf_int(), model.conf_int())


def test_margins_and_ratios_of_long_groups_hold_their_level():
    z, statistics = [], []
    for rows in (panel(100, 10, seed) for seed in range(30)):
        model, above = fit(rows, "x + d + z"), expit(rows.logit.to_numpy()[:, None] - CUTS)
        found = model.marginal_effects().xs("x", level=1)
        z.append((found.estimate + np.diff(np.pad(np.mean(above * (1 - above), axis=0), 1))) / found.std_err)
        statistics.append(lk.compare(model, fit(rows)).statistic / (model.coef["z"] / model.std_err["z"]) ** 2)
    assert np.abs(np.mean(z, axis=0)).max() < 0.5
    assert np.mean(np.abs(z) < 1.96) > 0.9
    assert np.median(statistics) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("groups", "size", "options"),
    [
        (600, 2, {}),
        (300, 4, {"absorb": ["g", "t"]}),
        (300, 4, {"weights": "w", "weight_kind": "sampling", "strata": "c"}),
        (120, 10, {}),
        (40, 30, {"absorb": ["g", "t"]}),
    ],
)
def test_by_default_the_bias_is_gone_and_intervals_cover(groups, size, options):
    models = [fit(panel(groups, size, seed), "x + d + z", **options) for seed in range(60)]
    z = np.array([(estimates(model) - TRUTH) / errors(model) for model in models])
    assert by_pairs(models[0]) == (size < 10)
    assert np.abs(z.mean(axis=0)).max() < 0.45
    assert 0.91 < np.mean(np.abs(z) < 1.96) < 0.985
