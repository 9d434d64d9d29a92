"""`plan` and `export`."""

import sys
from argparse import Namespace
from pathlib import Path

from molecule_assets.core.terminal import Progress, say, say_json, table
from molecule_assets.exports import export as write_export
from molecule_assets.mixing.windows import plan_budget, repetition_warnings
from molecule_assets.release.reader import open_release


def plan(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release:
        plans = plan_budget(release, arguments.tokens, arguments.seq_len, arguments.weights)
    warnings = repetition_warnings({plan.domain: plan.epochs for plan in plans})
    if arguments.json:
        say_json({"release": release.id, "domains": plans, "warnings": warnings})
        return
    rows = [[plan.domain, plan.available, plan.tokens, f"{plan.share:.1%}", f"{plan.epochs:,.2f}"] for plan in plans]
    say(table(["domain", "available", "tokens", "share", "epochs"], rows))
    for warning in warnings:
        say(f"warning: {warning}")


def export(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release, Progress() as progress:
        progress.progress("Exporting", 0, 1)
        options = {"overwrite": arguments.overwrite, "weights": arguments.weights, "tokens": arguments.tokens}
        notes = write_export(release, arguments.format, Path(arguments.out), **options)
    for note in notes:
        say(f"note: {note}", file=sys.stderr)
    say(f"Exported release {release.id} as {arguments.format} to {arguments.out}")
