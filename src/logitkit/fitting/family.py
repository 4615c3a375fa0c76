"""A model is a response and its effects. It can do what both parts can, and the rest is refused."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from logitkit.fitting.options import FitOptions
from logitkit.responses.ordinal import OrdinalResponse, PartialResponse
from logitkit.responses.response import MANY_CLASSES, OF_CLASSES, Classes, Response, ResponseFeature
from logitkit.responses.softmax import BinaryResponse, FractionalResponse, MultinomialResponse, SharesResponse
from logitkit.runtime.errors import InputError

# What some effects allow and others do not.
EffectsFeature = Literal[
    "group", "absorb", "random", "quadrature", "correlation",
    "deviance",  # The estimate minimises a loss, so that the loss says how well it fits.
    "trials", "firth", "ridge", "lasso", "tuning", "bounds", "sandwich", "HC3", "replicates", "device", "streaming",
    "influence", "proportional_odds", "hosmer_lemeshow", "profile", "proba_interval", "margins", "curves", "export",
    "evaluation", "resampling", "validation",
]  # fmt: skip
Feature = ResponseFeature | EffectsFeature


@dataclass(frozen=True)
class Effects:
    """A way in which groups enter a model. Its fitter is in `fitting/effects/`."""

    name: str
    title: str
    chosen_by: str  # What gives a user these effects, to end "quadrature needs …".
    needs: tuple[ResponseFeature, ...]
    supports: frozenset[EffectsFeature]
    within: bool = False  # They stand in for the intercept, so that only what varies within groups is seen.
    instead: str = ""  # What to do without a feature of the plain model, where the usual advice would not do.


_OF_RISKS: frozenset[EffectsFeature] = frozenset({"trials", "margins", "curves", "export", "evaluation"})
_OF_WITHIN: frozenset[EffectsFeature] = frozenset({"deviance", "ridge", "sandwich", "profile"})
_OF_GROUPS: frozenset[EffectsFeature] = frozenset({"group", "absorb", "random", "quadrature", "correlation"})

NO_EFFECTS = Effects("", "", "", (), frozenset(get_args(EffectsFeature)) - _OF_GROUPS)
CONDITIONAL = Effects(
    "conditional", "conditional", 'family="conditional"', ("sufficient_events",), _OF_WITHIN | {"group"}, within=True
)
ABSORBED = Effects(
    "absorbed", "fixed-effects", "absorb", ("one_logit",), _OF_WITHIN | _OF_RISKS | {"absorb"}, within=True
)
RANDOM = Effects(
    "mixed",
    "mixed-effects",
    'a random effect such as "(1 | group)"',
    ("one_logit", "likelihood"),
    _OF_RISKS | {"random", "quadrature", "deviance", "proba_interval", "resampling"},
)
CORRELATED = Effects(
    "population-averaged",
    "population-averaged",
    "correlation",
    ("event",),
    _OF_RISKS | {"correlation", "sandwich", "proba_interval", "resampling"},
    instead="Estimating equations have no likelihood, and no row counts alone. For this, leave out correlation.",
)

EFFECTS = NO_EFFECTS, CONDITIONAL, ABSORBED, RANDOM, CORRELATED
RESPONSES: dict[str, type[Response]] = {
    each.name: each for each in (BinaryResponse, MultinomialResponse, OrdinalResponse, FractionalResponse)
}


@dataclass(frozen=True)
class Family:
    response: type[Response]
    effects: Effects = NO_EFFECTS

    @property
    def name(self) -> str:
        """Such as "binary", "mixed" or "ordinal mixed"."""
        said = self.response is not BinaryResponse or self.effects is NO_EFFECTS
        return f"{self.response.name * said} {self.effects.name}".strip()

    @property
    def title(self) -> str:
        return f"{self.effects.title} {self.response.title}".strip().capitalize()

    @property
    def has_intercept(self) -> bool:
        return self.response.has_intercept and not self.effects.within

    @property
    def exists(self) -> bool:
        """Whether the response has what the effects need."""
        return self.response.supports.issuperset(self.effects.needs)

    @cached_property
    def supports(self) -> frozenset[Feature]:
        of_response, of_effects = frozenset(get_args(ResponseFeature)), frozenset(get_args(EffectsFeature))
        lacking = (of_response - self.response.supports) | (of_effects - self.effects.supports)
        return (of_response | of_effects) - lacking


def response_of(name: str | None, n_classes: int) -> type[Response]:
    """Unless the option `family` names a response, the number of classes decides."""
    if name == FractionalResponse.name and n_classes > 2:
        return SharesResponse
    return RESPONSES.get(name or "") or (BinaryResponse if n_classes <= 2 else MultinomialResponse)


def family_of(options: FitOptions, n_classes: int, random: bool) -> Family:
    """`random` says whether the formula has random effects."""
    effects = NO_EFFECTS
    if options.family == CONDITIONAL.name:
        effects = CONDITIONAL
    elif options.absorb or random:
        effects = RANDOM if random else ABSORBED
    elif options.correlation:
        effects = CORRELATED
    response = response_of(options.family, n_classes)
    return Family(PartialResponse if options.nominal and response is OrdinalResponse else response, effects)


_NO_RISKS = "Conditioning removes each set's own risk. Use odds_ratios, or absorb the groups if they are large."

# What each feature that a user can ask for is called, and what to do without it.
_REFUSALS: dict[Feature, tuple[str, str]] = {
    "event": ("event", "Leave it out."),
    "baseline": ("baseline", "Leave it out."),
    "order": ("order", "Leave it out."),
    "nominal": ("nominal", "Leave it out."),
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
    "correlation": ("working_correlation", "Give correlation and cluster."),
    "deviance": ("A likelihood, or a figure that needs one,", "Compare models by evaluate."),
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
    "proportional_odds": ("proportional_odds", 'Ask it of a fit with family="ordinal" alone, or use compare.'),
}


def needed_for(feature: Feature) -> str:
    """The responses that have it or, if plain models never do, the effects."""
    parts = [each.chosen_by for each in RESPONSES.values() if feature in each.supports]
    return ", or ".join(parts or [each.chosen_by for each in EFFECTS if feature in each.supports])


def require(family: Family, feature: Feature, advice: str | None = None, error: type[InputError] = InputError) -> None:
    if feature not in family.supports:
        what, usual = _REFUSALS[feature]
        if feature in Family(family.response).supports:
            advice = family.effects.instead or advice
            raise error(f"{what} is not available when the model is {family.effects.name}. {advice or usual}")
        if feature in OF_CLASSES:
            raise error(f"{what} is not available when the model is {family.response.name}. {family.response.instead}")
        raise error(f"{what} needs {needed_for(feature)}, and this model is {family.name}. {advice or usual}")


def require_few_classes(classes: Classes, what: str) -> None:
    if len(classes.labels) > MANY_CLASSES:
        raise InputError(
            f"{what} gives results class by class, for at most {MANY_CLASSES:,} classes, and this model has "
            f"{len(classes.labels):,}. Round the outcome or group it into bands, and fit again."
        )
