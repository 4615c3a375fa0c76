"""The inner loops of a sparse row with many logits, which keep the logits in vector registers.

A table has a row of k numbers for each column of X, so that an entry of X reads adjacent numbers. The k numbers are
taken in runs that each fill a few registers, and each run goes through all of the row's entries.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from logitkit.runtime.numba_internals import array_data, array_length, cast_number, for_range, llvm_type, stack_variable
from logitkit.runtime.prefetching import CACHE_LINE, emit_prefetch

AHEAD = 16  # Entries. So far ahead, the same run of the table is prefetched.
LONGEST_RUN = 128  # Bytes: four registers of AVX2. Shorter runs halve, down to one number.

_INT32 = ir.IntType(32)
Visit = Callable[[Any, Any], None]  # Of an entry's value in every lane, and a pointer to its run of the table.


def _by_runs(on_run: Callable[[Any, Any, Callable[[Visit], None]], None], *types: Any) -> Any:
    """An intrinsic that calls `on_run(builder, run of the vector, for_entries)` for each run."""
    of_vector, of_table, of_indices, of_values = types
    assert (of_table.dtype, of_table.layout) == (of_vector.dtype, "C")

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        vector, table, indices, values, start, stop, squared = arguments
        scalar, k = llvm_type(context, of_vector.dtype), array_length(context, builder, of_vector, vector)
        stored = array_length(context, builder, of_indices, indices)

        def load(kind: Any, array: Any, entry: Any, wanted: Any) -> Any:
            number = builder.load(builder.gep(array_data(context, builder, kind, array), [entry]))
            return cast_number(context, builder, number, kind.dtype, wanted)

        def run_of(kind: Any, array: Any, at: Any, lanes: Any) -> Any:
            return builder.bitcast(builder.gep(array_data(context, builder, kind, array), [at]), lanes.as_pointer())

        def run_for(entry: Any, at: Any, lanes: Any) -> Any:
            column = load(of_indices, indices, entry, numba.intp)
            return run_of(of_table, table, builder.add(builder.mul(column, k), at), lanes)

        def for_entries(at: Any, lanes: Any, visit: Visit) -> None:
            with for_range(builder, stop, start=start) as entry:
                x = scalar(1) if of_values == numba.none else load(of_values, values, entry.index, of_vector.dtype)
                first = builder.insert_element(lanes(None), builder.select(squared, builder.fmul(x, x), x), _INT32(0))
                everywhere = builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes.count)(None))
                visit(everywhere, run_for(entry.index, at, lanes))
                later = builder.add(entry.index, k.type(AHEAD))
                later = builder.select(builder.icmp_signed("<", later, stored), later, entry.index)
                for offset in range(0, lanes.count, 8 * CACHE_LINE // of_vector.dtype.bitwidth):
                    emit_prefetch(builder, run_for(later, builder.add(at, k.type(offset)), lanes))

        width, done = 8 * LONGEST_RUN // of_vector.dtype.bitwidth, k.type(0)
        while width:
            lanes, end = ir.VectorType(scalar, width), builder.and_(k, k.type(-width))
            with for_range(builder, builder.udiv(builder.sub(end, done), k.type(width))) as run:
                at = builder.add(done, builder.mul(run.index, k.type(width)))
                on_run(builder, run_of(of_vector, vector, at, lanes), partial(for_entries, at, lanes))
            width, done = width // 2, end

    return numba.void(*types, numba.intp, numba.intp, numba.boolean), generate


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> None:
    product = builder.fmul(a, b, flags=("contract",))
    builder.store(builder.fadd(builder.load(total, align=1), product, flags=("contract",)), total, align=1)


@intrinsic
def gather(_: Any, vector: Any, table: Any, indices: Any, values: Any, start: Any, stop: Any, squared: Any) -> Any:
    """vector (k,) += Σ x·table[j], over the entries from start to stop, with values x or their squares."""

    def on_run(builder: Any, own: Any, for_entries: Callable[[Visit], None]) -> None:
        total = stack_variable(builder, builder.load(own, align=1))
        for_entries(lambda x, row: _add_product(builder, total, x, builder.load(row, align=1)))
        builder.store(builder.load(total), own, align=1)

    return _by_runs(on_run, vector, table, indices, values)


@intrinsic
def scatter(_: Any, vector: Any, table: Any, indices: Any, values: Any, start: Any, stop: Any, squared: Any) -> Any:
    """table[j] += x·vector (k,), for the same entries."""

    def on_run(builder: Any, own: Any, for_entries: Callable[[Visit], None]) -> None:
        factors = builder.load(own, align=1)
        for_entries(lambda x, row: _add_product(builder, row, x, factors))

    return _by_runs(on_run, vector, table, indices, values)
