"""What the user asked of a fit. Each option is declared here once: its check, its flag and its key in the model file
follow from its `OptionKind`. It imports no numerical library, so that the command's help is instant.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from logitkit.data.options import ReadOptions
from logitkit.runtime.errors import InputTypeError, suggestion
from logitkit.runtime.pickling import stored_as

if TYPE_CHECKING:
    from logitkit.data.table import Label
    from logitkit.fitting.record import FitRecord

CovarianceName = Literal["model", "HC0", "HC1", "HC3", "CR1", "CR2"]
ReplicateMethod = Literal["jackknife", "brr", "sdr", "bootstrap"]
FamilyName = Literal["ordinal", "fractional", "conditional"]
CorrelationName = Literal["exchangeable", "ar1", "unstructured"]
OptionKind = Literal[
    "choice",
    "column",
    "column or columns",
    "columns",
    "condition",
    "count",
    "label",
    "labels",
    "labels by column",
    "limits",
    "positive",
    "prior",
    "scale",
    "strength",
    "share",
    "switch",
    "terms",
]


class Option(NamedTuple):
    name: str
    default: Any
    kind: OptionKind
    section: str  # Of the command's help,
    help: str  # and its line there.
    choices: tuple[str, ...]


@dataclass(frozen=True)
class Carried:
    """What a record keeps of the earlier model that was its prior."""

    n_rows: int  # Of that model and all those before it.
    sd: float  # Of the prior that a new level gets.


def _option(default: Any, kind: OptionKind | tuple[str, ...], section: str, help: str) -> Any:
    """The kind of a choice is given as the words to choose from."""
    kinds = {"kind": "choice", "choices": kind} if isinstance(kind, tuple) else {"kind": kind, "choices": ()}
    return field(default=default, metadata={**kinds, "section": section, "help": help})


MODEL, ESTIMATION = "The model", "Estimation"


@stored_as("options")
@dataclass(frozen=True)
class FitOptions:
    """The statistical options of `logitkit.fit`, which documents them. Columns are given by name."""

    family: str | None = _option(None, get_args(FamilyName), MODEL, "For ordered classes, shares or matched sets.")
    order: Sequence[Label] | None = _option(None, "labels", MODEL, "Their labels from low to high: none,some,much.")
    nominal: Sequence[str] | None = _option(None, "terms", MODEL, "A slope for each threshold. Repeat for more.")
    group: str | None = _option(None, "column", MODEL, "The matched sets of a conditional model.")
    absorb: Sequence[str] | None = _option(None, "columns", MODEL, "Fit an effect for every level. Repeat for more.")
    event: Label | None = _option(None, "label", MODEL, "The label counted as 1. By default yes, case or the last.")
    baseline: Label | None = _option(
        None, "label", MODEL, "With three or more labels, the one that the others are compared with."
    )
    reference: Mapping[str, Label] | None = _option(
        None, "labels by column", MODEL, "A reference level. Repeat for more."
    )
    weights: str | None = _option(None, "column", MODEL, "Each row's weight.")
    # `Preparation.settled` fills it in once the weights have been seen, so a problem's or a record's is never None.
    weight_kind: Literal["frequency", "sampling"] | None = _option(
        None, ("frequency", "sampling"), MODEL, "frequency for counts, or sampling for a survey."
    )
    trials: str | None = _option(None, "column", MODEL, "Each row's trials. The target then counts successes.")
    offset: str | None = _option(None, "column", MODEL, "Added to the logit.")
    method: Literal["mle", "firth"] = _option(
        "mle", ("mle", "firth"), ESTIMATION, "Firth's stays finite when the classes are separated."
    )
    bias_correction: bool = _option(True, "switch", ESTIMATION, "Of an effect for every level. On by default.")
    quadrature: int | None = _option(None, "count", ESTIMATION, "Points for each random effect; by default enough.")
    cov: CovarianceName | None = _option(None, get_args(CovarianceName), ESTIMATION, "The kind of standard errors.")
    cluster: str | Sequence[str] | None = _option(
        None, "column or columns", ESTIMATION, "Cluster ids, for robust errors. Repeat for two-way."
    )
    correlation: CorrelationName | None = _option(
        None, get_args(CorrelationName), ESTIMATION, "Within clusters, for estimating equations."
    )
    time: str | None = _option(None, "column", ESTIMATION, "Each row's visit, for ar1 and unstructured.")
    strata: str | None = _option(None, "column", ESTIMATION, "A survey's strata, with sampling weights.")
    fpc: str | None = _option(None, "column", ESTIMATION, "A stratum's population of units, or its fraction.")
    lonely: Literal["centre"] | None = _option(None, ("centre",), ESTIMATION, "Allow a stratum with one unit.")
    replicates: str | Sequence[str] | None = _option(None, "columns", ESTIMATION, 'Replicate weights, such as "rep*".')
    replicate_scale: ReplicateMethod | float | Sequence[float] | None = _option(
        None, "scale", ESTIMATION, "jackknife, brr, sdr, bootstrap, or numbers."
    )
    df: float | None = _option(None, "positive", ESTIMATION, "Degrees of freedom for t, with sandwich errors.")
    subset: str | None = _option(None, "condition", MODEL, 'The rows to fit, such as "age >= 20".')
    alpha: float | Literal["cv"] = _option(0.0, "strength", ESTIMATION, "A penalty's strength, or cv to tune it.")
    l1_ratio: float = _option(0.0, "share", ESTIMATION, "The penalty's mix, from 0 (ridge) to 1 (lasso).")
    # A problem's holds an earlier model whole. A record's has only what is `Carried`.
    prior: float | Mapping[str, tuple[float, float]] | FitRecord | Carried | None = _option(
        None, "prior", ESTIMATION, "An sd such as 2.5, a model file, or dose=0:0.5 repeated."
    )
    standardize: bool | None = _option(None, "switch", ESTIMATION, "Penalise every column per sd; by default numbers.")
    bounds: Mapping[str, tuple[float | None, float | None]] | None = _option(
        None, "limits", ESTIMATION, "Limits on a coefficient, such as income=:0. Repeat for more."
    )
    missing: Literal["drop", "error", "level"] = _option(
        "drop", ("drop", "error", "level"), MODEL, "For a row that misses a value; drop by default."
    )

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that the options use."""
        return tuple(name for _, name in self.named_columns())

    @property
    def clusters(self) -> tuple[str, ...]:
        """The columns that `cluster` names."""
        return _names(self.cluster)

    @property
    def has_labels(self) -> bool:
        """Of the target. If not, it is a number: a count of events among trials, or a share."""
        return self.trials is None and self.family != "fractional"

    @property
    def is_survey(self) -> bool:
        """Sampling weights alone are not a design."""
        design = self.cluster, self.strata, self.subset, self.fpc, self.replicates
        return self.weight_kind == "sampling" and any(each is not None for each in design)

    def named_columns(self) -> Iterator[tuple[str, str]]:
        """Each with its option's name in front."""
        for option, value in self.items():
            if option.kind in ("column", "columns", "column or columns"):
                yield from ((option.name, name) for name in _names(value))

    def items(self) -> Iterator[tuple[Option, Any]]:
        return ((option, getattr(self, option.name)) for option in OPTIONS)


def _names(value: str | Sequence[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())


OPTIONS = [Option(each.name, each.default, **each.metadata) for each in fields(FitOptions)]


def read_options(given: Mapping[str, Any], others: Iterable[str] = ()) -> ReadOptions:
    """From a call's spare keywords. One that is misspelt may have been meant for the fit, or as one of `others`."""
    for name in sorted(given.keys() - ReadOptions.__dataclass_fields__.keys()):
        known = [*ReadOptions.__dataclass_fields__, *FitOptions.__dataclass_fields__, *others]
        raise InputTypeError(f'There is no option "{name}".{suggestion(name, known)}')
    return ReadOptions(**given)


def is_number(value: Any) -> bool:
    """Python counts True as a number, but an option that is given it has been mistaken for a switch."""
    return isinstance(value, Real) and not isinstance(value, bool)
