"""A full disk, a compiler that is switched off, a missing extra: none of them ends in a traceback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import logitkit as lk
from logitkit.cli import main

PENGUINS = str(Path(__file__).parents[2] / "examples" / "data" / "penguins.csv")
NO_ROOM = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
FIT = """
import numpy as np, logitkit as lk
X = np.tile([[0.0], [1.0]], ({pairs}, 1))
y = np.arange(len(X)) % 8 < [2, 6] * {pairs}
print(lk.LogisticRegression(alpha=0).fit(X, y).coef_[0, 0].round(4))
"""


def run(*arguments, **variables):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=os.environ | variables)


def test_a_fit_compiles_its_loops_even_if_numba_is_switched_off(tmp_path):
    own = "import numba; assert not hasattr(numba.njit(lambda: 0), 'compile')"
    done = run("-c", FIT.format(pairs=40_000) + own, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert (done.stdout, done.stderr) == ("2.1972\n", "")  # log 9


@pytest.mark.skipif(os.name != "posix", reason="It limits the size of files.")
def test_a_fit_goes_on_if_its_loops_cannot_be_kept(tmp_path):
    done = run("-B", "-c", NO_ROOM + FIT.format(pairs=400), NUMBA_CACHE_DIR=str(tmp_path))
    assert (done.stdout, done.stderr) == ("2.1972\n", "")


@pytest.mark.skipif(os.name != "posix", reason="It limits the size of files.")
@pytest.mark.parametrize("name", ["scores.parquet", "scores.csv", "scores.csv.gz"])
def test_scores_that_cannot_be_written_give_one_sentence_and_no_file(name, tmp_path):
    lk.fit("sex ~ body_mass_g", PENGUINS).save(model := tmp_path / "model.json")
    command = NO_ROOM + "; from logitkit.cli.main import main; main()"
    done = run("-B", "-c", command, "predict", str(model), PENGUINS, "-o", str(tmp_path / name))
    assert (done.returncode, done.stderr.count("\n"), done.stderr[:6]) == (1, 1, "Error:")
    assert list(tmp_path.iterdir()) == [model]


def test_everything_can_be_imported_without_matplotlib():
    done = run("-c", "import sys; sys.modules['matplotlib'] = None; from logitkit import *; print(fit.__name__)")
    assert (done.stdout, done.stderr) == ("fit\n", "")


def test_a_pattern_reaches_the_command_as_typed_on_windows(monkeypatch):
    settings = {}
    monkeypatch.setattr(main.commands, "main", lambda **given: settings.update(given))
    for owner, name in (main.gc, "set_threshold"), (main.gc, "freeze"), (main.signal, "signal"):
        monkeypatch.setattr(owner, name, lambda *_: None)
    monkeypatch.setattr(main.console, "tolerate_narrow_encodings", lambda: None)
    main.main()
    assert settings["windows_expand_args"] is False
