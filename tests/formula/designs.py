"""Small tables, and the steps from a formula to its matrix."""

import pickle
from functools import reduce

import numpy as np

from logitkit.data.table import Categories, Numbers, Table
from logitkit.formula.builder import Learning
from logitkit.formula.parsing import parse
from logitkit.matrices.parts import to_array
from logitkit.runtime.blocks import add


def learn(formula, run, reference=None, weights=None):
    """`run` applies a scan to all the rows."""
    learning = Learning(formula, weights)
    while scan := learning.scan:
        learning.add(scan, run(scan))
    return learning.design(reference)


def column_of(values):
    if isinstance(values, Numbers | Categories):
        return values
    if np.asarray(values).dtype.kind in "fi":
        return Numbers(np.asarray(values, dtype=float))
    values = np.asarray(values, dtype=object).tolist()
    levels = tuple(sorted(set(values) - {None}))
    return Categories(np.array([-1 if v is None else levels.index(v) for v in values], dtype=np.int8), levels)


def table_of(**columns):
    typed = {name: column_of(values) for name, values in columns.items()}
    return Table(typed, range(1, len(next(iter(typed.values())).missing()) + 1))


def mixed_columns(n_rows=60):
    rng = np.random.default_rng(0)
    return {
        "x": rng.uniform(0.5, 3, n_rows),
        "z": rng.normal(size=n_rows),
        "k": rng.choice([1, 2, 10], n_rows),
        "a": rng.choice(["p", "q", "r"], n_rows),
        "b": rng.choice(["u", "v"], n_rows),
        "c": rng.choice(["e", "f", "g", "h"], n_rows),
    }


def design_of(terms, *tables, **options):
    """The design of "y ~ terms". The function and its results are pickled, as they are on a cluster."""

    def sent(value):
        return pickle.loads(pickle.dumps(value))

    formula = parse(f"y ~ {terms}", ["y", *tables[0].columns])
    return learn(formula, lambda work: reduce(add, (sent(sent(work)(table)) for table in tables)), **options)


def matrix_of(design, table, **options):
    return to_array(design.encode(table, **options).parts, table.n_rows)


def learnt_matrix(terms, table, **options):
    return matrix_of(design_of(terms, table, **options), table)
