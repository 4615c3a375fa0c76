"""Time logitkit against its peers, print a Markdown table, and keep the figures in build/benchmarks.json."""

from __future__ import annotations

import argparse
import sys
import traceback
from pathlib import Path

from benchmarks import environments, results
from benchmarks.kinds import OUR_GAP, PEER_GAP, ROUGH_GAP, Growth, Options, Race
from benchmarks.measure import optimum
from benchmarks.rows import GROUPS
from benchmarks.worker import REPEAT_SECONDS

ROWS = {name: row for group in GROUPS.values() for name, row in group.items()}
METHOD = (
    f"Every time, on either side, is the least of the calls that start within {REPEAT_SECONDS:.0f} s, after "
    "one untimed call where code is compiled. Accuracy is the relative distance from the best objective "
    f"found: ours must be within {OUR_GAP:.0e}, a peer within {PEER_GAP:.0e}, or {ROUGH_GAP:.0e} on real data."
)


def parse() -> argparse.Namespace:
    listing = "\n".join(f"  {group}: {' '.join(rows)}" for group, rows in GROUPS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"groups and their rows:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="ROW or GROUP", help="default: all")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--search", action="store_true", help="try every setting of every peer; slow")
    mode.add_argument("--ours-only", action="store_true", help="time no peer, and save nothing")
    mode.add_argument("--prepare", action="store_true", help="only install peers, make data and find optima")
    mode.add_argument("--chart", type=Path, metavar="PICTURE", help="only draw the saved figures")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - ROWS.keys() - GROUPS.keys():
        parser.error(f"no row or group is named {', '.join(sorted(unknown))}. They are:\n{listing}")
    return arguments


def prepare(names: list[str]) -> None:
    for row in map(ROWS.get, names):
        if isinstance(row, Growth):
            row.tenth()
        if isinstance(row, Race):
            data = row.data()
            for entry in row.winners:
                environments.python(entry.environment)
            if row.exact:
                optimum(row.exact, data)


def run(names: list[str], options: Options) -> bool:
    """Whether every row ran, and gave a right answer. A missed target is a finding, not a failure."""
    print(f"{results.machine()}\n\n{METHOD}\n\n{results.HEADER}", flush=True)
    done, complete = [], True
    for name in names:
        try:
            lines = list(ROWS[name](name, options))
        except Exception as error:
            traceback.print_exception(error, limit=0)
            lines, complete = [results.Result(name, verdict="failed", notes=str(error).split("\n")[0])], False
        for line in lines:
            print(line, flush=True)
            if not options.ours_only:
                results.save(line)
        done += lines
    print(f"\n{results.versions(done)}")
    return complete and all(line.verdict != results.WRONG for line in done)


if __name__ == "__main__":
    arguments = parse()
    chosen = list(dict.fromkeys(row for name in arguments.names or GROUPS for row in GROUPS.get(name, [name])))
    if arguments.chart:
        results.chart(arguments.chart)
    elif arguments.prepare:
        prepare(chosen)
    else:
        sys.exit(0 if run(chosen, Options(arguments.search, arguments.ours_only)) else 1)
