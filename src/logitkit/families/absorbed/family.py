"""The family with absorbed effects."""

from __future__ import annotations

from logitkit.families.family import Fitter, FitterSetup
from logitkit.families.softmax.family import GROUPED, BinaryFamily


class AbsorbedFamily(BinaryFamily):
    name, title, chosen_by = "absorbed", "Fixed-effects logistic regression", "absorb"
    supports = GROUPED | {
        "absorb",
        "trials",
        "ridge",
        "sandwich",
        "profile",
        "margins",
        "export",
        "evaluation",
        "curves",
    }
    grouped, within, has_intercept = True, True, False

    def fitter(self, setup: FitterSetup) -> Fitter:
        from logitkit.families.absorbed.choice import fitter_for

        return fitter_for(setup)
