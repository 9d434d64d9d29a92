"""`plan` and `export`."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.terminal import Progress, say, say_json, table
from molecule_assets.exports import export as write_export
from molecule_assets.mixing.planning import TokenBudget, repetition_warnings
from molecule_assets.mixing.windows import weights_of_text
from molecule_assets.release.reader import open_release


def plan(arguments: Namespace) -> None:
    max_epochs = arguments.max_epochs
    if max_epochs is not None and not 0 < max_epochs < 1e9:
        raise MoleculeError("--max-epochs must be a number above 0.")
    with open_release(arguments.project, arguments.release) as release:
        budget = TokenBudget(release, arguments.tokens, arguments.seq_len, dict(arguments.phase))
        weights, left_out = (arguments.weights, None) if arguments.weights else weights_of_text(release)
        if max_epochs:
            weights = budget.weights_within(weights, max_epochs)
        plans = budget.plans(weights)
    warnings = [] if max_epochs else repetition_warnings({plan.domain: plan.epochs for plan in plans})
    warnings += filter(None, [left_out])
    warnings += [
        f"The phase at {start:,} is never reached: positions count windows, and this run has {budget.positions:,}."
        for start in budget.phases
        if start >= budget.positions
    ]
    if arguments.json:
        say_json({"release": release.id, "domains": plans, "weights": weights, "warnings": warnings})
        return
    rows = [[plan.domain, plan.available, plan.tokens, f"{plan.share:.1%}", f"{plan.epochs:,.2f}"] for plan in plans]
    say(table(["domain", "available", "tokens", "share", "epochs"], rows))
    for warning in warnings:
        say(f"warning: {warning}")
    if max_epochs:
        say(f"\nweights={json.dumps(weights, ensure_ascii=False)}")


def export(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release, Progress() as progress:
        progress.progress("Exporting", 0, 1)
        options = {"overwrite": arguments.overwrite, "weights": arguments.weights, "tokens": arguments.tokens}
        notes = write_export(release, arguments.format, Path(arguments.out), **options)
    for note in notes:
        say(f"note: {note}", file=sys.stderr)
    say(f"Exported release {release.id} as {arguments.format} to {arguments.out}")
