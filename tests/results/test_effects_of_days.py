"""The marginal effect of a curve of days, against that of the same numbers as a column."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitkit as lk


@pytest.mark.parametrize("curve", ["s({})", "ns({}, df=3)"])
@pytest.mark.parametrize("days", ["days(seen, '2024-01-01')", "days(seen, born)"])
def test_a_curve_of_days_has_the_effect_of_one_more_day_under_the_name_of_that_call(curve, days):
    rng, start = np.random.default_rng(0), pd.Timestamp("2024-01-01")
    number = rng.integers(0, 400, 500)
    rows = pd.DataFrame({"number": number, "born": start, "y": rng.random(500) < expit(number / 200 - 1)})
    rows["seen"] = start + pd.to_timedelta(number, unit="D")
    found, expected = (lk.fit(f"y ~ {curve.format(x)}", rows).marginal_effects() for x in (days, "number"))
    assert list(found.index) == [days]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
