import numpy as np
import pytest
from matplotlib.figure import Figure

import logitkit as lk
from logitkit.report.plots import performance

DATA = {"x": [0] * 4 + [1] * 4, "y": [0, 0, 0, 1, 0, 1, 1, 1]}


def curve(plot):
    ax = Figure().subplots()
    assert plot(lk.fit("y ~ x", DATA).evaluate(DATA), ax=ax) is ax
    return ax.lines[-1].get_xydata()


def test_roc_has_a_corner_for_each_threshold():
    np.testing.assert_allclose(curve(performance.roc), [[0, 0], [0.25, 0.75], [1, 1]])


def test_a_saturated_fit_lies_on_the_diagonal():
    np.testing.assert_allclose(curve(performance.calibration), [[0.25, 0.25], [0.75, 0.75]], rtol=1e-7)


def test_a_model_in_place_of_its_evaluation_is_told_what_to_call():
    with pytest.raises(lk.InputError, match=r"model\.evaluate"):
        performance.roc(lk.fit("y ~ x", DATA))


def test_a_decision_curve_is_drawn_from_its_table_or_its_model():
    model = lk.fit("y ~ x", DATA)
    for given in (model.decision_curve(DATA),), (model, DATA):
        ax = performance.decision_curve(*given, ax=Figure().subplots())
        assert [line.get_label() for line in ax.lines] == ["Model", "Treat all", "Treat none"]
        np.testing.assert_allclose(ax.lines[0].get_xydata()[49], [0.5, 3 / 8 - 1 / 8])
        assert ax.get_ylim()[0] > -0.2  # Treating all falls to -49.
    with pytest.raises(lk.InputError, match=r"model\.decision_curve"):
        performance.decision_curve(model)
