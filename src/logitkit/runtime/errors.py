"""The exceptions and warnings that users see, and the words of their sentences."""

from __future__ import annotations

import difflib
import importlib
import math
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from types import FrameType, ModuleType

from logitkit.runtime.pickling import public

MOST_LISTED = 6
MOST_IN_SUMMARY = 12
INFINITIES = {"+": "+∞", "-": "−∞", "±": "±∞"}  # By the sign of a separated term.
FIXED_RANGE = 1e-4, 1e6  # Outside it, an exponent is easier to read than a row of zeros.
CURVE_CALL = "odds_ratio_curve (logitkit table curve)"
_BOTH_SPELLINGS = re.compile(r'\b\w+=(?:"[^"]*"|\w+) \((--[^)]+)\)')
_KEYWORD = re.compile(
    r'(?<![\w"`-])(alpha|l1_ratio|method|cov|missing|weight_kind|unseen|memory_limit|family|group|quadrature)='
    r'("?)(\w+(?:\.\w+)?)\2(?: in logitkit\.fit)?'
)


@public
class InputError(ValueError):
    """The data, formula or an option cannot be used. The message names the place."""


@public
class InputTypeError(InputError, TypeError):
    """Input of the wrong type, where scikit-learn's conventions call for a `TypeError`."""


@public
class InputAttributeError(InputError, AttributeError):
    """A property that this kind of model lacks, so that `hasattr` says no."""


@public
class RowsGoneError(InputError):
    """The rows were on a cluster that has since closed."""


@public
class SeparationWarning(UserWarning):
    """Some columns split the classes perfectly, so their coefficients have no finite estimate."""


@public
class AliasWarning(UserWarning):
    """Some columns repeat others, and the fit went on without them."""


@public
class ConvergenceWarning(UserWarning):
    """The solver stopped short of the optimum."""


@public
class DataWarning(UserWarning):
    """The fit is right for the data as read, but the data or the formula probably does not say what was meant."""


class Caution(str):
    """A note that can change a conclusion. A fit raises it as a `DataWarning`, and its tables repeat it."""

    __slots__ = ()


def warn(message: str, category: type[Warning] | None = None) -> None:
    """Warn at the caller's own line, however deep in the package the cause was found."""
    category = category or (DataWarning if isinstance(message, Caution) else UserWarning)
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "logitkit":
        frame, level = frame.f_back, level + 1
    warnings.warn(str(message), category, stacklevel=level)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a space before it, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""


def list_suggestion(name: str, known: Iterable[str]) -> str:
    """As `suggestion`, for an option that takes several names, which may have been joined by commas."""
    names = list(known)
    if "," in name and all(part.strip() in names for part in name.split(",")):
        return " Give the names one by one: in a list, or by repeating the flag."
    return suggestion(name, names)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'This needs {module}, which comes with the "{extra}" extra. '
            f'In a clone of logitkit, run: pip install ".[{extra}]"',
            name=module,
        ) from error


# Numbers and lists as they stand in a sentence.


def significant(value: float, digits: int) -> str:
    """With so many significant digits, or all those before the point. NaN is blank."""
    if not math.isfinite(value) or not value:
        return {math.inf: "+∞", -math.inf: "−∞", 0: "0"}.get(value, "")
    scientific = f"{value:.{digits - 1}e}"
    if not FIXED_RANGE[0] <= abs(float(scientific)) < FIXED_RANGE[1]:
        return scientific
    return f"{value:,.{max(digits - 1 - int(scientific.partition('e')[2]), 0)}f}"


def counted(count: float, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    figure = f"{count:,.0f}" if count >= 100 or count == round(count) else f"{count:.3g}"
    return f"{figure} {noun}{'' if figure == '1' else 's'}"


def listed(items: Sequence[str]) -> str:
    """Such as "a, b and c" or, for a long list, its start and a count of the rest."""
    if len(items) > MOST_LISTED:
        items = [*items[: MOST_LISTED - 1], f"{len(items) - MOST_LISTED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def abridged(items: Sequence[str]) -> str:
    """A list in a summary, which has room for more than a message has."""
    rest = f" and {len(items) - MOST_IN_SUMMARY:,} more" if len(items) > MOST_IN_SUMMARY else ""
    return ", ".join(items[:MOST_IN_SUMMARY]) + rest


def in_flags(message: str) -> str:
    """Advice such as method="firth", as it is typed in a shell."""
    message = _BOTH_SPELLINGS.sub(r"\1", message).replace(CURVE_CALL, "logitkit table curve")
    return _KEYWORD.sub(lambda found: f"--{found[1].replace('_', '-')} {found[3]}", message)
