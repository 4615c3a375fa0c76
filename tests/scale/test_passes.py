"""What a pass sends to the rows, and how many passes a fit takes. Dask's threads stand in for a cluster."""

import io

import cloudpickle
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest

import logitkit as lk
from logitkit.backends.dask.parts import DaskParts
from logitkit.matrices import partitioned
from logitkit.matrices.memory import MemorySource
from logitkit.solvers.curvature.preconditioner import CurvatureModel, Structure
from logitkit.solvers.duality import duality_gap
from logitkit.solvers.smooth import choice
from logitkit.solvers.solution import Stopping
from tests.scale.cases import FITS, N, assert_same_fit, awkward_table, partitioned_frame


class WithoutRows(cloudpickle.Pickler):
    def persistent_id(self, value):
        assert not isinstance(value, MemorySource | DaskParts), "The function holds the source."


@pytest.fixture
def passes(monkeypatch):
    """The function of each pass, which must be fit to send to a worker."""
    sent, original = [], DaskParts.sum

    def checked(parts, function):
        WithoutRows(io.BytesIO()).dump(function)
        sent.append(function)
        return original(parts, function)

    monkeypatch.setattr(DaskParts, "sum", checked)
    return sent


@pytest.fixture(scope="module")
def frame():
    return awkward_table()


def ridge_of(rows):
    problem = lk.fit("y ~ x + far + wide", rows, alpha=1)._training.problem
    return problem.fitter.objective(problem.columns(1.0))


@pytest.mark.parametrize("name", FITS)
def test_a_fit_is_that_in_memory_and_no_pass_holds_the_source(name, frame, passes):
    formula, options = FITS[name]
    assert_same_fit(lk.fit(formula, partitioned_frame(frame), **options), lk.fit(formula, frame, **options))
    assert passes


@pytest.mark.parametrize("structure", Structure)
def test_nor_does_a_model_of_the_curvature(structure, frame, passes):
    objective = ridge_of(dd.from_pandas(frame, 2))
    model = CurvatureModel(objective, structure, 1.0)
    model.measure(objective.null_theta())
    gradient = objective.evaluate(objective.null_theta()).gradient
    assert np.vdot(gradient, model.solver(objective)(gradient)) > 0


def test_nor_does_a_certificate_over_all_rows(frame, passes):
    objective = ridge_of(dd.from_pandas(frame, 2))
    point = choice.minimise(objective, Stopping()).point
    assert duality_gap(objective, point, objective.source, np.ones(objective.shape, bool)) < 1e-6


def test_rows_without_weights_need_no_pass_for_the_lightest(frame, passes):
    X, y = da.from_array(frame[["x", "share"]].to_numpy(), (3000, -1)), frame.flag.to_numpy()
    lk.LogisticRegression().fit(X, y)
    unweighted = len(passes)
    lk.LogisticRegression().fit(X, y, np.ones(N))
    assert len(passes) == 2 * unweighted + 1


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_curvature_from_the_workers_rows_saves_passes(layout, passes, monkeypatch):
    rng = np.random.default_rng(0)
    X = layout(rng.standard_normal((200_000, 60)))
    y = X[:, :9].sum(axis=1) / 2 + rng.logistic(size=len(X)) > 0
    monkeypatch.setattr(partitioned, "SAMPLE_ROWS", 2000)
    monkeypatch.setattr(DaskParts, "fetching", lambda *_: 0.0)

    def count():
        passes.clear()
        found = lk.LogisticRegression().fit(da.from_array(X, (50_000, -1), name=False), y)
        np.testing.assert_allclose(found.coef_, lk.LogisticRegression().fit(X, y).coef_, atol=1e-6)
        return len(passes)

    with_thinning = count()
    monkeypatch.setattr(choice, "LARGER_SAMPLE", np.inf)
    assert with_thinning < count()


def test_rows_are_not_thinned_where_weights_could_mislead_or_files_be_read_again(frame, tmp_path):
    frame.to_parquet(file := tmp_path / "rows.parquet")
    on_dask = dd.from_pandas(frame, 2)
    assert lk.fit("y ~ x", on_dask)._training.problem.source.thinned()
    assert lk.fit("y ~ x", on_dask, weights="count")._training.problem.source.thinned() is None
    assert lk.fit("y ~ x", file, memory_limit="1kB")._training.problem.source.thinned() is None
