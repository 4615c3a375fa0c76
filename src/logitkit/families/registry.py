"""Every family, and the one place that refuses what a family cannot do."""

from __future__ import annotations

from logitkit.errors import InputError
from logitkit.families.absorbed.family import AbsorbedFamily
from logitkit.families.classes import MANY_CLASSES, Classes
from logitkit.families.conditional.family import ConditionalFamily
from logitkit.families.family import Family, Feature
from logitkit.families.mixed.family import MixedFamily
from logitkit.families.ordinal.family import OrdinalFamily
from logitkit.families.softmax.family import BinaryFamily, MultinomialFamily

FAMILIES: dict[str, type[Family]] = {
    kind.name: kind
    for kind in (BinaryFamily, MultinomialFamily, OrdinalFamily, ConditionalFamily, AbsorbedFamily, MixedFamily)
}

_NO_RISKS = "Conditioning removes each set's own risk. Use odds_ratios, or absorb the groups if they are large."

# What each is called, and what to do without it. "measurements" and "counts" are never asked for by a user.
_REFUSALS: dict[Feature, tuple[str, str]] = {
    "event": ("event", "Leave it out."),
    "baseline": ("baseline", "Leave it out."),
    "order": ("order", "Leave it out."),
    "offset": ("An offset", "Leave out the offset."),
    "trials": ("trials", "Give each class a row of its own, and its count as weights."),
    "firth": ("Firth's method", "For finite estimates use a small penalty, such as alpha=1."),
    "lasso": ("A lasso", "Use l1_ratio=0, which is a ridge."),
    "bounds": ("bounds", "Leave them out."),
    "tuning": ('alpha="cv"', "Give alpha as a number."),
    "HC3": ('cov="HC3"', 'Use cov="HC1".'),
    "device": ("X on a device", "Give X as a NumPy array."),
    "group": ("group", "For errors that allow for groups use cluster; for an effect of each group, absorb."),
    "absorb": ("absorbed_effects", "Its terms are all among coef."),
    "random": ("That result", "Its terms are all among coef."),
    "quadrature": ("quadrature", "Leave it out."),
    "ridge": ("A penalty", "Leave out alpha."),
    "sandwich": ("A sandwich, for cov, cluster or sampling weights,", "Give each kind of cluster a random effect."),
    "replicates": ("replicates", "Give the design as strata and cluster."),
    "profile": ("A profile interval", 'Use method="wald", and term_tests for likelihood ratios.'),
    "proba_interval": (
        "proba_interval",
        "The groups' own odds have no standard errors. Random effects would give them.",
    ),
    "margins": ("A marginal effect or adjusted risk", _NO_RISKS),
    "curves": ("A plot of probabilities", _NO_RISKS),
    "export": ("SQL or ONNX", "A row's probability depends on the other rows of its set. Use predict_proba."),
    "evaluation": ("evaluate", "A row's probability depends on the other rows of its set. Compare models by aic."),
    "resampling": ("Judging by refits", "A group's rows cannot be split or predicted apart. Compare models by aic."),
    "validation": ("validate", "A refit has no effects for the groups not drawn. Validate a plain model with cluster."),
    "influence": ("influence", "Look at the rows of a plain fit with two classes."),
    "thresholds": ("thresholds", "Its intercept is among coef."),
    "proportional_odds": ("proportional_odds", 'Fit again with family="ordinal".'),
}


def kind_of(name: str | None, n_classes: int) -> type[Family]:
    """Without a name, the number of classes decides."""
    return FAMILIES[name] if name else BinaryFamily if n_classes <= 2 else MultinomialFamily


def family_of(name: str | None, classes: Classes) -> Family:
    return kind_of(name, len(classes.labels))(classes)


def needed_for(feature: Feature) -> str:
    """The simplest families that would serve."""
    serving = [kind for kind in FAMILIES.values() if feature in kind.supports]
    return ", or ".join(kind.chosen_by for kind in [kind for kind in serving if not kind.grouped] or serving)


def require(
    family: Family | type[Family], feature: Feature, advice: str | None = None, error: type[InputError] = InputError
) -> None:
    if feature not in family.supports:
        what, usual = _REFUSALS[feature]
        if family.grouped and feature in BinaryFamily.supports:
            raise error(f"{what} is not available when the model is {family.name}. {advice or usual}")
        raise error(f"{what} needs {needed_for(feature)}, and this model is {family.name}. {advice or usual}")


def require_few_classes(classes: Classes, what: str) -> None:
    if len(classes.labels) > MANY_CLASSES:
        raise InputError(
            f"{what} gives results class by class, for at most {MANY_CLASSES:,} classes, and this model has "
            f"{len(classes.labels):,}. Round the outcome or group it into bands, and fit again."
        )
