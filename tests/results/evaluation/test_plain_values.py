"""An evaluation as a dict that any JSON reader takes."""

import json

import numpy as np
import pandas as pd

import logitkit as lk


def test_limits_that_the_clusters_do_not_give_are_null():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"site": np.arange(400) % 10, "x": rng.normal(size=400), "y": rng.random(400) < 0.4})
    found = lk.fit("y ~ x", rows, cluster="site").evaluate(rows[rows.site == 0]).to_dict()
    assert json.loads(json.dumps(found, allow_nan=False))["calibration_conf"] == [[None] * 10] * 2
