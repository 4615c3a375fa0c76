import errno
import gc
import os
import pickle
import tempfile
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import logitkit as lk
from logitkit.data.files.sheets import SheetSource
from logitkit.data.lazy import LazySource
from tests.scale.cases import FITS, N, assert_same_fit, awkward_table

SMALL = "1kB"  # Blocks of 1,024 rows.


@pytest.fixture(scope="module")
def frame():
    return awkward_table()


@pytest.fixture(scope="module")
def csv_file(frame, tmp_path_factory):
    frame.to_csv(file := tmp_path_factory.mktemp("csv") / "all.csv", index=False)
    return file


@pytest.fixture
def files(frame, csv_file, tmp_path):
    for part, rows in enumerate([slice(0, 2500), slice(0, 0), slice(2500, N)]):
        frame[rows].to_parquet(tmp_path / f"{part}.parquet", index=False)
    return {"parquet": str(tmp_path / "*.parquet"), "csv": csv_file}


@pytest.fixture
def reads(monkeypatch):
    """A list with an entry for each read of the input. `reads.during` is called with each batch's number."""

    class Reads(list):
        during = staticmethod(lambda batch: None)

    seen = Reads()
    for kind in (LazySource, SheetSource):

        def partitions(*arguments, original=kind.partitions):
            seen.append(arguments)
            for number, table in enumerate(original(*arguments)):
                seen.during(number)
                yield table

        monkeypatch.setattr(kind, "partitions", partitions)
    return seen


@pytest.fixture
def spools(monkeypatch, tmp_path):
    """The temporary files that are opened, in a folder that must stay empty."""
    opened, original, folder = [], tempfile.TemporaryFile, tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **k: opened.append(original(**k)) or opened[-1])
    yield opened
    assert not list(folder.iterdir())


@pytest.mark.parametrize("name", FITS)
def test_streamed_parquet_gives_the_answer_in_memory(name, frame, files, reads):
    formula, options = FITS[name]
    found = lk.fit(formula, files["parquet"], memory_limit=SMALL, **options)
    assert len(reads) > 1
    assert_same_fit(found, lk.fit(formula, frame, **options))


@pytest.mark.parametrize("name", ["learnt", "survey"])
def test_a_csv_is_parsed_once(name, frame, files, reads):
    formula, options = FITS[name]
    found = lk.fit(formula, files["csv"], memory_limit=SMALL, **options)
    assert len(reads) == 1
    assert_same_fit(found, lk.fit(formula, frame, **options))


def test_a_lazy_query_that_shuffles_is_run_once(frame, files, reads):
    query = pl.scan_parquet(files["parquet"]).filter(pl.col("x") > -1).sort(pl.col("x").shuffle())
    found = lk.fit("y ~ x + group", query, memory_limit=SMALL)
    assert len(reads) == 1
    assert_same_fit(found, lk.fit("y ~ x + group", frame[frame.x > -1]))


def test_later_questions_are_answered_from_the_stream(frame, files):
    found, expected = (lk.fit("y ~ x + group", files["csv"], memory_limit=SMALL), lk.fit("y ~ x + group", frame))
    pd.testing.assert_frame_equal(found.term_tests(), expected.term_tests(), rtol=1e-6)
    assert found.evaluate(files["parquet"]).auc == pytest.approx(expected.evaluate(frame).auc, abs=1e-12)
    with pytest.raises(lk.InputError, match="in memory"):
        found.influence()


def test_aliases_and_separation_are_diagnosed(frame, tmp_path):
    changed = frame.assign(twice=2 * frame.x, y=frame.y.where(frame.group != "late", "yes"))
    changed.to_parquet(tmp_path / "data.parquet")
    with pytest.warns(lk.AliasWarning), pytest.warns(lk.SeparationWarning, match="late"):
        found = lk.fit("y ~ x + twice + group", tmp_path / "data.parquet", memory_limit=SMALL)
    assert (found.diagnosis.aliased, found.diagnosis.separated) == (["twice"], {"group[T.late]": "+"})


def _tall(n, shift, file):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((n, 10))
    y = rng.random(n) < expit(X @ np.linspace(-1, 1, 10) + shift)
    pl.DataFrame(X).with_columns(y=y).sort("y").write_parquet(file, compression="uncompressed")
    return file


@pytest.mark.parametrize("shift", [0, -8])
def test_a_file_sorted_by_class_takes_seven_reads_at_most(shift, tmp_path, reads):
    found = lk.fit("y ~ .", _tall(200_000, shift, tmp_path / "tall.parquet"), memory_limit="10MB")
    assert 1 < len(reads) <= 7
    assert np.isfinite(found.std_err).all()


def test_memory_does_not_follow_the_rows(tmp_path):
    peaks = []
    for n in (100_000, 100_000, 500_000):  # The first also compiles.
        file = _tall(n, 0, tmp_path / f"{n}.parquet")
        tracemalloc.start()
        lk.fit("y ~ .", file, memory_limit="10MB")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize(("options", "named"), [({"method": "firth"}, "firth"), ({"alpha": "cv"}, 'alpha="cv"')])
def test_what_needs_memory_is_refused_before_reading(options, named, files, reads):
    with pytest.raises(lk.InputError, match=f"{named}.*memory_limit"):
        lk.fit("y ~ x", files["parquet"], memory_limit=SMALL, **options)
    assert not reads


def test_what_needs_memory_is_not_streamed_while_it_fits(files):
    assert lk.fit("y ~ x", files["parquet"], memory_limit=N * 16, method="firth").rows_used.all()


def test_a_lasso_whose_gram_matrix_is_too_large_is_refused(files, reads):
    with pytest.raises(lk.InputError, match="Gram matrix"):
        lk.fit("y ~ wide * site", files["parquet"], memory_limit=SMALL, alpha=1, l1_ratio=1)
    assert len(reads) == 2  # For the spellings, and for the levels.


@pytest.mark.parametrize("limit", ["lots", "", "-1GB", 0, True, float("nan"), "1 XB"])
def test_a_bad_limit_is_refused(limit, frame):
    with pytest.raises(lk.InputError, match="memory_limit"):
        lk.fit("y ~ x", frame, memory_limit=limit)


@pytest.mark.parametrize(("limit", "streamed"), [("0.1MB", True), ("1 MiB", False), ("96000", True), (10**9, False)])
def test_the_limit_decides_what_is_streamed(limit, streamed, files, reads):
    lk.fit("y ~ x", files["parquet"], memory_limit=limit)
    assert bool(reads) == streamed


def test_a_bad_value_is_named_by_its_row_in_the_whole(frame, tmp_path):
    frame.assign(x=frame.x.mask(frame.index == 5000, np.inf)).to_parquet(tmp_path / "data.parquet")
    with pytest.raises(lk.InputError, match="x is infinite at row 5000"):
        lk.fit("y ~ x", tmp_path / "data.parquet", memory_limit=SMALL)


@pytest.mark.parametrize("change", ["values", "levels", "longer", "removed"])
def test_a_file_that_changes_between_passes_is_an_error(change, frame, files, reads, tmp_path):
    file, rows = tmp_path / "2.parquet", frame[2500:]
    versions = {"values": rows.assign(x=-rows.x), "levels": rows.assign(far=np.nan, group="new"), "longer": frame}

    def rewrite(batch):
        if len(reads) == 2 and not batch:
            reads.during = lambda batch: None
            stamp = file.stat()
            file.unlink()
            if change in versions:
                versions[change].to_parquet(file, index=False)
                os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))

    reads.during = rewrite
    with pytest.raises(lk.InputError, match=r"2\.parquet.* has changed"):
        lk.fit("y ~ x + far + group", files["parquet"], memory_limit=SMALL)


def test_ctrl_c_leaves_no_temporary_file(files, reads, spools):
    def interrupt(batch):
        if batch == 3:
            raise KeyboardInterrupt

    reads.during = interrupt
    with pytest.raises(KeyboardInterrupt):
        lk.fit("y ~ x", files["csv"], memory_limit=SMALL)
    assert [file.closed for file in spools] == [True]


def test_a_full_disk_is_explained_and_leaves_no_temporary_file(files, spools, monkeypatch):
    def dump(table, file, original=pickle.dump, **options):
        if file.tell() > 20_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        original(table, file, **options)

    monkeypatch.setattr(pickle, "dump", dump)
    with pytest.raises(lk.InputError, match=r"No space left.*TMPDIR"):
        lk.fit("y ~ x", files["csv"], memory_limit=SMALL)
    assert [file.closed for file in spools] == [True]


def test_the_temporary_file_goes_with_the_model(files, spools):
    model = lk.fit("y ~ x", files["csv"], memory_limit=SMALL)
    del model
    gc.collect()
    assert [file.closed for file in spools] == [True]


def test_a_dask_frame_without_a_cluster_is_fitted_on_threads(frame):
    import dask.dataframe as dd

    assert_same_fit(lk.fit("y ~ x + group", dd.from_pandas(frame, 3)), lk.fit("y ~ x + group", frame))
