"""`trace`: from a token, row or step to its source line, or back."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from molecule_assets.cli.columns import say_columns
from molecule_assets.core.columns import Value
from molecule_assets.core.errors import MoleculeError, place_in_words, printable_name
from molecule_assets.core.terminal import one_line, say, say_json
from molecule_assets.inspection.steps import trace_run, trace_windows
from molecule_assets.inspection.trace import (
    Omission,
    Origin,
    document_behind,
    trace_line,
    trace_offset,
    trace_row,
)
from molecule_assets.mixing.windows import weights_of_text, window_stream
from molecule_assets.recipe.cleaning import QUALITY_THRESHOLDS
from molecule_assets.release.reader import Release, open_release


def trace(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release:
        traced, found = _trace_with_its_release(release, arguments)
        records = [
            replace(record, made_from=document_behind(traced, record)) if isinstance(record, Origin) else record
            for record in found
        ]
    if arguments.json:
        say_json({"release": traced.id, "records": records})
        return
    if traced is not release:
        say(f"That step trained on release {traced.id}.")
    for record in records:
        place = place_in_words(record.file, record.line, record.sample) + ("," if record.sample else "")
        if isinstance(record, Omission):
            say(f"{place} was dropped from {record.domain}'s {record.shard} as {record.reason}: {record.detail}")
            if record.id:
                say(f"  id {record.id}")
        else:
            window = "" if record.position is None else f"window {record.position:,}: "
            say(
                f"{window}{place} is row {record.row:,} of {record.domain}'s {record.split} {record.shard}, "
                f"tokens {record.start:,} to {record.end - 1:,}, id {record.id}"
            )
            if record.window_text is None:
                say(f"  {one_line(record.text, 160 if len(records) > 2 else 2000)}")
            else:  # uncut, since what made the loss spike may be anywhere in the window
                say(f"  {one_line(record.window_text, len(record.window_text))}")
            _say_columns_and_signals(record.columns)
            if record.made_from:
                document = record.made_from
                url = f" ({one_line(str(document.columns['url']))})" if "url" in document.columns else ""
                say(f"  made from {printable_name(document.file)}:{document.line}{url}: {one_line(document.text)}")


def _say_columns_and_signals(columns: dict[str, Value]) -> None:
    """Print each column on a line, and all the quality signals on one."""
    signals = (
        {name: columns[name] for name in QUALITY_THRESHOLDS} if columns.keys() >= QUALITY_THRESHOLDS.keys() else {}
    )
    say_columns({name: value for name, value in columns.items() if name not in signals})
    if signals:
        say(f"  quality: {', '.join(f'{name} {value}' for name, value in signals.items())}")


def _trace_with_its_release(release: Release, arguments: Namespace) -> tuple[Release, list[Origin | Omission]]:
    if not arguments.state:
        return release, _trace(release, arguments)
    if (arguments.step is None and arguments.position is None) or arguments.batch_size is None:
        raise MoleculeError("--state needs --batch-size, and --step or --position.")
    if arguments.weights or arguments.phase or arguments.seq_len:
        raise MoleculeError("--state has the run's weights, phases and length. Leave those options out.")
    traced, origins = trace_run(
        release, _positions(arguments), Path(arguments.state).expanduser(), by_step=arguments.position is None
    )
    return traced, list(origins)


def _positions(arguments: Namespace) -> range:
    global_batch_size = arguments.batch_size * arguments.world_size
    start = arguments.step * global_batch_size if arguments.position is None else arguments.position
    return range(start, start + global_batch_size)


def _trace(release: Release, arguments: Namespace) -> list[Origin | Omission]:
    def require(flag: str, companion: str) -> None:
        if getattr(arguments, companion) is None:
            raise MoleculeError(f"--{flag} needs --{companion.replace('_', '-')} too.")

    if arguments.file:
        require("file", "line")
        return trace_line(release, arguments.file.removeprefix("./"), arguments.line)
    if arguments.offset is not None:
        require("offset", "domain")
        return [trace_offset(release, arguments.domain, arguments.split, arguments.offset)]
    for kind in ("sft", "speech", "preference"):
        row = getattr(arguments, kind)
        if row is not None:
            return [trace_row(release, kind, arguments.domain, arguments.split, row)]
    require("step", "batch_size")
    require("step", "seq_len")
    seq_len, split, shift_labels = arguments.seq_len, arguments.split, arguments.shift_labels
    weights = arguments.weights or weights_of_text(release, split)[0]
    stream = window_stream(release, seq_len, weights, arguments.seed, dict(arguments.phase), split, shift_labels)
    return list(trace_windows(release, stream, _positions(arguments), seq_len, split, shift_labels))
