"""scikit-learn's callbacks, where its version has them. A fit is one task, which ends only at the optimum."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

from logitkit.runtime.errors import InputTypeError

if TYPE_CHECKING:
    from logitkit.estimators.task import Data

try:
    from sklearn.callback import CallbackSupportMixin as CallbackSupport
    from sklearn.callback._callback_support import callback_management_context
except ImportError:  # Before scikit-learn 1.9.

    class CallbackSupport:  # type: ignore[no-redef]
        pass


T = TypeVar("T")

CALLBACKS_ARE_ROUTED = hasattr(CallbackSupport, "_add_callback_routing")  # From scikit-learn 1.10.


def fit_task(estimator: Any, data: Data, params: Mapping[str, Any], n_steps: int = 0) -> AbstractContextManager[Any]:
    """It gives the task's context, or None if nobody is listening."""
    if params:
        require_routing_for(params)
        if not isinstance(estimator.get_metadata_routing(), MetadataRouter):  # Before scikit-learn 1.10.
            raise InputTypeError(f"fit takes no argument {', '.join(params)}.")
        process_routing(estimator, "fit", **params)  # It refuses those that nothing requests.
    listening = hasattr(estimator, "_skl_callbacks") or hasattr(estimator, "_parent_callback_ctx")
    return _fit_task(estimator, data, params, n_steps) if listening else nullcontext()


def routing_enabled() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def require_routing_for(params: Mapping[str, Any]) -> None:
    if params and not routing_enabled():
        raise InputTypeError(
            f"Passing {', '.join(params)} is only supported if enable_metadata_routing=True. "
            "Set that with sklearn.set_config."
        )


def as_steps(steps: Iterable[T], context: Any, estimator: Any, name: str, n_steps: int) -> Iterator[T]:
    """Each as a subtask of the fit."""
    waiting = iter(steps)
    for _ in range(n_steps) if context else ():
        subtask = context.subcontext(task_name=name)
        subtask.call_on_fit_task_begin(estimator=estimator)
        yield next(waiting)
        subtask.call_on_fit_task_end(estimator=estimator)
    yield from waiting


@contextmanager
def _fit_task(estimator: Any, data: Data, params: Mapping[str, Any], n_steps: int) -> Iterator[Any]:
    given = {"estimator": estimator, "X": data.X, "y": data.y}
    at_begin = at_end = None if data.sample_weight is None else {"sample_weight": data.sample_weight}
    if CALLBACKS_ARE_ROUTED and routing_enabled():
        routed = process_routing(estimator, "fit", sample_weight=data.sample_weight, offset=data.offset, **params)
        at_begin, at_end = routed.callback.on_fit_task_begin, routed.callback.on_fit_task_end
    with callback_management_context(estimator):
        context = estimator._init_callback_context(max_subtasks=n_steps)
        context.call_on_fit_task_begin(**given, metadata=at_begin)
        yield context
        context.call_on_fit_task_end(**given, metadata=at_end, reconstruction_attributes={})
