"""The exceptions and warnings that users see, and the helpers that word and raise them."""

from __future__ import annotations

import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable
from types import FrameType, ModuleType

from logitkit.runtime.pickling import public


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
