"""Write the saved results into docs/benchmarks.md, its chart and the README: `python -m benchmarks.publish`.

The page itself says which rows a table holds, and describes each. Only the cells after those two are rewritten.
A problem counts as real unless its description begins with "Generated".
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

from benchmarks import results
from benchmarks.data import ROOT
from benchmarks.results import COLUMNS, Result, table_head, table_line

PAGE, README, CHART = ROOT / "docs/benchmarks.md", ROOT / "README.md", ROOT / "docs/images/benchmarks.png"
# The README's rows, one for each kind of work. The worst real row always joins them.
HEADLINES = "fashion fertility census leukaemia-path reviews labels scan smooths exchangeable lectures tall"


def _tables(*first_titles: str) -> re.Pattern[str]:
    """Matches each table whose head begins so. The group is its body."""
    return re.compile(rf"^{re.escape(table_line(list(first_titles)))}.*\n.*\n((?:\|.*\n)*)", re.MULTILINE)


FIGURES, MACHINES, SPEED = _tables("Row", "Problem"), _tables("Machine"), _tables("Problem", "logitkit")


def _problems(body: str) -> dict[str, str]:
    """Each row's description."""
    return dict(re.findall(r"^\| (\S+) \| (.*?) \|", body, re.MULTILINE))


def _table(titles: list[str], lines: list[list[str]]) -> str:
    return "\n".join([table_head(titles), *map(table_line, lines)]) + "\n"


def _figures(problems: dict[str, str], saved: dict[str, Result]) -> str:
    rows = [saved.get(name, Result(name, "Not yet measured")) for name in problems]
    used = {key: title for key, title in (COLUMNS | {"machine": "Machine"}).items() if any(vars(r)[key] for r in rows)}
    lines = [[row.row, problems[row.row], *(vars(row)[key] for key in used)] for row in rows]
    return _table(["Row", "Problem", *used.values()], lines)


def real_races(page: str, saved: dict[str, Result]) -> list[Result]:
    """The races with another program on real data, worst first."""
    problems = _problems("".join(FIGURES.findall(page)))
    races = [row for row in saved.values() if row.speedup and not problems[row.row].startswith("Generated")]
    return sorted(races, key=lambda row: row.speedup)


def new_page(page: str, saved: dict[str, Result], machines: dict[str, str]) -> str:
    if wrong := [row.row for row in saved.values() if not row.right]:
        raise ValueError(f"These rows gave a wrong answer: {', '.join(wrong)}. Mend them and run them again.")
    if unlisted := saved.keys() - _problems("".join(FIGURES.findall(page))).keys():
        raise ValueError(f"Add a line to a table of {PAGE.name} for each of these: {', '.join(sorted(unlisted))}.")
    page = FIGURES.sub(lambda table: _figures(_problems(table[1]), saved), page)
    return MACHINES.sub(lambda _: _table(["Machine", "Memory and software"], list(map(list, machines.items()))), page)


def new_readme(readme: str, page: str, saved: dict[str, Result]) -> str:
    problems, worst = _problems("".join(FIGURES.findall(page))), real_races(page, saved)[0]
    problems[worst.row] += " (the worst real row)"
    rows = {saved[name] for name in HEADLINES.split() if name in saved} | {worst}
    lines = [
        [problems[row.row], row.ours, f"{row.peer}: {row.peer_figure}", row.ratio, row.machine]
        for row in sorted(rows, key=lambda row: (-row.speedup, row.row))
    ]
    readme, count = SPEED.subn(
        lambda _: _table(["Problem", "logitkit", "Best peer", "Ratio", "Machine"], lines), readme
    )
    if count != 1:
        raise ValueError(f'{README.name} needs exactly one table that begins "| Problem | logitkit |".')
    return readme


def draw(races: list[Result], picture: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    speedups, places, blue = [row.speedup for row in races], range(len(races)), "#0072B2"
    figure = Figure(figsize=(8, 0.8 + 0.25 * len(races)), layout="constrained")
    ax = figure.subplots()
    ax.hlines(places, 1, speedups, blue, linewidth=2)
    ax.plot(speedups, places, "o", color=blue)
    for place, row in enumerate(races):
        ax.annotate(row.ratio, (max(row.speedup, 1), place), (8, 0), textcoords="offset points", va="center")
    ax.axvline(1, color="grey", linewidth=0.8)
    ax.set(xscale="log", xmargin=0.12, ymargin=0.02, xlabel="Times as fast as the best peer, on real data")
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}×", minor_formatter="")
    ax.set_yticks(places, [row.row for row in races])
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, dpi=120)


def publish() -> None:
    saved, machines = results.load()
    page = new_page(PAGE.read_text(encoding="utf-8"), saved, machines)
    README.write_text(new_readme(README.read_text(encoding="utf-8"), page, saved), encoding="utf-8")
    PAGE.write_text(page, encoding="utf-8")
    draw(real_races(page, saved), CHART)


if __name__ == "__main__":
    try:
        publish()
    except ValueError as error:
        sys.exit(str(error))
