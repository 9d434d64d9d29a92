"""What goes into a release. Each stage adds its files and figures, and the manifest is made from them."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from molecule_assets.engine.tasks import Result
from molecule_assets.release.manifest import (
    BIN,
    INPUTS_FILE,
    VERSIONS_FILE,
    DomainEntry,
    Manifest,
    ReadWarning,
    SegmentEntry,
    SftEntry,
    ShardEntry,
    ShardFormat,
    SourceEntry,
    SpeechEntry,
    TokenizerEntry,
    TokenizerReport,
    format_version_of,
    ledger_name,
)
from molecule_assets.settings import Recipe
from molecule_assets.settings.sections import stated
from molecule_assets.stages.verdicts import LEDGER_FILE, UNANSWERED_FILE, Merge
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import FileDigest, blocks_of, digest_blocks, digest_bytes, digest_file, key_of
from molecule_assets.store.objects import DamagedObject, Store


class Contents:
    tokenizer: TokenizerEntry
    sft: SftEntry
    speech: SpeechEntry | None = None

    def __init__(self, store: Store, recipe: Recipe, formats: dict[str, ShardFormat]) -> None:
        self.recipe = recipe  # only the settings that shape the release
        self.digests: dict[str, FileDigest] = {}
        self.segments: dict[str, list[SegmentEntry]] = {}
        self.inputs: dict[str, str] = {}
        self.versions: dict[str, str | None] = {}
        self.warnings: list[ReadWarning] = []
        self.speech_seconds: dict[str, float] = {}
        self.rewritten: Counter[str] = Counter()  # these two by domain
        self.rewrites: dict[str, Counter[str]] = defaultdict(Counter)
        self.reports: dict[str, TokenizerReport] = {}
        self._store, self._formats = store, formats
        self._merges: dict[str, Merge] = {}
        self._origins: dict[str, Path | bytes | list[Path]] = {}  # linked, written or joined
        # All three are by domain, and by kind of shard or the name of its list of sources.
        self._ledgers: dict[tuple[str, str], ShardEntry] = {}
        self._ledger_holders: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._sources: dict[tuple[str, str], list[SourceEntry]] = defaultdict(list)

    def link(self, name: str, key: str, file: str) -> None:
        self.digests[name], self._origins[name] = self._store.files(key)[file], self._store.path(key) / file

    def write(self, name: str, data: bytes) -> None:
        self.digests[name], self._origins[name] = FileDigest(len(data), digest_bytes(data)), data

    def copy_object(self, folder: str, key: str) -> None:
        """A copy and not a link, so that the object can be restored from it."""
        for file in self._store.files(key):
            self.write(f"{folder}/{file}", self._store.read(key, file))

    def add_ledger(self, domain: str, kind: str, entry: ShardEntry, holder: str) -> None:
        """Continue a shard's ledger with one more step's. The object `holder` lists that step's drops."""
        earlier = self._ledgers.get((domain, kind))
        self._ledgers[domain, kind] = earlier.then(entry) if earlier else entry
        if entry.dropped or not earlier:
            self._ledger_holders[domain, kind].append(holder)

    def add_source(self, domain: str, kind: str, source: SourceEntry) -> None:
        self._sources[domain, self._formats[kind].sources].append(source)

    def sources_of(self, domain: str) -> list[SourceEntry]:
        return self._sources[domain, "sources"]

    def add_teachers(self, domain: str, merge: Result[Merge]) -> None:
        self._merges[domain] = merge.summary
        if merge.summary.unanswered is not None:
            self.link(f"{domain}.unanswered.jsonl", merge.key, UNANSWERED_FILE)

    def finish(self) -> Manifest:
        for (domain, kind), holders in self._ledger_holders.items():
            if len(holders) == 1:
                self.link(ledger_name(domain, kind), holders[0], LEDGER_FILE)
            else:
                self._join(ledger_name(domain, kind), holders, LEDGER_FILE)
        self.write(INPUTS_FILE, _as_json(self.inputs))
        if self.versions:
            self.write(VERSIONS_FILE, _as_json(self.versions))
        domains = {domain: self._domain(domain) for domain in self.recipe.domains}
        return Manifest(
            format_version=format_version_of(domains.values(), has_segments=bool(self.segments)),
            dtype=self.recipe.dtype,
            eos_id=self.tokenizer.eos_id,
            pad_id=self.tokenizer.pad_id,
            vocab_size=self.tokenizer.vocab_size,
            val_fraction=self.recipe.val_fraction,
            recipe=key_of(stated(self.recipe)),
            tokenizer=self.tokenizer,
            sft=self.sft,
            speech=self.speech,
            shards=self._formats,
            warnings=[replace(warning, example=None) for warning in dict.fromkeys(self.warnings)],
            domains=domains,
            files=dict(sorted(self.digests.items())),
            segments=self.segments or msgspec.UNSET,
        )

    def place(self, draft: Draft, names: list[str]) -> None:
        for name in names:
            if isinstance(origin := self._origins[name], bytes):
                draft.write(name, origin)
            elif isinstance(origin, list):
                draft.copy(name, *origin)
            else:
                draft.link(name, origin)

    def _join(self, name: str, keys: list[str], file: str) -> None:
        """Never in memory, since a ledger may list most of a domain."""
        paths = [self._store.path(key) / file for key in keys]
        for key, path in zip(keys, paths, strict=True):
            if digest_file(path) != self._store.files(key)[file]:
                raise DamagedObject(path.parent)
        self.digests[name], self._origins[name] = digest_blocks(blocks_of(*paths)), paths

    def _domain(self, domain: str) -> DomainEntry:
        return DomainEntry(
            **asdict(self._ledgers[domain, BIN]),
            weight=self.recipe.domains[domain].weight,
            sources=self._sources[domain, "sources"],
            tokenizer_report=self.reports[domain],
            speech_sources=self._sources[domain, "speech_sources"],
            preference_sources=self._sources[domain, "preference_sources"],
            speech_seconds=self.speech_seconds.get(domain, 0.0),
            teachers=self._merges[domain].teachers,
            rewritten=self.rewritten[domain],
            rewrites=dict(sorted(self.rewrites[domain].items())),
            unanswered=self._merges[domain].unanswered,
            examples={kind: self._ledgers.get((domain, kind), ShardEntry()) for kind in self._formats if kind != BIN},
        )


def _as_json(by_name: Mapping[str, str | None]) -> bytes:
    """msgspec's own sort is quadratic on names that are in order already."""
    return msgspec.json.format(msgspec.json.encode(dict(sorted(by_name.items()))))
