"""What the rest of the package asks of a kind of model.

A `Family` and its `Link` do not load Numba, so that a saved model scores without a compiler. Its `Fitter` is
imported only when there are rows to fit.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from logitkit.families.classes import Classes
from logitkit.families.link import Link
from logitkit.tables.table import Label, Ranking

if TYPE_CHECKING:
    from logitkit.inference.maximum import Maximum
    from logitkit.inference.profiles import Profile
    from logitkit.objective.columns import Columns
    from logitkit.solvers.solution import Stopping
    from logitkit.sources.groups import Membership
    from logitkit.sources.source import Source
    from logitkit.variance.estimators import Variance
    from logitkit.variance.information import Information

Feature = Literal[
    "event", "baseline", "order", "offset", "trials", "firth", "lasso", "tuning", "HC3", "device",  # Options of a fit.
    "group", "absorb", "random", "quadrature", "ridge", "sandwich", "bounds", "replicates",
    "measurements",  # Each distinct number of a target is a class, however many there are.
    "counts", "influence", "thresholds", "proportional_odds",  # Results.
    "profile", "proba_interval", "margins", "export", "evaluation", "resampling", "validation", "curves",
]  # fmt: skip

# What every model of independent rows can do.
UNGROUPED: frozenset[Feature] = frozenset(
    {
        "ridge",
        "sandwich",
        "replicates",
        "profile",
        "proba_interval",
        "margins",
        "export",
        "evaluation",
        "resampling",
        "validation",
        "curves",
    }
)


class FitterSetup(NamedTuple):
    """What a fitter needs to know beside the columns."""

    method: str = "mle"
    quadrature: int | None = None
    groups: Sequence[Membership] = ()
    bias_correction: bool = False
    sampling: bool = False  # The weights do not count observations.
    source: Source | None = None  # For its outcomes and weights, which decide how a bias is corrected.
    design: Variance | None = None  # The clusters or the survey, which decide what the independent units are.


class GroupEffects(NamedTuple):
    """Of one grouping factor."""

    values: np.ndarray  # Levels by terms: absorbed effects, NaN where a level was dropped; or random effects' modes.
    root: np.ndarray = np.empty((0, 0))  # The random effects' covariance is root·rootᵀ.
    spreads: np.ndarray = np.empty((0, 0))  # Of the modes, given the parameters.
    points: tuple[int, ...] = ()  # Of the quadrature, along each of the root's columns. Older files have none.


class Parameters(NamedTuple):
    """For the columns as given. Laid out flat, the coefficients come first, row by row."""

    coef: np.ndarray  # Logits by terms.
    ancillary: np.ndarray = np.empty(0)  # Those that multiply no column, such as thresholds.
    theta: np.ndarray | None = None  # As `Estimate.theta`.
    effects: tuple[GroupEffects, ...] = ()  # These are not among the flat parameters.


class Stated(NamedTuple):
    """What a target's categorical type says of its order."""

    ranking: Ranking = Ranking.NONE
    levels: Sequence[Label] = ()


class Family(Protocol):
    """A kind of model, for one set of classes."""

    name: ClassVar[str]  # In the model file.
    title: ClassVar[str]
    chosen_by: ClassVar[str]  # What gives a user this family, to end "An offset needs …".
    supports: ClassVar[frozenset[Feature]]
    most_classes: ClassVar[int]
    has_intercept: ClassVar[bool] = True  # If not, its ancillary parameters or its groups stand in for one.
    grouped: ClassVar[bool] = False  # It needs all rows in memory.
    within: ClassVar[bool] = False  # It sees only what varies within its groups.
    ancillary_heading: ClassVar[str] = ""

    classes: Classes

    def __init__(self, classes: Classes) -> None:
        self.classes = classes

    @staticmethod
    def arranged(
        labels: Sequence[Label], stated: Stated, order: Sequence[Label] | None, target: str
    ) -> Sequence[Label]:
        """The classes in the model's order. `labels` are sorted, or as their type declares them."""
        return labels

    @property
    @abstractmethod
    def logits(self) -> tuple[Label, ...]:
        """What each row of coefficients raises the odds of."""

    @property
    def ancillary(self) -> tuple[str, ...]:
        """The names of the parameters that multiply no column."""
        return ()

    @abstractmethod
    def link(self, ancillary: np.ndarray) -> Link:
        """For impossible values it raises a `ValueError` that says how they should be: "in rising order"."""

    @abstractmethod
    def fitter(self, setup: FitterSetup) -> Fitter: ...

    # Words for the summary and the diagnosis

    @abstractmethod
    def outcome(self, target: str, classes: Sequence[str]) -> tuple[str, str]:
        """A heading, and what was modelled. `classes` are the labels with their counts."""

    @abstractmethod
    def odds(self, target: str) -> str:
        """What the odds ratios are of."""

    @abstractmethod
    def effective_sample_size(self) -> tuple[str, float]:
        """What limits the number of terms, as the subject of a sentence, and its weight."""

    @abstractmethod
    def outcome_indicators(self, y: np.ndarray) -> np.ndarray:
        """Outcomes by rows: each row's share of each outcome. For "counts", the `logits`' own outcomes come first."""

    @abstractmethod
    def separation_reason(self, counts: np.ndarray) -> str | None:
        """Such as "no events", if a level with these counts of `outcome_indicators` has no finite estimate."""


class Fitter(Protocol):
    """A family's likelihood, on any columns of one set of rows."""

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        """With the columns' penalty. The signs of any separation are laid out as the flat parameters."""

    def without_aliases(self, columns: Columns) -> Columns:
        """Those that repeat earlier ones are no longer free."""

    def loss(self, columns: Columns, parameters: Parameters) -> float:
        """Minus the log-likelihood."""

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        """Over the free columns, none of them aliased. The infimum if it has no minimum; NaN if not reached.

        A `start` is the estimate that `maximise` gave for these very columns.
        """

    def information(self, columns: Columns, parameters: Parameters) -> Information: ...

    def profile(self, columns: Columns, parameters: Parameters) -> tuple[Profile, np.ndarray]:
        """With a row for each coefficient: the combination to ask the profile about."""
