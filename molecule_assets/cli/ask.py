"""`ask`: send what the journal lacks, and then build."""

import sys
from argparse import Namespace
from functools import partial

from molecule_assets import api
from molecule_assets.cli.build import showing_the_release
from molecule_assets.core.errors import MoleculeError, counted
from molecule_assets.core.terminal import say
from molecule_assets.reading.discovery.answers import ANSWERS_FOLDER


def ask(arguments: Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("max_cost", "max_requests", "workers")}
    run = partial(api.ask, arguments.project, **options)
    if arguments.dry_run:
        result = run(dry_run=True)
        say("\n".join([*result.standing(), result.plan]))
        if result.most_requests and (arguments.max_cost is not None or arguments.max_requests is not None):
            say("That is all that is wanted. A run with your cap stops at the cap, and a later run goes on.")
    elif arguments.write_batch:
        result = run(write_batch=arguments.write_batch)
        say("\n".join([*result.standing(), result.plan]))
        for path, count in result.batches.items():
            say(f"Wrote {counted(count, 'request')} to {path}")
        if result.batches:
            say(f"Put each file's results under {ANSWERS_FOLDER}/<domain>/. Until then, they count as not asked.")
    else:
        if sys.stdin.isatty() and arguments.max_cost is None and arguments.max_requests is None:
            _confirm_paying_again(arguments)
        with showing_the_release(arguments.project):
            result = run()
        if result.tallies or result.requests:
            say(f"\n{result.in_words()}")


def _confirm_paying_again(arguments: Namespace) -> None:
    result = api.ask(arguments.project, dry_run=True, workers=arguments.workers)
    may_be_paid_for = result.windows_to_score or any(tally.asked_before for tally in result.tallies)
    if may_be_paid_for and result.most_cost != 0:
        say(f"{result.plan}\nGo on? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise MoleculeError("Nothing was sent.")
