"""Survey designs, replicate weights, few clusters and pooled tests, against R. Each .R file makes its .json."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logitkit as lk
from tests.deploy.models import quiet

WANTED, FEW = (json.loads(Path(__file__).with_name(f"{name}.json").read_text()) for name in ("designs", "few_clusters"))
ROWS = pd.DataFrame(WANTED["rows"]).eval("site = 3 * stratum + unit")
FORMULA, SAMPLED = "y ~ x + arm", {"weights": "w", "weight_kind": "sampling"}
DESIGNS = {
    "weights": {},
    "population": {"strata": "stratum", "cluster": "unit", "fpc": "population"},
    "fraction": {"strata": "stratum", "fpc": "fraction"},
    "domain": {"strata": "stratum", "cluster": "unit", "fpc": "population", "subset": "x > -0.5"},
    "certainty": {"strata": "stratum", "cluster": "alone", "fpc": "whole"},
    "lonely_unit": {"strata": "stratum", "cluster": "alone", "lonely": "centre"},
    "lonely_row": {"strata": "single", "lonely": "centre"},
}


def assert_as_svyglm(model, wanted):
    np.testing.assert_allclose(model.std_err, wanted["std_err"], 1e-6)
    assert model.df == wanted["df"]
    if model.df:
        assert model.term_tests().p_value["arm"] == pytest.approx(wanted["p_value"], 1e-5)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_design_has_the_errors_and_tests_of_svyglm(design):
    assert_as_svyglm(lk.fit(FORMULA, ROWS, **SAMPLED, **DESIGNS[design]), WANTED["linearised"][design])


@pytest.mark.parametrize("subset", [None, "x > -0.5"])
@pytest.mark.parametrize(
    ("method", "scale"), [("stratified", None), ("brr", "brr"), ("fay", None), ("bootstrap", "bootstrap")]
)
def test_replicate_weights_have_the_errors_and_tests_of_svyglm(method, scale, subset):
    wanted = WANTED["replicates"][method]
    factors = np.array(wanted["factors"])[ROWS.groupby("site", sort=False).ngroup()]
    rows = ROWS.join(pd.DataFrame(factors * ROWS[["w"]].to_numpy()).add_prefix("w"))
    options = {"replicates": "w[0-9]*", "replicate_scale": scale or wanted["scale"], "subset": subset}
    assert_as_svyglm(lk.fit(FORMULA, rows, **SAMPLED, **options), wanted["domain"] if subset else wanted)


@pytest.mark.parametrize(("name", "more"), [("plain", ""), ("with_indicators", " + C(site)")])
def test_cr2_is_that_of_clubsandwich_after_saving_too(name, more, tmp_path):
    fitted, wanted = quiet(lk.fit, FORMULA + more, ROWS, cluster="site"), FEW[name]
    fitted.save(tmp_path / "model.json")
    for model in fitted, lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fitted)):
        np.testing.assert_allclose(model.std_err.iloc[1:4], wanted["std_err"], 1e-6)
        np.testing.assert_allclose(model.df.iloc[1:4], wanted["df"], 1e-6)
        for key, text in {"contrast": "x + 2 * arm[T.b] - arm[T.c]", "joint": "x, arm[T.b], arm[T.c]"}.items():
            assert model.contrast(text)[list(wanted[key])].to_dict() == pytest.approx(wanted[key], 1e-5)


def imputed(formula):
    gaps = ROWS.index.isin(range(0, 229, 3))
    return lk.pool(lk.fit(formula, ROWS.assign(x=ROWS.x.mask(gaps, ROWS.x.shift(-k)))) for k in range(1, 6))


def test_pooled_models_are_compared_by_the_d1_of_mice():
    small, large = imputed("y ~ arm"), imputed("y ~ x * arm")
    for pair in (small, large), (large, small):
        assert lk.compare(*pair)[list(WANTED["d1"])].to_dict() == pytest.approx(WANTED["d1"], 1e-5)
    with pytest.raises(lk.InputError, match="not nested"):
        lk.compare(imputed("y ~ w"), large)
    with pytest.raises(lk.InputError, match="both models pooled"):
        lk.compare(lk.fit("y ~ arm", ROWS), large)
