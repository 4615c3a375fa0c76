import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import logitkit

PACKAGE = Path(logitkit.__file__).parent
# A private module, an undocumented option or attribute, or a method of the context that an intrinsic gets.
PRIVATE = re.compile(
    r"numba\.(core|cpython|np|config)\b|from numba import|\b_nrt\b|no_c\w+_wrapper|\._cache\b|\bcontext\.\w"
)


def test_only_one_file_uses_numbas_private_interface():
    sources = [(path.name, path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")]
    assert [name for name, text in sources if "numba" in text and PRIVATE.search(text)] == ["numba_internals.py"]


def test_a_second_process_loads_a_kernel_without_the_compiler_and_can_still_compile(tmp_path):
    code = (
        "import sys, numba, numpy as np; from logitkit.matrices.memory import _pick\n"
        "_pick(np.ones(3), 1.0, 0, np.empty(3, np.intp)); print(sum(_pick.stats.cache_hits.values()))\n"
        "print('numba.np.linalg' in sys.modules)\n"
        "print(numba.njit(lambda n: np.ones(n).sum())(3))"
    )
    assert [output(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["0\nTrue\n3.0\n", "1\nFalse\n3.0\n"]


@pytest.mark.parametrize(("suffix", "kept"), [("nbi", 0), ("nbc", 0), ("nbc", 100)])
def test_a_damaged_file_in_the_cache_is_compiled_again_and_replaced(suffix, kept, tmp_path):
    code = (
        "import numpy as np; from logitkit.matrices.memory import _pick\n"
        "_pick(np.ones(3), 1.0, 0, np.empty(3, np.intp)); print(sum(_pick.stats.cache_hits.values()))"
    )
    output(code, NUMBA_CACHE_DIR=str(tmp_path))
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept])
    assert [output(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["0\n", "1\n"]


@pytest.mark.parametrize("file", ["runtime/numba_internals.py", "runtime/prefetching.py", "matrices/lines.py"])
def test_a_kernel_is_compiled_anew_when_a_file_of_its_helpers_changes(file, tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "logitkit", ignore=shutil.ignore_patterns("__pycache__"))
    code = "from logitkit.matrices.column_major import _times; print(_times.py_func.__qualname__)"
    before = output(code, PYTHONPATH=str(tmp_path))
    (copy / file).write_bytes((copy / file).read_bytes() + b"\n")
    assert output(code, PYTHONPATH=str(tmp_path)) != before


def output(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | variables)
    assert not done.stderr
    return done.stdout
