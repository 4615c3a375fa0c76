"""Pictures of models and of how they learn. Each function takes `ax=` and returns the axes it drew on."""

from logitkit.runtime.errors import import_extra

import_extra("matplotlib", "plot")

from logitkit.report.plots.effects import caterpillar, effect  # noqa: E402
from logitkit.report.plots.penalties import cv_scores, path  # noqa: E402
from logitkit.report.plots.performance import calibration, decision_curve, roc  # noqa: E402
from logitkit.report.plots.probabilities import contours, sigmoid  # noqa: E402
from logitkit.report.plots.ratios import forest, odds_ratio  # noqa: E402
from logitkit.report.plots.scans import manhattan, qq  # noqa: E402
from logitkit.teaching.plots import descent_path, learning_curves, loss_curves  # noqa: E402

__all__ = [
    "calibration",
    "caterpillar",
    "contours",
    "cv_scores",
    "decision_curve",
    "descent_path",
    "effect",
    "forest",
    "learning_curves",
    "loss_curves",
    "manhattan",
    "odds_ratio",
    "path",
    "qq",
    "roc",
    "sigmoid",
]
