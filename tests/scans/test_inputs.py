"""Every way of giving the columns has one answer, and no row is paired with another's values."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from bed_reader import to_bed
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy import sparse
from threadpoolctl import threadpool_limits

import logitkit as lk
from logitkit.cli.main import commands
from logitkit.scans import scanning, stores
from tests.clusters import local_cluster
from tests.scans.studies import FORMULA, as_frame, study

PEOPLE, COUNTS = study()
FRAME = as_frame(COUNTS)
ORDER = np.random.default_rng(1).permutation(len(PEOPLE))
RAW = PEOPLE[["IID"]].assign(PAT=0, MAT=0, SEX=1, PHENOTYPE=PEOPLE.y + 1).join(FRAME).iloc[ORDER]
RAW.insert(0, "FID", 0)
FIGURES = ["n", "coef", "std_err", "p_value", "q_value"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """With the study's files, whose rows are in another order. Blocks are small, so that there are several."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scanning, "BLOCK_VALUES", 1)
    monkeypatch.setattr(stores, "TABLE_VALUES", 1)
    about = {"sid": list(FRAME), "chromosome": ["10"] * 5 + ["2"] * 7, "bp_position": 100 * np.arange(1, 13)}
    to_bed("study.bed", COUNTS[ORDER], properties={"iid": list(PEOPLE.IID[ORDER])} | about)
    FRAME.assign(IID=PEOPLE.IID).iloc[ORDER].to_parquet("columns.parquet", index=False)
    PEOPLE.to_csv("people.csv", index=False)


def saved(table, name, **options):
    getattr(table, f"to_{name.rpartition('.')[2]}")(name, **options)
    return name


def assert_usual(found, rows=slice(None)):
    expected = lk.scan(FORMULA, PEOPLE[rows], FRAME.to_numpy()[rows])
    np.testing.assert_allclose(found[FIGURES], expected[FIGURES], rtol=2e-5)


WAYS = {
    "pattern": lambda: (PEOPLE.join(FRAME), "snp*"),
    "list": lambda: (PEOPLE.join(FRAME.astype("Int8")), list(FRAME)),
    "polars": lambda: (pl.from_pandas(PEOPLE.join(FRAME)), FRAME.columns),
    "csv": lambda: (saved(PEOPLE.join(FRAME), "all.csv", index=False), ["snp?", "snp1?"]),
    "parquet": lambda: (saved(PEOPLE.join(FRAME), "all.parquet"), "snp*"),
    "int8": lambda: ("people.csv", COUNTS),
    "int8 frame": lambda: (PEOPLE, pd.DataFrame(COUNTS)),
    "float32": lambda: (PEOPLE, FRAME.to_numpy(np.float32)),
    "masked": lambda: (PEOPLE, np.ma.masked_less(COUNTS, 0)),
    "csr": lambda: (PEOPLE, sparse.csr_array(FRAME.to_numpy())),
    "coo int8": lambda: (PEOPLE, sparse.coo_matrix(COUNTS)),
    "mapped": lambda: (PEOPLE, np.save("counts.npy", COUNTS) or np.load("counts.npy", mmap_mode="r")),
    "npy": lambda: (PEOPLE, np.save("counts.npy", COUNTS.T.copy().T) or "counts.npy"),
    "arrow": lambda: (PEOPLE, pa.table(FRAME)),
    "shuffled data": lambda: (PEOPLE.iloc[ORDER], FRAME),
    "shuffled frame": lambda: (PEOPLE, FRAME.iloc[ORDER]),
    "ids as an index": lambda: ("people.csv", FRAME.set_index(PEOPLE.IID).iloc[ORDER]),
    "stored index": lambda: (PEOPLE, saved(FRAME.iloc[ORDER], "indexed.parquet")),
    "parquet with ids": lambda: (PEOPLE, "columns.parquet"),
    "R's row names": lambda: ("people.csv", saved(FRAME.set_axis(list(PEOPLE.IID)).iloc[ORDER], "named.csv")),
    "row names in both": lambda: (
        saved(PEOPLE.drop(columns="IID").set_axis(PEOPLE.index + 1000), "first.csv"),
        saved(FRAME.set_axis(FRAME.index + 1000).iloc[ORDER], "second.csv"),
    ),
    "row names and bed": lambda: (saved(PEOPLE.set_index("IID").rename_axis(None), "named.csv"), "study.bed"),
    "the ids that both have": lambda: (PEOPLE.assign(sample=ORDER), FRAME.assign(sample=ORDER)[::-1]),
    "PLINK's raw": lambda: (PEOPLE, RAW.to_csv("study.raw", sep=" ", index=False, na_rep="NA") or "study.raw"),
    "npz": lambda: (PEOPLE, sparse.save_npz("counts.npz", sparse.csr_array(COUNTS)) or "counts.npz"),
    "bed": lambda: ("people.csv", "study.bed"),
    "bed by its stem": lambda: (PEOPLE, "study"),
    "everything else": lambda: (PEOPLE.join(FRAME), "*"),
    "two levels of names": lambda: (PEOPLE, pd.concat({"chip": FRAME}, axis=1)),
    "bed by index": lambda: (PEOPLE.set_index("IID").rename_axis("person"), "study.bed"),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_gives_one_answer(way):
    assert_usual(lk.scan(FORMULA, *WAYS[way]()))


def test_the_answer_is_plink2s():
    """From PLINK 2.00a3.5, which works in float32: plink2 --glm hide-covar omit-ref, for snp0, snp5 and snp11."""
    found = lk.scan("y ~ age", PEOPLE, "study.bed").iloc[[0, 5, 11]]
    expected = [[566.0, 1.00607, 0.198787], [600.0, 1.20276, 0.138096], [600.0, 1.8965, 0.131688]]
    np.testing.assert_allclose(np.c_[found.n, np.exp(found.coef), found.std_err], expected, rtol=1e-4)
    assert list(found.iloc[0, -4:]) == ["10", 100, "A1", "A2"]


def test_a_dot_leaves_out_the_columns_and_the_ids():
    assert_usual(lk.scan("y ~ .", PEOPLE.join(FRAME), "snp*"))
    assert_usual(lk.scan("y ~ .", PEOPLE.rename(columns={"IID": "who"}), "study.bed", id="who"))


def test_rows_without_an_id_or_a_covariate_are_left_out():
    people = PEOPLE.assign(IID=PEOPLE.IID.mask(PEOPLE.index < 5, "x" + PEOPLE.IID), age=PEOPLE.age[:590])
    with pytest.warns(lk.DataWarning, match='5 of the data\'s 600 rows.*"xp0"'):
        assert_usual(lk.scan(FORMULA, people, "study.bed"), slice(5, 590))


def test_ids_may_repeat_between_families():
    people = PEOPLE.assign(FID=PEOPLE.index // 3, IID=PEOPLE.index % 3)
    to_bed(
        "families.bed",
        COUNTS[ORDER],
        properties={name.lower(): people[name][ORDER].astype(str).tolist() for name in ("FID", "IID")},
    )
    assert_usual(lk.scan("y ~ .", people, "families.bed"))


def test_a_file_without_ids_is_not_paired_in_silence():
    nameless = PEOPLE.drop(columns="IID")
    for file in saved(FRAME, "plain.parquet"), saved(FRAME.set_axis(FRAME.index + 1), "from_r.csv"):
        with pytest.warns(lk.DataWarning, match="by position"):
            assert_usual(lk.scan(FORMULA, nameless, file))
        for people in PEOPLE, nameless.sort_values("age"):
            with pytest.raises(lk.InputError, match=r"columns has no ids.*id=False \(--no-id\)"):
                lk.scan(FORMULA, people, file)
        assert_usual(lk.scan(FORMULA, PEOPLE, file, id=False))


def test_ids_in_a_first_column_of_another_name():
    people = PEOPLE.assign(IID=PEOPLE.index + 1000)
    columns = FRAME.set_axis(people.IID).rename_axis("person").iloc[ORDER]
    frame, unnamed = columns.reset_index(), saved(columns.rename_axis(None), "unnamed.csv")
    for given in frame, pl.from_pandas(frame), saved(columns, "named.csv"), unnamed:
        with pytest.raises(lk.InputError, match="--id"):
            lk.scan(FORMULA, people, given)
        assert_usual(lk.scan(FORMULA, people, given, id="IID"))


def test_a_code_for_missing_must_be_stated_if_it_could_be_a_number():
    coded = COUNTS.clip(-1)
    with pytest.raises(lk.InputError, match=r'Column "0" has -1 .* missing_code=-1'):
        lk.scan(FORMULA, PEOPLE, coded)
    assert_usual(lk.scan(FORMULA, PEOPLE, coded, missing_code=-1))
    assert_usual(lk.scan(FORMULA, PEOPLE, np.where(coded < 0, 3, coded), missing_code=3))
    assert_usual(lk.scan(FORMULA, PEOPLE, coded, na_values=[-1]))
    assert lk.scan(FORMULA, PEOPLE, np.where(COUNTS == 2, 100, COUNTS).astype(np.int8)).n.min() == len(PEOPLE)


@pytest.mark.parametrize("dtype", [np.int8, int, float])
def test_honest_codings_are_numbers_and_likely_codes_are_refused(dtype):
    counts = COUNTS[:, [1, 2, 11]].astype(dtype)
    expected = lk.scan(FORMULA, PEOPLE, counts).coef
    for coded, units in (counts - 1, 1), (1 - counts, -1), (counts - np.array([2, 1, 0], dtype), 1):
        np.testing.assert_allclose(units * lk.scan(FORMULA, PEOPLE, coded).coef, expected, rtol=1e-6)
    assert lk.scan(FORMULA, PEOPLE, 2 * counts.clip(0, 1) - 1).n.min() == len(PEOPLE)
    for code in -1, -9, 9, 99:
        diagnoses = np.where(COUNTS[:, :1] < 0, code, COUNTS[:, :1] > 0).astype(dtype)
        with pytest.raises(lk.InputError, match=f"missing_code={code} "):
            lk.scan(FORMULA, PEOPLE, diagnoses)
        assert lk.scan(FORMULA, PEOPLE, diagnoses, missing_code=np.nan).n.min() == len(PEOPLE)


REFUSALS = {
    "no column called IID": {"data": PEOPLE.drop(columns="IID"), "columns": "study.bed"},
    "None of the data's ids": {"data": PEOPLE.assign(IID=PEOPLE.IID + "x"), "columns": "study.bed"},
    '"p0" is in the data more than once': {"data": pd.concat([PEOPLE] * 2), "columns": "study.bed"},
    "different indexes": {"data": PEOPLE.iloc[ORDER], "columns": FRAME[1:]},
    "the data has no ids": {"data": PEOPLE.drop(columns="IID"), "columns": "columns.parquet"},
    "columns has no ids": {"data": "people.csv", "columns": FRAME.iloc[ORDER]},
    "has 599 rows, and the data has 600": {"columns": COUNTS[1:]},
    "has 600 rows, and the data has 599": {"data": PEOPLE[1:].reset_index(), "columns": FRAME},
    "Dask may have sorted": {"columns": dd.from_pandas(FRAME, 2)},
    "make-bed": {"columns": "study.vcf.gz"},
    "subset must be": {"subset": PEOPLE.age > 40},
    '"patient" in the data and "patient" in columns': {
        "data": PEOPLE.assign(patient=range(600)),
        "columns": FRAME.assign(patient=range(1, 601)).iloc[ORDER].reset_index(drop=True),
    },
    "has 12 rows.*transpose it": {"columns": COUNTS.T},
    "cannot be matched.*transpose it": {"columns": FRAME.set_axis(PEOPLE.IID).T},
    "always matched by id": {"columns": "study.bed", "id": False},
    "reads one file": {"columns": ["study.bed", "study.bed"]},
    "A matrix has no ids": {"id": "IID"},
    'no file "other.bed"': {"columns": "other.bed"},
    "marks its own missing": {"columns": "study.bed", "missing_code": -1},
    "no column matches": {"columns": "gene*"},
    "no column to scan": {"columns": []},
    'Column "IID" has "p0"': {"columns": ["IID"]},
    '"y" is the target': {"columns": ["y"]},
    'Column "snp2" has inf at row 7': {"columns": FRAME.assign(snp2=FRAME.snp2.mask(FRAME.index == 7, np.inf))},
    "two dimensions": {"columns": COUNTS[:, 0]},
    "target of two classes": {"formula": "site ~ age"},
    "random effects": {"formula": "y ~ age + (1 | site)"},
    "smooth": {"formula": "y ~ s(age)"},
    "cluster cannot apply": {"cluster": "site"},
    "not sampling weights": {"weights": "age", "weight_kind": "sampling"},
    'Did you mean "scheduler"': {"schedular": "here"},
    "method must be": {"method": "score"},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(lk.InputError, match=message):
        lk.scan(**{"formula": FORMULA, "data": PEOPLE, "columns": COUNTS} | REFUSALS[message])


def test_a_file_of_thousands_of_columns_is_read_past_its_first_rows():
    """Its fractions and gaps start below the rows from which the reader expects whole numbers."""
    wide = pd.DataFrame(np.tile(COUNTS[:150, 1:3], 2500)).add_prefix("snp").astype({"snp0": object})
    wide.loc[100, "snp0"], wide.loc[120, "snp0"] = 0.5, None
    table = PEOPLE[:150].join(wide)
    found = lk.scan(FORMULA, saved(table, "wide.csv", index=False), "snp?")
    pd.testing.assert_frame_equal(found, lk.scan(FORMULA, table, "snp?"))
    assert found.n["snp0"] == 149


def test_plinks_lists_may_have_any_blanks(tmp_path):
    for file in tmp_path / "study.bim", tmp_path / "study.fam":
        lines = ("  " + " \t ".join(line.split()) + " \r\n" for line in file.read_text().splitlines())
        file.write_bytes("".join(lines).encode())
    assert_usual(lk.scan(FORMULA, PEOPLE, "study.bed"))


def test_a_bed_file_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "study.bed").write_bytes((tmp_path / "study.bed").read_bytes()[:-10])
    with pytest.raises(lk.InputError, match=r"Could not read .study\.bed"):
        lk.scan(FORMULA, PEOPLE, "study.bed")


def test_memory_does_not_grow_with_the_columns_and_threads_change_no_bit():
    def scanned(copies):
        counts = np.tile(COUNTS, copies)
        tracemalloc.start()
        found, peak = lk.scan(FORMULA, PEOPLE, counts), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found, peak

    with threadpool_limits(1):
        (alone, _), (_, few), (_, many) = scanned(2), scanned(2), scanned(102)
    assert many - few < 100 * COUNTS.nbytes
    with threadpool_limits(2):
        pd.testing.assert_frame_equal(scanned(2)[0], alone, check_exact=True)


def test_a_cluster_gives_the_same_bits():
    with local_cluster(n_workers=1, threads_per_worker=2) as cluster:
        for columns in "study.bed", "columns.parquet", COUNTS:
            found = lk.scan(FORMULA, PEOPLE, columns, scheduler=cluster.scheduler_address)
            pd.testing.assert_frame_equal(found, lk.scan(FORMULA, PEOPLE, columns), check_exact=True)


def test_the_command(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(commands, ["scan", "people.csv", FORMULA, "--columns", *arguments])

    result = run("study.bed", "-o", "scan.csv", "--manhattan", "peaks.png", "--qq", "qq.svg")
    assert 'Scanned 12 columns, 0 by Firth\'s method. The event is "1".' in result.stderr
    assert_usual(pd.read_csv("scan.csv"))
    assert (tmp_path / "peaks.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in (tmp_path / "qq.svg").read_text(encoding="utf-8")
    saved(FRAME.add_prefix("=").assign(IID=PEOPLE.IID), "risky.csv", index=False)
    assert run("risky.csv").stdout.splitlines()[1].startswith("'=snp0,")
    assert run(saved(FRAME, "plain.parquet"), "--no-id").exit_code == 0
    assert "overwrite" in run("study.bed", "-o", "study.fam").stderr


def test_the_plots():
    found = lk.scan(FORMULA, PEOPLE, "study.bed")
    ax = lk.plot.manhattan(found, threshold=0.01, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "10"]
    np.testing.assert_allclose(
        np.concatenate([line.get_ydata() for line in ax.lines]), [*-np.roll(found.log10_p, 7), 2, 2]
    )
    assert ax.texts[0].get_text() == found.p_value.idxmin()
    uniform = pd.DataFrame({"log10_p": np.log10([*(np.arange(101) + 0.5) / 101, np.nan])})
    ax = lk.plot.qq(uniform, ax=Figure().subplots())
    np.testing.assert_allclose(*ax.lines[-1].get_data())
    assert ax.get_title() == "Inflation λ = 1.000"
    with pytest.raises(lk.InputError, match=r"result of logitkit\.scan"):
        lk.plot.qq(PEOPLE)
