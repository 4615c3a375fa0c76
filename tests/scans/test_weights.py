"""A scan's weights are counts."""

import pytest

import logitkit as lk


def test_fractional_weights_get_only_advice_that_a_scan_can_follow():
    rows = {"y": [0, 0, 1, 0, 1, 1], "dose": [1, 2, 3, 4, 5, 6], "w": [1.5, 1, 1, 1, 1, 1]}
    with pytest.raises(lk.InputError, match='weight_kind="frequency"') as refusal:
        lk.scan("y ~ 1", rows, ["dose"], weights="w")
    assert 'weight_kind="sampling"' not in str(refusal.value)
    assert lk.scan("y ~ 1", rows, ["dose"], weights="w", weight_kind="frequency").coef.notna().all()
