"""Pickles that name only a public class, and otherwise hold plain data. Private modules can then move freely."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

C = TypeVar("C", bound=type)
State = dict[str, Any]

TAG = "logitkit"  # The key that marks a dict as one of the classes below, and gives a whole state's version.
VERSION = 3
_CALL = "*arguments"  # No field can have this name.
_CLASSES: dict[str, Any] = {}
_TAGS: dict[type, str] = {}
_ARGUMENTS: dict[type, Callable[[Any], tuple[Any, ...]]] = {}


def public(cls: C) -> C:
    """Pickles and tracebacks name the class as `logitkit.Name`, wherever it is defined."""
    cls.__module__ = "logitkit"
    return cls


def stored_as(tag: str) -> Callable[[C], C]:
    """For a private class inside an estimator. Its tag and its fields' names are in users' pickles, so they stay."""

    def register(cls: C) -> C:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def stored_as_call(tag: str, cls: type, make: Callable[..., Any], arguments: Callable[[Any], tuple[Any, ...]]) -> None:
    """For a class that is made of many others. A pickle holds the plain `arguments` with which to `make` it again."""
    _CLASSES[tag], _TAGS[cls], _ARGUMENTS[cls] = make, tag, arguments


class PlainState:
    """For what users pickle. It goes before `BaseEstimator`, whose parameters are the user's own and stay so."""

    _upgrade: ClassVar[Callable[[Any, State], State]]  # For a state of another version. The package sets it.

    def __getstate__(self) -> State:
        state: Any = _attributes(self) if _field_names(type(self)) else super().__getstate__()
        return {name: _packed(value) if _is_fitted(name) else value for name, value in state.items()} | {TAG: VERSION}

    def __setstate__(self, state: State) -> None:
        if state.get(TAG) != VERSION:
            state = PlainState._upgrade(self, state)
        vars(self).update(unpacked_state(state))


def unpacked_state(state: State) -> State:
    return {name: _unpacked(value) if _is_fitted(name) else value for name, value in state.items() if name != TAG}


def _is_fitted(name: str) -> bool:
    return name.startswith("_") or name.endswith("_")


def _field_names(cls: type) -> Any:
    """Of a dataclass or a named tuple, and otherwise None."""
    return getattr(cls, "__dataclass_fields__", None) or getattr(cls, "_fields", None)


def _attributes(value: Any) -> State:
    """Only the fields, where there are any, so that cached properties are left out."""
    return {name: getattr(value, name) for name in _field_names(type(value)) or vars(value)}


def _packed(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_packed, value))
    if type(value) is dict:
        return {key: _packed(item) for key, item in value.items()}
    if type(value) not in _TAGS:
        return value
    if type(value) in _ARGUMENTS:
        return {TAG: _TAGS[type(value)], _CALL: _ARGUMENTS[type(value)](value)}
    return {TAG: _TAGS[type(value)]} | _packed(_attributes(value))


def _unpacked(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_unpacked, value))
    if type(value) is not dict:
        return value
    state = {key: _unpacked(item) for key, item in value.items()}
    if not isinstance(state.get(TAG), str) or state[TAG] not in _CLASSES:  # A column may have the name "logitkit".
        return state
    cls = _CLASSES[state.pop(TAG)]
    if _CALL in state:
        return cls(*state[_CALL])
    if _field_names(cls):
        return cls(**state)
    restored = object.__new__(cls)
    vars(restored).update(state)
    return restored
