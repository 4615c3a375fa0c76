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


CACHE_HITS = (
    "import numpy as np; from logitkit.matrices.memory import _pick\n"
    "_pick(np.ones(3), 1.0, 0, np.empty(3, np.intp)); print(sum(_pick.stats.cache_hits.values()))"
)


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    output(CACHE_HITS, NUMBA_CACHE_DIR=str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.mark.parametrize(("suffix", "kept"), [("nbi", 0), ("nbc", 0), ("nbc", 100)])
def test_a_damaged_file_in_the_cache_is_compiled_again_and_replaced(suffix, kept, filled_cache, tmp_path):
    shutil.copytree(filled_cache, tmp_path, dirs_exist_ok=True)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept])
    assert [output(CACHE_HITS, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["0\n", "1\n"]


CHECKSUMS = """
import importlib, pathlib, numba.extending, logitkit
from logitkit.runtime.compiling import checksum
root = pathlib.Path(logitkit.__file__).parent
for file in sorted(root.rglob("*.py")):
    if "@kernel" in file.read_text("utf-8"):
        module = importlib.import_module(".".join(file.relative_to(root.parent).with_suffix("").parts))
        for name, value in vars(module).items():
            if numba.extending.is_jitted(value) and value.__module__ == module.__name__:
                print(f"{file.stem}.{name}", checksum(value.py_func))
"""


def checksums(folder, seed):
    """Of every kernel and of the helpers beside it, from a process of its own."""
    return dict(map(str.split, output(CHECKSUMS, PYTHONPATH=str(folder), PYTHONHASHSEED=seed).splitlines()))


@pytest.fixture(scope="module")
def unedited():
    return checksums(PACKAGE.parent, "1")


@pytest.mark.parametrize(
    ("file", "old", "new", "changed", "unchanged"),
    [
        ("runtime/blocks.py", "QUIET_SECONDS = 1.0", "QUIET_SECONDS = 2.0", [], None),
        ("matrices/memory.py", "GOLDEN = (5", "GOLDEN = (2", ["dense_products._thin"], ["dense_products._product"]),
        ("runtime/elementary.py", "= -300.0", "= -200.0", ["row_major._binary_sweep"], ["row_major._times"]),
        ("matrices/dense_loops.py", "x * x if", "x + x if", ["column_major._times"], ["column_major._copy_rows"]),
        ("runtime/prefetching.py", "_INT32(3)", "_INT32(2)", ["sparse._times"], ["memory._pick"]),
        ("runtime/numba_internals.py", '"nogil": True', '"nogil": False', ["memory._pick"], []),
    ],
    ids=["no kernel's", "an imported constant", "a helper's constant", "a helper", "an intrinsic", "an option"],
)
def test_an_edit_changes_the_checksums_of_the_kernels_that_use_it(
    file, old, new, changed, unchanged, unedited, tmp_path
):
    copy = shutil.copytree(PACKAGE, tmp_path / "logitkit", ignore=shutil.ignore_patterns("__pycache__"))
    text = (copy / file).read_text("utf-8")
    assert old in text
    (copy / file).write_text(text.replace(old, new), "utf-8")
    edited = checksums(tmp_path, "2")
    assert all(edited[name] != unedited[name] for name in changed)
    assert all(edited[name] == unedited[name] for name in (unedited if unchanged is None else unchanged))


def test_a_cached_kernel_follows_a_constant_in_another_file(tmp_path):
    (tmp_path / "loop.py").write_text(
        "from factors import FACTOR\nfrom logitkit.runtime.compiling import helper, kernel\n"
        "@kernel\ndef times(x): return later(x)\n"
        "@helper\ndef later(x): return FACTOR * x\n"
    )
    code = f"import sys; sys.path.append({str(tmp_path)!r}); from loop import times\n"
    code += "print(times(1), sum(times.stats.cache_hits.values()))"

    def run(factors):
        (tmp_path / "factors.py").write_text(factors)
        return output(code, NUMBA_CACHE_DIR=str(tmp_path / "cache"), PYTHONDONTWRITEBYTECODE="1")

    assert [run("FACTOR = 2"), run("OTHER = 1\nFACTOR = 2"), run("FACTOR = 3")] == ["2 0\n", "2 1\n", "3 0\n"]


def output(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | variables)
    assert not done.stderr
    return done.stdout


@pytest.mark.parametrize("terminal", [False, True])
def test_a_terminal_is_told_once_that_loops_are_being_compiled(terminal, tmp_path):
    code = (
        "import io, sys, numpy as np; from logitkit.matrices.memory import _pick\n"
        f"sys.stderr = type('Stream', (io.StringIO,), dict(isatty=lambda _: {terminal}))()\n"
        "for kind in 'df': _pick(np.ones(3, kind), 1.0, 0, np.empty(3, np.intp))\n"
        "print(sys.stderr.getvalue().count('compiling'))"
    )
    assert [output(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == [f"{terminal:d}\n", "0\n"]
