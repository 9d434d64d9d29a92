"""Batches of a mixed stream for one rank, with a state that says where it is and what it has trained on."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import msgspec
from torch.utils.data import DataLoader, Dataset

from molecule_assets.core.errors import MoleculeError
from molecule_assets.loaders.ranks import resolve_rank
from molecule_assets.loaders.tensors import Tensors
from molecule_assets.mixing.history import Change, Continuation, History, Pool, Turn, digest_of, releases_needed
from molecule_assets.mixing.stream import Stream, whole_number
from molecule_assets.release.reader import Release
from molecule_assets.store.digests import key_of
from molecule_assets.store.releases import store_holding
from molecule_assets.store.resumable import note_a_saved_state

ENDLESS = 1 << 62
FEW_PHASES = 12  # every subset of this many can be tried in a moment
MakeBatch = Callable[[int, int], Tensors]  # from a first position and a count


class StreamDataset(Dataset[Tensors]):
    """A dataset whose item at each position is decided by a `Stream`. Without `num_samples` it never ends."""

    def __init__(
        self,
        release: Release,
        stream: Stream,
        pools: Sequence[Pool],
        num_samples: int | None,
        settings: dict[str, Any],
        in_the_fingerprint: Sequence[object],
        has_speech: bool = False,
    ) -> None:
        """`pools` are those of the stream's domains, and `settings` whatever else shapes an item."""
        self._release = release
        self._stream = self._plain_stream = stream
        self._limit = ENDLESS if num_samples is None else whole_number("num_samples", num_samples)
        self._digests = {name: pool.digests for name, pool in zip(stream.domains, pools, strict=True)}
        self._in_the_fingerprint = in_the_fingerprint
        speech = release.contents.speech if has_speech else None
        ids = key_of(release.contents.tokenizer.digest, speech and (speech.codec.key, speech.vocabulary))
        changes = {name: Change(digest_of(pool)) for name, pool in zip(stream.domains, pools, strict=True)}
        turn = Turn(0, release.id, stream.blocks, changes)
        self._history = self._plain_history = History(ids, stream.seed, settings, [turn])

    def __len__(self) -> int:
        return self._stream.natural_length if self._limit == ENDLESS else self._limit

    def __iter__(self) -> Iterator[Tensors]:
        return map(self.__getitem__, range(len(self)))

    def domain_of(self, position: int) -> str:
        (domain_number,), _ = self._stream.take(self._checked(position), 1)
        return self._stream.domains[domain_number]

    def _pool_in(self, release: Release, name: str) -> Pool:
        raise NotImplementedError

    def _use(self, stream: Stream) -> None:
        self._stream = stream

    def _resume(self, state: Mapping[str, int | str], position: int, new_data: bool) -> None:
        saved, plain = History.read(state), self._plain_history
        is_the_same = self._continues(state.get("fingerprint"), position)
        if is_the_same and (saved is None or len(saved.turns) == 1):
            self._history = plain
            self._use(self._plain_stream)
            return
        saved = _required_to_go_on(saved, plain, position, is_allowed=is_the_same or new_data)
        continuation = Continuation(self._release, self._pool_in, plain.seed)
        last = saved.turn_at(position)
        if last.release != self._release.id or last.blocks != self._plain_stream.blocks:
            saved = continuation.with_a_turn(saved, position, self._plain_stream)
        self._use(continuation.stream_from(saved, position, self._plain_stream))
        self._history = saved

    def _keep_its_releases(self, position: int) -> None:
        store = store_holding(self._release.path)
        if store is None:
            return
        try:
            for release in releases_needed(self._history, position):
                note_a_saved_state(store, release)
        except OSError as error:
            warnings.warn(
                f"{self._release.path.parents[1]} cannot be written ({error.strerror}), so gc may remove the release "
                f"that this state needs. Run: molecule-assets pin --release {self._release.id}",
                stacklevel=3,
            )

    def _fingerprint(self, without: Sequence[int] = ()) -> str:
        """A digest of what decides the items, leaving out the phases that start at the positions in `without`."""
        blocks = {start: block for start, block in self._stream.blocks.items() if start not in without}
        domains = sorted({domain for block in blocks.values() for domain in block})
        return key_of(
            [self._digests[domain] for domain in domains], blocks, self._stream.seed, *self._in_the_fingerprint
        )

    def _continues(self, fingerprint: object, position: int) -> bool:
        """Whether this is the stream with that fingerprint, apart from phases added at or after `position`."""
        ahead = [start for start in self._stream.blocks if start and start >= position]
        return any(self._fingerprint(without=added) == fingerprint for added in _possibly_added(ahead))

    def _checked(self, position: int) -> int:
        if not -len(self) <= position < self._limit:
            raise IndexError(f"position {position} is outside this dataset of {len(self):,}")
        return int(position) + (len(self) if position < 0 else 0)


class StreamLoader:
    """One rank's batches of a StreamDataset, with a state that can be saved and resumed.

    Each step covers `batch_size * world_size` positions, and the ranks take consecutive slices of them.
    Iterating goes on from where the last iteration stopped. A last step that would be short is left out.
    A `rank` or `world_size` of None is the process group's, as it is when an iteration starts.

    This is no DataLoader, so `accelerator.prepare` returns it as it is, and does not shard it a second time.
    """

    def __init__(
        self,
        dataset: StreamDataset,
        make_batch: MakeBatch,
        batch_size: int,
        rank: int | None,
        world_size: int | None,
        **options: Any,
    ) -> None:
        resolve_rank(rank, world_size)  # so that a wrong one fails here, and not at the first step
        self._rank = rank
        self._world_size = world_size
        self._batch_size = whole_number("batch_size", batch_size)
        self._make_batch = make_batch
        self._dataset = dataset
        self._options = options
        self._position = 0

    def __iter__(self) -> Iterator[Tensors]:
        rank, world_size = resolve_rank(self._rank, self._world_size)
        step = self._batch_size * world_size
        rank_batches = _Batches(self._make_batch, self._batch_size, rank * self._batch_size)
        starts = range(self._position, self._dataset._limit - step + 1, step)
        batches: Any = map(rank_batches.__getitem__, starts)
        if any(self._options.values()):
            batches = DataLoader(rank_batches, batch_size=None, sampler=starts, **self._options)
        for start, batch in zip(starts, batches, strict=False):
            self._position = start + step  # what the trainer has taken, not what workers have prefetched
            yield batch

    def state_dict(self) -> dict[str, int | str]:
        """The position reached, the release, and what the run has trained on. It is the same on every rank.

        It may be loaded with another batch size, world size or number of workers. gc keeps its release for a while.
        """
        dataset = self._dataset
        dataset._keep_its_releases(self._position)
        return {
            "position": self._position,
            "fingerprint": dataset._fingerprint(),
            "release": dataset._release.id,
            "history": msgspec.json.encode(dataset._history).decode(),
        }

    def load_state_dict(self, state: Mapping[str, int | str], new_data: bool = False) -> None:
        """Resume from a saved state. Raises if the data or the settings have changed.

        The stream may have gained phases since, if they start at or after the state's position. With `new_data`, the
        release may be a later one, and what the run has not seen in this epoch comes before what it has.
        """
        position = whole_number("The state's position", state.get("position"), 0)
        self._dataset._resume(state, position, new_data)
        self._position = position


def _required_to_go_on(saved: History | None, ours: History, position: int, *, is_allowed: bool) -> History:
    if saved is None:
        raise MoleculeError(
            "This state was saved with other data, or another length, seed, weights or phases. It is from an earlier "
            "version, so new_data=True cannot take it. Load it with the same settings and the release it was saved "
            f"with, and save it again. A new phase must start at position {position:,} or later."
        )
    release = saved.turns[-1].release
    then, now = ({"seed": history.seed, **history.settings} for history in (saved, ours))
    other = [f"its {name} is {value}" for name, value in then.items() if value != now.get(name, "absent")]
    if other:
        raise MoleculeError(
            f"This state was saved with other data or settings, which new_data=True cannot change: {', '.join(other)}. "
            f"Use the same, with any new phase at position {position:,} or later."
        )
    if saved.ids != ours.ids:
        raise MoleculeError(
            "This state was saved with other data, under another tokenizer or speech codec, so not even new_data=True "
            f'can go on. Use its release: open_release(project, "{release}").'
        )
    if not is_allowed:
        raise MoleculeError(
            "This state was saved with other data, weights or phases. To go on with these, call "
            f'load_state_dict(state, new_data=True). To go on as it was, use open_release(project, "{release}") and '
            f"the same settings. A new phase must start at position {position:,} or later."
        )
    return saved


def _possibly_added(starts: list[int]) -> Iterator[Sequence[int]]:
    """The sets of phases, by their starts, that may have been added since a state was saved.

    A fingerprint does not say which phases it covers, so each subset is tried. Of many, only consecutive ones are.
    """
    yield ()
    for count in range(1, len(starts) + 1):
        if len(starts) <= FEW_PHASES:
            yield from combinations(starts, count)
        else:
            yield from (starts[first : first + count] for first in range(len(starts) - count + 1))


class _Batches(Dataset[Tensors]):
    """One rank's batches, each indexed by the position at which its step starts."""

    def __init__(self, make_batch: MakeBatch, size: int, offset: int) -> None:
        self._make_batch = make_batch
        self._size = size
        self._offset = offset

    def __getitem__(self, step_start: int) -> Tensors:
        return self._make_batch(step_start + self._offset, self._size)
