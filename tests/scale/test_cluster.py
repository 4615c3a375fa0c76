"""Fits on a real cluster of two worker processes, on loopback."""

import gc
import json
import os
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client

import logitkit as lk
from logitkit.backends.dask.parts import FAN_IN, DaskParts
from tests.clusters import local_cluster
from tests.scale.cases import EDGES, FITS, assert_same_fit, awkward_table, partitioned_frame


@pytest.fixture(scope="module")
def client():
    with local_cluster(n_workers=2, threads_per_worker=1) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def frame():
    return awkward_table()


def chunked(values):
    return da.from_array(values, (tuple(np.diff(EDGES).tolist()), *(2,) * (values.ndim - 1)))


@pytest.fixture
def before_pass(monkeypatch):
    """`before_pass(n, act)` calls act with the parts, before the nth pass over them."""

    def arrange(number, act):
        original, passes = DaskParts.sum, iter(range(1, 1000))

        def counted(parts, function):
            if next(passes) == number:
                act(parts)
            return original(parts, function)

        monkeypatch.setattr(DaskParts, "sum", counted)

    return arrange


@pytest.mark.parametrize("name", ["learnt", "classes", "survey", "ordinal", "lasso"])  # test_passes.py has them all.
def test_a_dask_frame_gives_the_answer_in_memory(name, client, frame):
    formula, options = FITS[name]
    assert_same_fit(lk.fit(formula, partitioned_frame(frame), **options), lk.fit(formula, frame, **options))


def test_spellings_and_types_are_settled_over_all_partitions(client, frame):
    early = frame.index < 1500
    messy = frame.assign(
        y=frame.y.replace("yes", "Yes"),
        group=frame.group.mask(early, frame.group.str.upper() + " "),
        gappy=frame.gappy.round(3).astype(str).mask(early, "NA"),
        wide=pd.Categorical(frame.wide, sorted(set(frame.wide), reverse=True)),
    )
    formula = "y ~ x + group + wide + gappy"
    found, expected = (lk.fit(formula, rows, exact_labels=False) for rows in (partitioned_frame(messy), messy))
    assert len(found.coef) == len(lk.fit(formula, frame).coef)
    assert_same_fit(found, expected)
    assert found.diagnosis.notes == expected.diagnosis.notes


def test_a_dask_frame_is_scored_and_evaluated(client, frame):
    model = lk.fit("y ~ x + group", frame)
    np.testing.assert_array_equal(model.predict_proba(partitioned_frame(frame)), model.predict_proba(frame))
    assert model.evaluate(partitioned_frame(frame)).auc == pytest.approx(model.evaluate(frame).auc, abs=1e-12)


def test_a_bad_value_is_named_by_its_row_in_the_whole(client, frame):
    with pytest.raises(lk.InputError, match="x is infinite at row 5000"):
        lk.fit("y ~ x", partitioned_frame(frame.assign(x=frame.x.mask(frame.index == 5000, np.inf))))
    with pytest.raises(lk.InputError, match=r'"oops" in row 5000'):
        lk.fit("y ~ x", partitioned_frame(frame.assign(x=frame.x.astype(str).mask(frame.index == 5000, "oops"))))


def test_partitions_are_read_once_and_let_go_with_the_model(client, frame, tmp_path):
    def read(rows):
        (tmp_path / f"{time.monotonic_ns()}-{os.getpid()}").touch()
        return frame[rows]

    model = lk.fit("y ~ x", dd.from_map(read, list(map(slice, EDGES, EDGES[1:])), meta=frame[:0]))
    readers = [file.name.split("-")[1] for file in tmp_path.iterdir()]
    assert len(readers) == len(EDGES) - 1
    assert str(os.getpid()) not in readers
    keys = {piece.key for piece in model._training.problem.source.parts.pieces}
    assert keys <= client.who_has().keys()
    del model
    gc.collect()
    _wait_for(lambda: not keys & client.who_has().keys())


def test_sums_are_added_in_order_in_a_tree(client):
    class Depth(int):
        def __add__(self, other):
            return Depth(int(max(self, other)) + 1)

    parts = DaskParts.on_current_cluster([dask.delayed(k) for k in range(FAN_IN**2)])
    order, depth = parts.sum(lambda k: ([k], Depth(0)))
    assert order == list(range(FAN_IN**2))
    assert depth == 2 * (FAN_IN - 1)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_workers_read_files_for_a_scheduler(kind, client, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part, rows in enumerate(map(slice, EDGES, EDGES[1:])):
        getattr(frame[rows], f"to_{kind}")(f"{part}.{kind}", index=False)
    (formula, options), address = FITS["survey"], client.scheduler.address
    found = lk.fit(formula, f"*.{kind}", scheduler=address, **options)
    assert found._training.table is None
    assert_same_fit(found, lk.fit(formula, frame, **options))
    assert Client.current() is client


def test_the_command_takes_a_scheduler(client, frame, tmp_path, before_pass):
    from logitkit.cli.fit import fit

    frame.to_parquet(file := tmp_path / "data.parquet")
    seen = []
    before_pass(1, seen.append)
    arguments = [str(file), "y ~ x", "--scheduler", client.scheduler.address, "--format", "json"]
    printed = json.loads(CliRunner().invoke(fit, arguments, catch_exceptions=False).stdout)
    assert printed["coef"] == pytest.approx(lk.fit("y ~ x", frame).coef.to_dict(), abs=1e-7)
    seen.pop().connection.close()


def test_a_file_that_changes_is_an_error(client, frame, tmp_path, before_pass):
    frame.to_parquet(file := tmp_path / "data.parquet")
    before_pass(3, lambda parts: frame[1:].to_parquet(file))
    with pytest.raises(lk.InputError, match="has changed"):
        lk.fit("y ~ x", file, scheduler=client.scheduler.address)


def test_what_cannot_run_on_a_cluster_is_refused(client, frame):
    X, y = chunked(frame[["x", "far"]].to_numpy()), frame.y
    for call, message in [
        (lambda: lk.fit("y ~ x", partitioned_frame(frame), method="firth"), "firth.*Dask"),
        (lambda: lk.fit("y ~ x", partitioned_frame(frame), alpha="cv"), "cv.*Dask"),
        (lambda: lk.fit("y ~ x", frame, scheduler=client.scheduler.address), "Dask frame, or files"),
        (lambda: lk.LogisticRegressionCV().fit(X, y), "only LogisticRegression"),
        (lambda: lk.LogisticRegression().fit(partitioned_frame(frame[["x", "group"]]), y), '"group".*logitkit.fit'),
        (lambda: lk.LogisticRegression().fit(X, y[1:]), "inconsistent"),
        (lambda: lk.LogisticRegression().fit(da.where(X > 2.5, np.nan, X), y), "NaN in row 0, column 1"),
    ]:
        with pytest.raises(lk.InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("target", "settings"),
    [("y", {"alpha": 0}), ("kind", {"class_weight": "balanced"}), ("y", {"alpha": 90.0, "l1_ratio": 1.0})],
)
def test_a_dask_array_gives_the_answer_in_memory(target, settings, client, frame):
    X, y, weight = (frame[["x", "far", "share"]].to_numpy(), frame[target].to_numpy(str), frame["count"].to_numpy())
    found = lk.LogisticRegression(tol=1e-9, **settings).fit(chunked(X), da.from_array(y, 700), weight)
    expected = lk.LogisticRegression(tol=1e-9, **settings).fit(X, y, weight)
    np.testing.assert_array_equal(found.classes_, expected.classes_)
    assert_same_fit(found.model_, expected.model_)
    probabilities = found.predict_proba(chunked(X))
    assert isinstance(probabilities, da.Array)
    np.testing.assert_allclose(probabilities.compute(), expected.predict_proba(X), atol=1e-7)
    assert found.score(chunked(X), chunked(y)) == expected.score(X, y)


def test_an_estimator_takes_a_dask_frame_of_numbers(client, frame):
    names, parts = ["x", "far", "flag"], partitioned_frame(frame)
    found = lk.LogisticRegression(alpha=0).fit(parts[names], parts.y, offset=parts.share)
    expected = lk.LogisticRegression(alpha=0).fit(frame[names].astype(float), frame.y, offset=frame.share)
    assert_same_fit(found.model_, expected.model_)
    decisions = found.decision_function(parts[names], parts.share).compute()
    np.testing.assert_allclose(decisions, expected.decision_function(frame[names], frame.share), atol=1e-7)


def test_a_worker_killed_in_mid_fit_changes_nothing(client, frame, before_pass):
    killed = []

    def kill(parts):
        holders, keys = client.who_has(), [piece.key for piece in parts.pieces]
        address = holders[keys[-1]][0]
        killed.append(client.run(os.getpid, workers=[address])[address])
        os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))

    before_pass(4, kill)
    formula, options = FITS["survey"]
    found = lk.fit(formula, partitioned_frame(frame), **options)
    assert killed
    assert_same_fit(found, lk.fit(formula, frame, **options))
    client.wait_for_workers(2)
    assert killed[0] not in client.run(os.getpid).values()


def _wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_model_outlives_its_client(client, frame):
    with Client(client.scheduler.address):
        model = lk.fit("y ~ x + group", partitioned_frame(frame))
    assert "events" not in model.odds_ratios()
    with pytest.raises(lk.InputError, match="client has closed"):
        model.term_tests()
