import ast
import inspect
from pathlib import Path

import polars as pl

import logitkit
from logitkit.data.polars_unstable import collect_in_batches, factorize_text


def is_unstable(member):
    """polars warns of a whole function above its parameters, and of one parameter under that parameter."""
    return "**unstable**" in (inspect.getdoc(member) or "").partition("Parameters\n")[0]


def test_only_one_file_makes_polars_unstable_calls():
    owners = pl, pl.LazyFrame, pl.DataFrame, pl.Series
    members = [(name, member) for owner in owners for name, member in vars(owner).items() if callable(member)]
    # Without types, a call can be told only by a name that is stable nowhere.
    stable = {name for name, member in members if not is_unstable(member)}
    unstable = {name for name, _ in members} - stable | {"collect_batches", "Categories"}
    for path in Path(logitkit.__file__).parent.rglob("*.py"):
        if "import polars" in (text := path.read_text("utf-8")) and path.name != "polars_unstable.py":
            used = {node.attr for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Attribute)}
            assert not used & unstable, path.name


def test_batches_hold_every_row_in_order():
    frame = pl.DataFrame({"a": range(300_000)})
    assert pl.concat(collect_in_batches(frame.lazy())).equals(frame)


def test_codes_count_from_zero_whatever_other_categories_exist():
    others = pl.Series(["x", "y", "b"], dtype=pl.Categorical)
    codes, values = factorize_text(pl.Series(["b", None, "a", "b"]))
    assert sorted(values) == ["a", "b"]
    assert values.gather(codes).to_list() == ["b", None, "a", "b"]
    assert others.to_list() == ["x", "y", "b"]
