"""Pictures of models and of how they learn. Each function takes `ax=` and returns the axes it drew on."""

from logitkit.errors import import_extra

import_extra("matplotlib", "plot")

from logitkit.drawing.effects import effect  # noqa: E402
from logitkit.drawing.groups import caterpillar  # noqa: E402
from logitkit.drawing.penalties import cv_scores, path  # noqa: E402
from logitkit.drawing.performance import calibration, decision_curve, roc  # noqa: E402
from logitkit.drawing.probabilities import contours, sigmoid  # noqa: E402
from logitkit.drawing.ratios import forest, odds_ratio  # noqa: E402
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
    "odds_ratio",
    "path",
    "roc",
    "sigmoid",
]
