"""From a step of a MixedTokenDataset's loader to the records in its windows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from molecule_assets.core.errors import MoleculeError
from molecule_assets.inspection.trace import Origin, trace_offset
from molecule_assets.mixing.history import Continuation, History, release_beside
from molecule_assets.mixing.stream import Stream
from molecule_assets.mixing.windows import WindowPool, pieces_of
from molecule_assets.release.manifest import Split
from molecule_assets.release.reader import Release
from molecule_assets.tokenizing.encoder import load_encoder


def trace_windows(
    release: Release, stream: Stream, positions: range, seq_len: int, split: Split, shift_labels: bool
) -> Iterator[Origin]:
    """The records in each of these windows, and their tokens in it."""
    encoder = load_encoder(release.tokenizer_path, fast=False)
    for position, number, item in zip(positions, *stream.take(positions.start, len(positions)), strict=True):
        for offset, end in pieces_of(stream, number, item, seq_len, shift_labels):
            while offset < end:
                origin = trace_offset(release, stream.domains[number], split, offset)
                ids = release.tokens(origin.domain, split)[offset : min(end, origin.end)]
                part = replace(origin, start=offset, end=offset + len(ids), position=position)
                yield replace(part, window_ids=ids.tolist(), window_text=encoder.decode(ids))
                offset = origin.end


def trace_run(
    release: Release, positions: range, state_file: Path, *, by_step: bool
) -> tuple[Release, Iterator[Origin]]:
    """The same for a run that saved this state, and the release that it had then, which lies beside `release`."""
    history = _history_in(state_file)
    turn = history.turn_at(positions.start)
    turns = [earlier.position for earlier in history.turns if earlier.position <= positions[-1]]
    if turns[-1] != turn.position or (by_step and any(position % len(positions) for position in turns)):
        raise MoleculeError(
            f"The run resumed at position {turns[-1]:,}, and not all its steps so far had {len(positions):,} windows. "
            "Give the step's first window as --position, with the --batch-size and --world-size that it had."
        )
    assert turn.blocks
    then = release_beside(release, turn.release)

    def pool_in(its_release: Release, domain: str) -> WindowPool:
        return WindowPool(its_release, domain, **history.settings)

    plain = Stream.of_blocks(turn.blocks, history.seed, {domain: pool_in(then, domain).size for domain in then.domains})
    stream = Continuation(then, pool_in, history.seed).stream_from(history, positions.start, plain)
    return then, trace_windows(then, stream, positions, **history.settings)


def _history_in(path: Path) -> History:
    try:
        history = History.read(msgspec.json.decode(path.read_bytes(), type=dict[str, object]))
    except msgspec.DecodeError:
        history = None
    if history is None or "seq_len" not in history.settings:
        raise MoleculeError(
            f"{path}: is not a state of a MixedTokenDataset's loader, as JSON. "
            "Write it with json.dump(loader.state_dict(), file)."
        )
    return history
