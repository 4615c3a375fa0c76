"""The peers' environments, `.venv-bench-NAME`, each made on first use from `requirements/NAME.txt`."""

from __future__ import annotations

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks.data import ROOT

REQUIREMENTS = Path(__file__).parent / "requirements"
# Where the running Python may not do: adelie needs NumPy 1, and scikit-learn 1.10 needs Python 3.12 or later.
PYTHONS = {"adelie": ["python3.12", "python3.11"], "peers": ["python3.13", "python3.12"]}


def _works(*command: str | Path) -> bool:
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


@cache
def python(name: str) -> Path:
    """The interpreter of an environment. "ours" is the one that is running."""
    if name == "ours":
        return Path(sys.executable)
    folder, wanted = ROOT / f".venv-bench-{name}", REQUIREMENTS / f"{name}.txt"
    interpreter, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        choices = PYTHONS.get(name, [sys.executable])
        base = next((choice for choice in choices if _works(choice, "-V")), None)
        if base is None:
            raise RuntimeError(f"it needs {' or '.join(choices)} on PATH")
        print(f"Installing {folder.name}", file=sys.stderr)
        subprocess.run([base, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
        shutil.copy(wanted, installed)
    return interpreter


@cache
def rscript(package: str) -> str | Path:
    """An R that has the package: the one on PATH, or else conda-forge's."""
    folder = ROOT / ".venv-bench-r"
    ours = folder / "bin" / "Rscript"
    for choice in ("Rscript", ours):
        if _works(choice, "-e", f"stopifnot(nzchar(system.file(package = '{package}')))"):
            return choice
    conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if conda is None:
        raise RuntimeError(f"it needs Rscript with {package}, or micromamba, on PATH")
    create = [conda, "create", "--yes", "--prefix", folder, "--channel", "conda-forge"]
    subprocess.run([*create, "--file", REQUIREMENTS / "r.txt"], check=True, stdout=sys.stderr)
    return ours
