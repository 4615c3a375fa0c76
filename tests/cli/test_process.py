"""What only a real process shows: its imports, streams and signals."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import logitkit as lk

LOGITKIT = sys.executable, "-m", "logitkit"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes, terminals and signals")
pytestmark = pytest.mark.usefixtures("model")


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *LOGITKIT[1:], *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_loads_no_numerical_library():
    imported = imported_by("--help")
    assert "click" in imported
    assert not imported & {"numpy", "scipy", "pandas", "polars", "numba", "sklearn", "matplotlib"}


def test_predict_loads_only_numpy_and_polars():
    imported = imported_by("predict", "model.json", "penguins.csv", "--keep-all")
    assert "polars" in imported
    assert not imported & {"pandas", "numba", "sklearn", "scipy"}


def test_a_fit_loads_no_second_table_library_and_no_tools_of_numpy():
    imported = imported_by("fit", "penguins.csv", "sex ~ species + body_mass_g")
    assert "numba" in imported
    assert not imported & {"pandas", "pyarrow", "sklearn", "joblib", "numpy.f2py.rules", "unittest"}


def test_a_module_that_the_command_defers_works_when_it_is_used():
    code = "from logitkit.cli.startup import shorten_start; shorten_start(); import scipy.special, numpy\n"
    code += "from numpy.testing import assert_equal; assert_equal(1, 1); print(numpy.f2py.get_include.__name__)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "get_include\n"


def test_version(run):
    assert run("--version").stdout == f"logitkit {lk.__version__}\n"


def test_a_summary_survives_a_narrow_encoding():
    rows = "年,y\n1,0\n2,0\n3,1\n4,1\n".encode()
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*LOGITKIT, "fit", "-", "y ~ ."], input=rows, capture_output=True, env=environment)
    assert done.returncode == 0
    assert b"+inf" in done.stdout
    assert rb"\u5e74" in done.stdout


@posix
def test_a_closed_pipe_is_quiet():
    with subprocess.Popen([*LOGITKIT, "predict", "model.json", "penguins.csv"], stdout=PIPE, stderr=PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@posix
def test_ctrl_c_ends_without_a_traceback():
    os.mkfifo("slow.csv")
    with subprocess.Popen(
        [*LOGITKIT, "predict", "model.json", "slow.csv", "-o", "out.csv"],
        stderr=PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        # Opening returns once the command is reading. Ctrl-C ends a pipe's writer too, and here it must:
        # Python acts on a signal that lands just before a read only when that read returns.
        with open("slow.csv", "w"):
            process.send_signal(signal.SIGINT)
        assert process.stderr.read() == b"Error: Interrupted.\n"
    assert process.returncode == 130
    assert not Path("out.csv").exists()


@posix
@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal_unless_no_color(no_color, coloured):
    screen, terminal = os.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([*LOGITKIT, "fit", "a.csv", "y ~ x", "--save", "."], stderr=terminal, env=environment)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"Error" in shown
    assert (b"\x1b[" in shown) == coloured
