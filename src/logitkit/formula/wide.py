"""The design of very many numeric columns as they stand. Its terms are made only if something asks for them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from logitkit.formula.design import Design, NumberVariable, plain_design

WIDE = 1000  # Columns. A design with more is of this kind, if it can be.


class WideDesign(Design):
    def __init__(self, intercept: bool, width: int, given: tuple[str, ...] | None) -> None:
        """Without names `given`, the columns are x0, x1 and so on."""
        vars(self).update(intercept=intercept, _width=width, _given=given)

    @property
    def width(self) -> int:
        return vars(self)["_width"]

    @property
    def given(self) -> tuple[str, ...] | None:
        return vars(self)["_given"]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.given or tuple(map(numbered, range(self.width)))

    @cached_property
    def terms(self) -> Any:
        return plain_design(self.names).terms

    @cached_property
    def has_ratio(self) -> list[bool]:
        return [True] * self.width

    @cached_property
    def variables(self) -> Any:
        return dict.fromkeys(self.names, NumberVariable())

    @cached_property
    def levels(self) -> Any:
        return {}

    @cached_property
    def dates(self) -> set[str]:
        return set()


def numbered(position: int) -> str:
    """The name of an array's column."""
    return f"x{position}"
