import numpy as np
import pytest
from scipy.special import logit

import logitkit as lk
from tests.deploy.models import CASES, GROUPED, fitted, quiet, rows


@pytest.mark.parametrize("case", CASES | GROUPED)
def test_each_term_averages_to_nothing_in_training_and_all_add_up_to_the_logit(case):
    model, options = fitted(case), (CASES | GROUPED)[case][1]
    frame = rows()[model.rows_used]
    found, p = quiet(model.contributions, frame), quiet(model.predict_proba, frame)
    assert found.index.equals(frame.index)
    for label in set(model.classes) - {model.baseline}:
        own = found if model.event is not None else found[label]
        with np.errstate(divide="ignore"):
            wanted = np.log(p[label]) - np.log(p[model.baseline])
        np.testing.assert_allclose(own.sum(axis=1)[np.isfinite(wanted)], wanted[np.isfinite(wanted)], atol=1e-7)
        terms = own[[term.name for term in model._record.design.terms]]
        means = np.average(terms, axis=0, weights=frame[options["weights"]] if "weights" in options else None)
        np.testing.assert_allclose(means, 0, atol=1e-7)


def test_a_number_gives_its_coefficient_times_its_distance_from_the_mean():
    frame = rows().rename(columns={"z": "base"})
    model = lk.fit("y ~ x + base + g", frame)
    found = model.contributions([{"x": 2, "base": 1, "g": "p"}, {"x": None, "base": 1, "g": "p"}])
    assert list(found) == ["x", "base_", "g", "base"]
    assert found.x[0] == pytest.approx(model.coef["x"] * (2 - frame.x.mean()))
    assert found.base[0] == pytest.approx(logit(model.predict_proba(frame)["yes"]).mean())
    assert found.iloc[1].isna().all()


def test_an_estimators_model_and_an_old_file_have_them_too():
    frame = rows()
    fit = lk.LogisticRegression(alpha=6, l1_ratio=1).fit(frame[["x", "p_no", "g"]], frame.y)
    found = fit.model_.contributions(frame)
    np.testing.assert_allclose(found.sum(axis=1), fit.decision_function(frame[["x", "p_no", "g"]]))
    np.testing.assert_allclose(found.iloc[:, :-1].mean(), 0, atol=1e-12)
    old = lk.Model.__new__(lk.Model)
    old.__setstate__(fitted("plain").__getstate__() | {"means": None})
    np.testing.assert_allclose(old.contributions(frame), fitted("plain").contributions(frame), atol=1e-12)
    old.__setstate__(fitted("bases").__getstate__() | {"means": None})
    with pytest.raises(lk.InputError, match="training means"):
        old.contributions(frame)
