import numpy as np
import pandas as pd
import pytest
from scipy import stats

import logitkit as lk
from tests.deploy.models import quiet, rows

DESIGN = {"weights": "w", "weight_kind": "sampling", "strata": "g", "cluster": "n"}


def fit(formula="y ~ x + z", data=None, **options):
    return quiet(lk.fit, formula, rows() if data is None else data, **options)


def test_a_subset_selects_rows_and_does_not_count_them_as_dropped():
    model = fit("y ~ x + gaps", subset='n >= 2 & g != "q"')
    inside = rows().query('n >= 2 and g != "q"')
    wanted = fit("y ~ x + gaps", inside)
    np.testing.assert_array_equal([model.coef, model.std_err], [wanted.coef, wanted.std_err])
    assert (model.n_dropped, model.df) == (wanted.n_dropped, np.inf)
    assert list(np.flatnonzero(model.rows_used)) == list(inside.dropna(subset="gaps").index)
    assert f"{240 - len(inside)} rows are outside it" in str(model)


def test_a_missing_value_decides_nothing_that_the_rest_of_a_condition_does():
    model = fit(subset="gaps > 0 | x > 2")
    np.testing.assert_array_equal(model.rows_used, (rows().gaps > 0) | (rows().x > 2))
    assert f"In {(rows().gaps.isna() & (rows().x <= 2)).sum()} rows a missing value" in " ".join(model.diagnosis.notes)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"subset": "agee > 1"}, 'In subset: The data has no column "agee"'),
        ({"subset": "x >"}, "In subset: Cannot read it"),
        ({"subset": 'g != "pp"'}, 'no level "pp"'),
        ({"subset": "x > 100"}, "No row meets subset"),
        ({"subset": "scale(x) > 0"}, "must be a condition on each row"),
        ({"subset": [True]}, "must be a condition as text"),
        ({"strata": "g"}, 'needs weights with weight_kind="sampling"'),
        (DESIGN | {"cluster": None, "cov": "HC1"}, "sets its own kind of errors"),
        (DESIGN | {"strata": "n"}, 'In "n", each of the strata "0", .* has only one unit of "n".*Merge it'),
    ],
)
def test_a_mistake_is_named(options, said):
    with pytest.raises(lk.InputError, match=said):
        fit(**options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x", {}), ("c ~ x", {}), ("k ~ x", {"family": "ordinal"}), ("y ~ x", {"absorb": ["flag"]})],
)
def test_units_may_be_numbered_again_in_each_stratum(formula, options):
    renumbered = rows().assign(n=lambda table: table.g + table.n.astype(str))
    ours, theirs = (fit(formula, table, **DESIGN, **options) for table in (rows(), renumbered))
    np.testing.assert_allclose(ours.std_err, theirs.std_err, 1e-12)
    assert ours.df == theirs.df < 24 - 3 + 1


def test_margins_contrasts_and_bands_use_t():
    model = fit(**DESIGN)
    reach, effect, contrast = stats.t.ppf(0.975, model.df), model.marginal_effects().loc["x"], model.contrast("x")
    assert (effect.upper - effect.estimate) / effect.std_err == pytest.approx(reach)
    assert effect.p_value == pytest.approx(2 * stats.t.sf(abs(effect.estimate / effect.std_err), model.df))
    assert (contrast.p_value, contrast.upper) == pytest.approx((model.p_value["x"], model.conf_int().upper["x"]))
    assert lk.compare(model, fit("y ~ x", **DESIGN)).p_value == pytest.approx(model.p_value["z"])
    assert "strata g, units n, 19 degrees of freedom" in str(model)


def test_a_design_without_degrees_of_freedom_has_errors_and_no_tests(tmp_path):
    with pytest.warns(lk.DataWarning, match="leaves no degrees of freedom"):
        lk.fit("y ~ x + z + n", rows(), **DESIGN | {"cluster": "flag"}).save(tmp_path / "model.json")
    model = lk.load(tmp_path / "model.json")
    assert model.std_err.notna().all()
    assert model.p_value.isna().all()


@pytest.mark.parametrize("cluster", [None, "pair"])
def test_a_streamed_domain_is_the_same(tmp_path, cluster):
    rows(3000).to_csv(tmp_path / "rows.csv", index=False)
    options = {"weights": "w", "weight_kind": "sampling", "cluster": cluster, "subset": "k > 1 & pair > 30"}
    whole, streamed = (
        fit("y ~ x + gaps + C(k)", tmp_path / "rows.csv", **options, memory_limit=m) for m in (None, "50KB")
    )
    assert streamed._training.table is None
    assert (streamed.df, streamed.n_used, streamed.n_dropped) == (whole.df, whole.n_used, whole.n_dropped)
    pd.testing.assert_series_equal(streamed.std_err, whole.std_err, rtol=1e-7)
