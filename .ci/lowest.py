"""Print pip constraints that pin each dependency of the library and its extras to the lowest declared version."""

import re
import tomllib
from pathlib import Path

DEVELOPMENT = {"test", "bench", "lint", "docs"}  # The extras that users do not install.

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [needs for name, needs in project["optional-dependencies"].items() if name not in DEVELOPMENT]
for requirements in project["dependencies"], *extras:
    for requirement in requirements:
        bound = re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)
        if not bound:
            raise SystemExit(f'"{requirement}" in pyproject.toml needs a lower bound, written as name>=version.')
        print(f"{bound[1]}=={bound[2]}")
