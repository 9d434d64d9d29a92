"""`molecule-assets COMMAND [PROJECT]`. Each command's module is imported only when it runs."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from molecule_assets.cli.arguments import parser
from molecule_assets.core.errors import MoleculeError, describe_os_error
from molecule_assets.core.terminal import say


def run() -> None:
    """The process's entry point. It collects cycles seldom, since that takes a fifth of Dagster's start-up."""
    gc.set_threshold(1_000_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or importing numpy sets a thread spinning on each core
    status = main()
    gc.freeze()  # spares the last collection too
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. An error that the user can fix is printed, with no traceback."""
    arguments = parser().parse_args(argv)
    module, function = arguments.handler.split(":")
    try:
        getattr(import_module(f"molecule_assets.cli.{module}"), function)(arguments)
    except MoleculeError as error:
        say(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        say(f"error: {describe_os_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        say("Interrupted. The current release is whole, and finished work is kept.", file=sys.stderr)
        return 130
    return 0
