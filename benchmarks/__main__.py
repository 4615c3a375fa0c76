"""Time logitkit against its peers, print a Markdown table, and keep the figures in benchmarks/results.json."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Mapping

from benchmarks import results
from benchmarks.kinds import Options, Row
from benchmarks.results import COLUMNS, table_head, table_line
from benchmarks.rows import GROUPS

ROWS = {name: row for group in GROUPS.values() for name, row in group.items()}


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
    mode.add_argument("--check", action="store_true", help="make each call once to check its answer, and save nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - ROWS.keys() - GROUPS.keys():
        parser.error(f"no row or group is named {', '.join(sorted(unknown))}. They are:\n{listing}")
    return arguments


def run(rows: Mapping[str, Row], options: Options) -> list[str]:
    """The rows that failed to run, or gave a wrong answer."""
    print("\n".join(results.this_machine()), table_head(["Row", *COLUMNS.values(), "Notes"]), sep="\n\n", flush=True)
    failed = []
    for name, row in rows.items():
        try:
            for result in row(name, options):
                notes = result.notes if result.right else f"WRONG: {result.notes}"
                print(table_line([result.row, *(vars(result)[key] for key in COLUMNS), notes]), flush=True)
                if not result.right:
                    failed.append(result.row)
                if not (options.ours_only or options.check):
                    results.save(result)
        except Exception as error:
            error.add_note(f"The row {name} did not finish.")
            traceback.print_exception(error, limit=0)
            failed.append(name)
    return failed


if __name__ == "__main__":
    arguments = parse()
    chosen = {row: ROWS[row] for name in arguments.names or GROUPS for row in GROUPS.get(name, [name])}
    if failed := run(chosen, Options(arguments.search, arguments.ours_only, arguments.check)):
        sys.exit(f"Wrong or unfinished: {' '.join(failed)}")
