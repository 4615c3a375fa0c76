"""A model as an ONNX graph. Whatever is missing, unseen or undefined gives NaN."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from logitkit.data.cells.missing import MissingCodes
from logitkit.deploy.group_effects import logit_at_cut
from logitkit.deploy.linear_predictor import Lookup, Traced, for_export, groups_that_vary, root_summands, summands
from logitkit.deploy.onnx.expressions import OnnxWriter
from logitkit.deploy.onnx.nodes import Graph, OnnxOperations
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import WIDE, Design, WideDesign
from logitkit.formula.encoding import Unseen
from logitkit.formula.nodes import Input
from logitkit.formula.terms import NumericFactor, Term
from logitkit.runtime.errors import InputError


def to_onnx(record: FitRecord, matrix: bool | None = None, unseen: Unseen | None = None) -> Any:
    record, unseen = for_export(record, unseen)
    if matrix is None:
        matrix = record.design.width > WIDE and _why_no_matrix(record) is None
    elif matrix and (reason := _why_no_matrix(record)):
        raise InputError(f"matrix=True is for a model of plain numbers, and this one {reason}. Leave matrix out.")
    metadata: dict[str, Any] = {
        "classes": record.classes.labels,
        "event": record.classes.event,
        "formula": record.formula,
    }
    if matrix:
        metadata["columns"] = _matrix_columns(record.design)
    graph, logits, blank = _of_matrix(record) if matrix else _of_columns(record, unseen)
    # Runtimes differ on NaN in a softmax, so it is added afterwards.
    probabilities = graph.add("Add", record.scoring_link.probabilities(logits, OnnxOperations(graph)), blank)
    return graph.model("probabilities", probabilities, len(record.classes.labels), metadata)


def _of_columns(record: FitRecord, unseen: Unseen) -> tuple[Graph, str, str]:
    """With the logits, and a column that is NaN where an input is missing or a logit infinite, and otherwise 0."""
    graph = Graph(record.inputs)
    writer = OnnxWriter(graph, record)
    for name in record.inputs:
        graph.input(name, writer.input_type(name))
    logits = writer.sum_of(summands(record, unseen))
    blanks = [graph.column(writer.blank(name)) for name in record.inputs]
    blank = reduce(partial(graph.add, "Add"), blanks, graph.row_sums(graph.zero_if_finite(logits)))
    if record.averages:
        logits = _averaged(logits, _new_variance(record, graph, writer, unseen), record.link.cuts, graph)
    return graph, logits, blank


def _new_variance(record: FitRecord, graph: Graph, writer: OnnxWriter, unseen: Unseen) -> str:
    variance = graph.constant(0.0)
    for group, effects in groups_that_vary(record):
        roots = writer.sum_of(root_summands(group, effects, unseen))
        if_new = graph.row_sums(graph.add("Mul", roots, roots))
        is_new = graph.column(writer.effect(Lookup(group, np.zeros(len(group.keys)), if_new=1.0)))
        variance = graph.add("Add", variance, graph.add("Mul", is_new, if_new))
    return variance


def _averaged(logits: str, variance: str, cuts: np.ndarray, graph: Graph) -> str:
    operations = OnnxOperations(graph)
    each = (logit_at_cut(Traced(operations, logits), Traced(operations, variance), cut).value for cut in cuts)
    averaged = graph.add("Concat", *each, axis=1)
    return graph.add("Where", graph.add("Greater", variance, graph.constant(0.0)), averaged, logits)


def _of_matrix(record: FitRecord) -> tuple[Graph, str, str]:
    """As `_of_columns`, from one input of rows by columns, and a second for any offset."""
    coef, first, offset = record.estimate.coef, int(record.design.intercept), record.options.offset
    graph = Graph([] if offset is None else [offset])
    X = graph.input(graph.unused("X"), graph.types.DOUBLE, record.design.width)
    product = graph.add("MatMul", X, graph.constant(coef[:, first:].T))
    logits = graph.add("Add", product, graph.constant(coef[:, :first].sum(axis=1)))
    if offset is not None:
        logits = graph.add("Add", logits, graph.column(graph.input(offset, graph.types.DOUBLE)))
    # X itself is checked, because a runtime may skip a column whose coefficients are 0.
    blank = graph.add("Add", *(graph.row_sums(graph.zero_if_finite(values)) for values in (X, logits)))
    return graph, logits, blank


def _why_no_matrix(record: FitRecord) -> str | None:
    design = record.design
    if record.groups:
        return "has groups"
    if not design.width:
        return "has no columns"
    for term in () if isinstance(design, WideDesign) else design.terms:
        if _plain_column(term) is None:
            return f'has the term "{term.name}"'
    codes = () if record.formula is None else (MissingCodes(record.reading, name) for name in record.inputs)
    if any(own.numbers or own.ranges for own in codes):
        return "has codes for missing values"
    return None


def _matrix_columns(design: Design) -> Any:
    """Their names in order, or None for a wide array's, which have none."""
    return design.given if isinstance(design, WideDesign) else list(map(_plain_column, design.terms))


def _plain_column(term: Term) -> str | None:
    """The name of the column of numbers that the term is, if it is nothing more."""
    match term.factors:
        case (NumericFactor(nodes=(Input(name),)),):
            return name
    return None
