"""Pickles that name only a public class, and otherwise hold plain data. Private modules can then move freely."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

C = TypeVar("C", bound=type)

_TAG = "logitkit"  # The key that marks a dict as one of the classes below.
_CLASSES: dict[str, Any] = {}
_TAGS: dict[type, str] = {}


def public(cls: C) -> C:
    """A pickle names the class as `logitkit.Name`, wherever it is defined."""
    cls.__module__ = "logitkit"
    return cls


def stored_as(tag: str) -> Callable[[C], C]:
    """For a private class inside an estimator. Its tag and its fields' names are in users' pickles, so they stay."""

    def register(cls: C) -> C:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


class PlainState:
    """Goes before `BaseEstimator`. Parameters are the user's own objects, and are pickled as they are."""

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {name: _packed(value) if _is_fitted(name) else value for name, value in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        unpacked = {name: _unpacked(value) if _is_fitted(name) else value for name, value in state.items()}
        super().__setstate__(unpacked)  # type: ignore[misc]


def _is_fitted(name: str) -> bool:
    return name.startswith("_") or name.endswith("_")


def _packed(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_packed, value))
    if type(value) not in _TAGS:
        return value
    names = [field.name for field in fields(value)] if is_dataclass(value) else getattr(value, "_fields", None)
    return {_TAG: _TAGS[type(value)]} | {name: _packed(getattr(value, name)) for name in names or vars(value)}


def _unpacked(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_unpacked, value))
    if type(value) is not dict or not isinstance(value.get(_TAG), str):
        return value
    cls, state = _CLASSES[value[_TAG]], {name: _unpacked(item) for name, item in value.items() if name != _TAG}
    if is_dataclass(cls) or issubclass(cls, tuple):
        return cls(**state)
    restored = object.__new__(cls)
    vars(restored).update(state)
    return restored
