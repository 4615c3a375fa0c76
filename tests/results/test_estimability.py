"""What the data determines, and its value and error, do not depend on how the model is written down."""

import json
import pickle
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.special import expit

import logitkit as lk

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ARMS, SITES = ["control", "drug", "sham"], ["east", "north", "south", "west"]
CELLS = pd.DataFrame(product(ARMS, SITES), columns=["arm", "site"]).assign(x=0.3, unit=-1, w=1.0)
SAMPLED = {"weights": "w", "weight_kind": "sampling"}
# The target, what the formula ends with, and the options.
KINDS = {
    "binary": ("y", "", {}),
    "robust": ("y", "", {"cov": "HC0"}),
    "clusters": ("y", "", {"cluster": "unit"}),
    "survey": ("y", "", {**SAMPLED, "cluster": "unit"}),
    "multinomial": ("k", "", {"cov": "HC0"}),
    "ordinal": ("k", "", {"family": "ordinal", "cov": "HC0"}),
    "absorbed": ("y", "", {"absorb": ["unit"], "bias_correction": False}),
    "corrected": ("y", "", {"absorb": ["unit"]}),
    "conditional": ("y", "", {"family": "conditional", "group": "unit"}),
    "mixed": ("y", " + (1 | unit)", {}),
    "slopes": ("y", " + (1 + x | unit)", {"quadrature": 1}),
    "CR1": ("y", "", {"cluster": "unit", "cov": "CR1"}),
    "two-way": ("y", "", {"cluster": ["unit", "day"]}),
    "HC3": ("y", "", {"cov": "HC3"}),
    "trials": ("y3", "", {"trials": "n", "offset": "w"}),
    "strata": ("y", "", {**SAMPLED, "strata": "day"}),
    "replicates": ("y", "", {**SAMPLED, "replicates": "r*", "replicate_scale": "bootstrap"}),
    "multinomial clusters": ("k", "", {"cluster": "unit"}),
    "multinomial survey": ("k", "", {**SAMPLED, "cluster": "unit"}),
    "ordinal model": ("k", "", {"family": "ordinal"}),
    "ordinal clusters": ("k", "", {"family": "ordinal", "cluster": "unit"}),
    "ordinal survey": ("k", "", {"family": "ordinal", **SAMPLED}),
    "absorbed clusters": ("y", "", {"absorb": ["unit"], "cluster": "day"}),
    "two absorbed": ("y", "", {"absorb": ["unit", "day"]}),
    "short panels": ("y", "", {"absorb": ["visit"]}),
    "conditional clusters": ("y", "", {"family": "conditional", "group": "visit", "cluster": "block"}),
    "ordinal mixed": ("k", " + (1 | unit)", {"family": "ordinal"}),
    "fractional": ("share", "", {"family": "fractional"}),
}


def trial(seed, n=900):
    """Two cells at random are empty, one has only the lowest class and one only the highest."""
    rng = np.random.default_rng(seed)
    cell, unit, x = rng.integers(len(CELLS), size=n), rng.integers(30, size=n), rng.normal(size=n)
    latent = x / 2 + rng.normal(0, 0.5, len(CELLS))[cell] + rng.normal(size=30)[unit] + rng.logistic(size=n)
    *empty, lowest, highest = rng.permutation(len(CELLS))[:4]
    latent[cell == lowest], latent[cell == highest] = -9, 9
    rows = CELLS.iloc[cell].assign(x=x, unit=unit, w=rng.uniform(1, 3, n), y=latent > 0, k=np.digitize(latent, [-1, 1]))
    order = np.arange(n)
    rows = rows.assign(day=rng.integers(25, size=n), visit=order // 4, block=order // 20, n=3, y3=3 * rows.y)
    rows = rows.assign(share=expit(latent).round(2))
    rows = rows.assign(**{f"r{at}": rows.w * rng.uniform(0.5, 1.5, n) for at in range(20)})
    return rows[~np.isin(cell, empty)].reset_index(drop=True)


def answers(model, in_cells):
    """Tables that mean the same under any coding. The effects of arms are against the same reference."""
    found = {"x": model.contrast("1:x" if model.coef.ndim > 1 else "x")[:4]}
    for site in SITES:
        found[site] = model.odds_ratio_curve("arm", "control", {"site": site, "arm": ARMS})
    found["ratios"] = model.odds_ratios(by="site") if not in_cells else None
    if "margins" in model._record.family.supports:
        found["arms"], found["sites"] = model.margins("arm", at={"site": SITES}), model.margins("site", by="arm")
        found["risks"] = model.margins("arm")
        found["slope"] = model.marginal_effects().filter(regex="x'?\\)?$", axis=0)
    if "proba_interval" in model._record.family.supports:
        found["bands"] = model.proba_interval(CELLS)
    return {name: pd.DataFrame(table).sort_index() for name, table in found.items() if table is not None}


@pytest.mark.parametrize(("seed", "kind"), [*enumerate(KINDS), (1, "absorbed")])
def test_answers_do_not_depend_on_references_order_or_coding(kind, seed):
    (target, ending, options), rows, rng = KINDS[kind], trial(seed), np.random.default_rng(seed)
    first = answers(lk.fit(f"{target} ~ x + arm * site{ending}", rows, **options), in_cells=False)
    assert first["ratios"]["odds_ratio"].isna().any()
    assert first["ratios"]["lower"].notna().any()
    # Neither all is withheld, nor all given. But some short group has only separated rows, and so no effect at all.
    for name in first.keys() & {"arms", "bands"} if kind != "short panels" else ():
        limits = first[name].filter(like="lower")
        assert 0 < limits.isna().to_numpy().mean() <= 0.5, name
    codings = ["site * arm + x", "site / arm + x", "x + arm:site"]
    codings += ["0 + arm:site + x"] * (kind in ("binary", "multinomial"))
    for terms in codings:
        arm = "control" if terms == codings[0] else rng.choice(ARMS[1:])
        reference = {"site": str(rng.choice(SITES[1:])), "arm": str(arm)}
        other = answers(lk.fit(f"{target} ~ {terms}{ending}", rows, reference=reference, **options), arm != "control")
        for name, table in other.items():
            tolerance = 1e-3 if "|" in ending else 1e-5 if kind == "two absorbed" else 1e-6
            pd.testing.assert_frame_equal(table, first[name], rtol=tolerance, atol=1e-9, obj=f"{name} of {terms}")


@pytest.mark.parametrize("seed", range(3))
def test_wald_tests_of_terms_do_not_depend_on_references_or_order(seed):
    rows = trial(seed).assign(y=lambda rows: np.random.default_rng(0).random(len(rows)) < 0.4)
    first = lk.fit("y ~ x + arm * site", rows, cov="HC0").term_tests()
    other = lk.fit("y ~ x + site * arm", rows, cov="HC0", reference={"arm": "sham", "site": "west"}).term_tests()
    assert first["df"].tolist() == lk.fit("y ~ x + arm * site", rows).term_tests()["df"].tolist() == [1, 2, 3, 4]
    np.testing.assert_allclose(other["statistic"].iloc[[0, 2, 1, 3]], first["statistic"], rtol=1e-7)


def test_an_absorbed_group_with_one_outcome_outside_a_separated_cell_counts_with_a_risk_of_zero():
    rows = trial(0).assign(y=lambda rows: (rows.arm == "sham") | ((rows.index % 3 == 0) & (rows.unit > 0)))
    found = lk.fit("y ~ arm", rows, absorb=["unit"], bias_correction=False).margins("arm")
    others = rows[rows.unit > 0]
    wanted = lk.fit("y ~ arm", others, absorb=["unit"], bias_correction=False).margins("arm")
    columns = ["estimate", "std_err"]
    np.testing.assert_allclose(found[columns][:2], wanted[columns][:2] * len(others) / len(rows), rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_saturated_model_has_the_ratios_and_risks_of_its_cells(seed):
    rows = trial(seed)
    model = lk.fit("y ~ arm * site", rows)
    cells = rows.groupby(["site", "arm"]).y.agg(["mean", "size"]).reindex(pd.MultiIndex.from_product([SITES, ARMS]))
    p, spread = cells["mean"], (cells["mean"] * (1 - cells["mean"])).replace(0, np.nan)
    risks = model.margins("arm", at={"site": SITES})
    np.testing.assert_allclose(risks["estimate"], p, atol=1e-9)
    np.testing.assert_allclose(risks["std_err"], np.sqrt(spread / cells["size"]), rtol=1e-6)
    log_odds, variance = np.log(p**2 / spread).unstack(), (1 / (spread * cells["size"])).unstack()
    ratio, error = log_odds["drug"] - log_odds["control"], np.sqrt(variance["drug"] + variance["control"])
    found = model.odds_ratios(by="site").xs("arm[T.drug]", level="term")
    np.testing.assert_allclose(np.log(found[["odds_ratio", "upper"]]).T, [ratio, ratio + 1.959964 * error], rtol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_a_risk_has_a_limit_only_if_every_separating_direction_gives_it(seed):
    """In a sparse table of an additive model. Linear programs find how far each cell's logit can go either way."""
    rng = np.random.default_rng(seed)
    grid = pd.DataFrame(product("abcd", "pqrs"), columns=["g", "h"])
    cells = grid[(rng.random(16) < 0.45) | (np.arange(16) % 5 == 0)]
    kinds = rng.choice([-1, 0, 1], len(cells), p=[0.25, 0.5, 0.25])  # No events, some, or only events.
    kinds[0] = 0
    model = lk.fit("y ~ g + h", cells.assign(y=2 + 2 * kinds, n=4), trials="n")
    X = pd.get_dummies(grid).to_numpy(float)
    seen = X[cells.index]
    cone = {"A_ub": -kinds[:, None] * seen, "b_ub": 0 * kinds, "A_eq": seen[kinds == 0], "b_eq": kinds[kinds == 0]}
    rises, falls = (np.array([linprog(-side * x, **cone, bounds=(-1, 1)).fun < -1e-9 for x in X]) for side in (1, -1))
    found = model.margins("h", at={"g": list("abcd")})
    np.testing.assert_array_equal(found["estimate"].isna(), rises & falls)
    np.testing.assert_array_equal(found["std_err"].isna(), rises | falls)
    np.testing.assert_allclose(found["estimate"][rises != falls], rises[rises != falls], atol=1e-12)


def test_a_contrast_is_judged_by_what_it_means_and_not_by_the_columns_that_it_names():
    """Two leagues that never meet. Within one, a gap in skill has the log odds and error of the pair's games."""
    wins = {("A", "B"): (30, 20), ("C", "D"): (10, 25)}
    games = pd.DataFrame([{a: 1, b: -1, "won": w, "n": w + lost} for (a, b), (w, lost) in wins.items()]).fillna(0)
    for players in "A + B + C + D", "D + B + C + A":
        model = lk.fit(f"won ~ 0 + {players}", games, trials="n")
        assert model.contrast("A = B")[:2].tolist() == pytest.approx([np.log(30 / 20), np.sqrt(1 / 30 + 1 / 20)])
        assert model.contrast("A = C").drop("df").isna().all()
        assert model.proba_interval({"A": 1, "B": 0, "C": -1, "D": 0}).isna().all(axis=None)


def test_the_plain_table_gives_no_ratio_for_a_reference_cell_that_is_empty():
    rows = trial(0).assign(y=lambda rows: rows.index % 3 == 0).query("arm != 'sham' and site in ['east', 'north']")
    rows = rows.assign(arm=np.where((rows.site == "north") & (rows.x > 0), "drug", "control"))
    table = lk.fit("y ~ w + arm * site", rows).odds_ratios()
    assert table["odds_ratio"][["w", "arm[T.drug]", "site[T.north]"]].isna().tolist() == [False, True, False]
    assert "not estimable" in str(table)


@pytest.mark.parametrize("kind", ["binary", "multinomial", "ordinal"])
def test_a_saved_model_gives_the_same_answers(kind, tmp_path):
    target, _, options = KINDS[kind]
    model = lk.fit(f"{target} ~ x + arm * site", trial(0), **options)
    model.save(tmp_path / "model.json")
    for stored in lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(stored.odds_ratios(by="site"), model.odds_ratios(by="site"))
        np.testing.assert_array_equal(stored.proba_interval(CELLS), model.proba_interval(CELLS))


def edited(model, path, change):
    model.save(path)
    document = json.loads(path.read_bytes())
    change(document["inference"])
    path.write_text(json.dumps(document))
    return lk.load(path)


@pytest.mark.parametrize("formula", ["y ~ x + arm * site", "y ~ x + arm + I(site == 'east' and y) + w + I(2 * w)"])
def test_a_file_without_the_directions_gives_the_right_band_or_none(formula, tmp_path):
    rows = trial(0).assign(z=lambda rows: rows.y)
    model, new = lk.fit(formula.replace("and y", "and z"), rows), CELLS.assign(w=1, z=True)
    old = edited(model, tmp_path / "model.json", lambda inference: inference.update(flat=None))
    with pytest.warns(UserWarning, match="Fit the model again"):
        bands = old.proba_interval(new)
    np.testing.assert_allclose(bands, model.proba_interval(new).where(bands.notna()))
    pd.testing.assert_series_equal(old.std_err, model.std_err)


def test_a_file_without_the_directions_keeps_what_no_separated_coefficient_enters(tmp_path):
    model = lk.fit("y ~ x + arm", trial(0).assign(y=lambda rows: rows.y & (rows.arm != "sham")))
    old = edited(model, tmp_path / "model.json", lambda inference: inference.update(flat=None))
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(old.proba_interval(CELLS), model.proba_interval(CELLS))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda flat: flat["aliased"][0].update(positions=[99], values=[1.0]), "less than 13"),
        (lambda flat: flat["aliased"][0].update(positions=[2, 1], values=[1.0, 1.0]), "rising order"),
        (lambda flat: flat["covariance"].pop(), "a row for each position that diverges"),
    ],
)
def test_damaged_directions_are_refused(change, said, tmp_path):
    with pytest.raises(lk.InputError, match=said):
        edited(lk.fit("y ~ x + arm * site", trial(0)), tmp_path / "model.json", lambda found: change(found["flat"]))


@pytest.mark.parametrize("kind", ["binary", "ordinal model", "absorbed", "conditional"])
def test_a_separated_term_prints_its_one_profile_limit_unasked(kind):
    target, _, options = KINDS[kind]
    rows = trial(0).assign(y=lambda rows: rows.y & (rows.arm != "sham"), k=lambda rows: rows.k * (rows.arm != "sham"))
    model = lk.fit(f"{target} ~ x + arm", rows, **options)
    table, profiled, wald = (model.odds_ratios(method=method, crude=True) for method in (None, "profile", "wald"))
    pd.testing.assert_series_equal(table.loc["arm[T.sham]"], profiled.loc["arm[T.sham]"])
    pd.testing.assert_series_equal(table.loc["x"], wald.loc["x"])
    assert 0 < table.loc["arm[T.sham]", "upper"] < 0.1
    assert "0 to 0.0" in str(table)


def test_that_limit_is_where_the_deviance_has_risen_by_the_quantile():
    cells = pd.DataFrame({"treated": [0, 1], "y": [9, 0], "n": [20, 12]})
    upper = lk.fit("y ~ treated", cells, trials="n").odds_ratios().loc["treated", "upper"]
    held = lk.fit("y ~ 1", cells.assign(o=cells.treated * np.log(upper)), trials="n", offset="o")
    assert held.deviance == pytest.approx(3.841459, abs=1e-5)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_a_columns_units_change_no_test_and_overflow_nothing(scale):
    rows = trial(0)
    models = [lk.fit("y ~ x * arm + I(w * x)", each, cluster="unit") for each in (rows, rows.assign(x=rows.x * scale))]
    far = [CELLS.assign(x=1e6, w=0.0), CELLS.assign(x=1e6 * scale, w=0.0)]
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        found = [
            [
                *model.term_tests().p_value,
                model.contrast("1e6 * x, 1e6 * arm[T.drug]").p_value,
                *model.marginal_effects().p_value,
                *model.odds_ratio_curve("x", 0.0, [1e-3 * new.x[0] / 1e6]).lower,
                *model.odds_ratio_curve("x", 0.0, [new.x[0]]).lower,
                *model.proba_interval(new).lower,
            ]
            for model, new in zip(models, far, strict=True)
        ]
    np.testing.assert_allclose(*found, rtol=1e-5)
