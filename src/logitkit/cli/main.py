"""The group of commands, and how a run ends."""

from __future__ import annotations

import gc
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from logitkit import __version__
from logitkit.cli import console
from logitkit.cli.fit import fit, pool
from logitkit.cli.options import Command, examples
from logitkit.cli.saved_models import evaluate, export, predict
from logitkit.cli.scan import scan
from logitkit.cli.startup import shorten_start
from logitkit.cli.table import table
from logitkit.runtime.errors import InputError

FAILED, BAD_INPUT = 1, 2
INTERRUPTED, PIPE_CLOSED, TERMINATED = 130, 141, 143  # As a shell reports these signals.


class Commands(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of use."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Turn each failure that is no bug of ours into a sentence and an exit status."""
        try:
            with console.plain_warnings():
                return super().invoke(ctx)
        except InputError as error:
            console.fail(str(error), BAD_INPUT)
        except BrokenPipeError:
            # Python flushes once more as it exits, and would complain of the same pipe.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(PIPE_CLOSED)
        except KeyboardInterrupt:
            console.fail("Interrupted.", INTERRUPTED)
        except MemoryError:
            console.fail("Out of memory. To fit a large file in blocks, give --memory-limit.", FAILED)
        except (ModuleNotFoundError, OSError) as error:
            console.fail(str(error), FAILED)


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples(
        'logitkit fit penguins.csv "sex ~ species + body_mass_g" --save model.json',
        "logitkit predict model.json new.csv -o scores.csv",
        "logitkit fit --help",
    ),
)
@click.version_option(__version__, message="logitkit %(version)s")
def commands() -> None:
    """Logistic regression that is exact, fast, and says when a fit cannot be trusted."""


@click.command(cls=Command, epilog=examples("logitkit tour", "logitkit tour pictures"))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="logitkit-tour")
def tour(folder: Path) -> None:
    """Walk through the ideas, with pictures.

    The pictures are written to FOLDER, which is logitkit-tour by default.
    """
    from logitkit.cli.tour import run

    run(folder)


for command in (fit, table, pool, scan, predict, evaluate, export, tour):
    commands.add_command(command)


def main() -> None:
    """The entry point. It sets up the process, which `commands` alone leaves as it is."""
    shorten_start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))  # So that half-written files are removed.
    console.tolerate_narrow_encodings()
    try:
        commands(prog_name="logitkit", windows_expand_args=False)  # Patterns are ours to match, and formulas hold "*".
    finally:
        gc.freeze()  # Or Python would take apart all that Numba has loaded, only to exit.
