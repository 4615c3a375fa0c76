"""The real database engines, each as a function from a frame and a query to the result's names and rows."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import psycopg
import pytest

DIALECTS = ["sqlite", "duckdb", "postgresql"]
TYPES = {"f": "DOUBLE PRECISION", "i": "INTEGER", "b": "BOOLEAN"}


@pytest.fixture(scope="session")
def postgresql():
    """A connection to a throwaway cluster that listens only on a Unix socket in its own folder."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's server is not installed.")
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [found[-1].with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--auth=trust", "--username=tester", "--encoding=UTF8", "--locale=C")
        run("pg_ctl", "start", "--log=log", "-o", f"-k {folder} -c listen_addresses='' -c fsync=off")
        try:
            address = f"host={folder} user=tester dbname=postgres"
            with psycopg.connect(address, cursor_factory=psycopg.RawCursor, prepare_threshold=None) as connection:
                yield connection
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(scope="session")
def duckdb_database():
    with duckdb.connect(":memory:") as database:
        yield database


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return request.param


@pytest.fixture
def query(dialect, engines):
    return engines[dialect]


@pytest.fixture
def engines(request):
    return {dialect: _engine(dialect, request) for dialect in DIALECTS}


def _engine(dialect, request):
    @contextmanager
    def new_cursor():
        """Its temporary tables go with it."""
        if dialect == "postgresql":
            connection = request.getfixturevalue("postgresql")
            with connection.transaction(force_rollback=True), connection.cursor() as cursor:
                yield cursor
        elif dialect == "duckdb":
            with request.getfixturevalue("duckdb_database").cursor() as cursor:
                yield cursor
        else:
            with closing(sqlite3.connect(":memory:")) as connection:
                yield connection.cursor()

    def run(frame, sql, table='"data"'):
        names = ['"' + name.replace('"', '""') + '"' for name in frame]
        types = ["REAL" if dtype == "float32" else TYPES.get(dtype.kind, "TEXT") for dtype in frame.dtypes]
        marks = ", ".join(f"${i + 1}" if dialect == "postgresql" else "?" for i in range(len(names)))
        cells = frame.astype(object).where(frame.notna(), None).to_numpy()
        with new_cursor() as cursor:
            cursor.execute(f"CREATE TEMP TABLE {table} ({', '.join(map('{} {}'.format, names, types))})")
            if dialect == "duckdb":  # It takes a millisecond for each statement.
                rows = ", ".join([f"({marks})"] * len(cells))
                cursor.execute(f"INSERT INTO {table} VALUES {rows}", cells.ravel().tolist())
            else:
                cursor.executemany(f"INSERT INTO {table} VALUES ({marks})", cells.tolist())
            cursor.execute(sql)
            return [column[0] for column in cursor.description], cursor.fetchall()

    return run
