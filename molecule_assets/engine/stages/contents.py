"""What goes into a release. Each stage adds its files and figures, and the manifest is made from them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from molecule_assets.engine.inputs import StoredFile
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.renaming import RENAMED_FILE, RenameInLines
from molecule_assets.recipe.sections import stated
from molecule_assets.recipe.settings import Recipe
from molecule_assets.release.ledger import DROPPED_IDS_FILE, LEDGER_FILE, UNANSWERED_FILE
from molecule_assets.release.logprobs import LogprobsEntry
from molecule_assets.release.manifest import (
    BIN,
    INPUTS_FILE,
    NEWEST_FORMAT,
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
    TeacherEntry,
    TokenizerEntry,
    TokenizerReport,
    dropped_ids_name,
    ledger_name,
    unanswered_name,
)
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import FileDigest, blocks_of, digest_blocks, digest_bytes, key_of
from molecule_assets.store.public_names import PublicNames, as_published


class Contents:
    """The files and figures of a release that is being put together. Nothing is written until `place`."""

    tokenizer: TokenizerEntry
    sft: SftEntry
    speech: SpeechEntry | None = None
    logprobs: LogprobsEntry | None = None

    def __init__(self, build: Build, recipe: Recipe, formats: dict[str, ShardFormat]) -> None:
        self.names = PublicNames.of(build.project)  # stages give files as the build names them, and `finish` renames
        self.recipe = recipe  # only the settings that shape the release
        self.digests: dict[str, FileDigest] = {}
        self.segments: dict[str, list[SegmentEntry]] = {}
        self.inputs: dict[str, str] = {}
        self.versions: dict[str, str | None] = {}
        self.warnings: list[ReadWarning] = []
        self.speech_seconds: dict[str, float] = {}
        self.rewritten: Counter[str] = Counter()  # these two by domain
        self.rewrites: dict[str, Counter[str]] = defaultdict(Counter)
        self.shared_texts: dict[str, dict[str, int]] = {}
        self.reports: dict[str, TokenizerReport] = {}
        self._of_filtered_rows: set[str] = set()  # these two are names of inputs
        self._of_other_rows: set[str] = set()
        self._build = build
        self._store = build.store
        self._formats = formats
        self.teachers: dict[str, dict[str, TeacherEntry]] = {}
        self._unanswered: dict[str, int] = {}  # these two by domain
        self._unanswered_holders: dict[str, str] = {}
        self._origins: dict[str, Path | bytes | list[Path]] = {}  # linked, written or joined
        # All four are by domain, and by kind of shard or the name of its list of sources.
        self._ledgers: dict[tuple[str, str], ShardEntry] = {}
        self._ledger_holders: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._ids_holders: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._sources: dict[tuple[str, str], list[SourceEntry]] = defaultdict(list)

    def link(self, name: str, key: str, file: str) -> None:
        """Add `file` of the object `key` as `name`, to be hard-linked."""
        self.digests[name] = self._store.files(key)[file]
        self._origins[name] = self._store.path(key) / file

    def write(self, name: str, data: bytes) -> None:
        self.digests[name] = FileDigest(len(data), digest_bytes(data))
        self._origins[name] = data

    def copy_object(self, folder: str, key: str) -> None:
        """Add an object's files under `folder`. They are copied, so that the object can be restored from them."""
        for file in self._store.files(key):
            self.write(f"{folder}/{file}", self._store.read(key, file))

    def add_ledger(self, domain: str, kind: str, entry: ShardEntry, holder: str) -> None:
        """Continue a shard's ledger with one more step's. The object `holder` lists that step's drops."""
        earlier = self._ledgers.get((domain, kind))
        self._ledgers[domain, kind] = earlier.then(entry) if earlier else entry
        if entry.dropped or not earlier:
            self._ledger_holders[domain, kind].append(holder)

    def add_dropped_ids(self, domain: str, kind: str, holder: str) -> None:
        """Continue the ids of a ledger's lines with those that the object `holder` lists."""
        self._ids_holders[domain, kind].append(holder)

    def add_source(self, domain: str, kind: str, source: SourceEntry) -> None:
        self._sources[domain, self._formats[kind].sources].append(source)

    def sources_of(self, domain: str) -> list[SourceEntry]:
        return self._sources[domain, "sources"]

    def add_unanswered(self, domain: str, count: int, holder: str) -> None:
        """Add a domain's unanswered prompts, which the object `holder` lists."""
        self._unanswered[domain] = count
        self._unanswered_holders[domain] = holder

    def note_filtered_inputs(self, inputs: Iterable[str], filtered: Collection[str]) -> None:
        """Note the files that one domain's rows name, and those of them that only its filtered rows do."""
        self._of_filtered_rows.update(filtered)
        self._of_other_rows.update(set(inputs).difference(filtered))

    def withheld_inputs(self) -> dict[str, str]:
        """The inputs that the release does not name, since in every domain only filtered rows do."""
        sources = {source.file for listed in self._sources.values() for source in listed}
        return {name: self.inputs[name] for name in sorted(self._of_filtered_rows - self._of_other_rows - sources)}

    def finish(self, passed_over: Iterable[str]) -> Manifest:
        """Add the ledgers and the list of inputs, and return the manifest.

        `passed_over` are the files that were not read, which a warning may name.
        """
        self.names = PublicNames.of(self._build.project, [*self.inputs, *passed_over])
        for (domain, kind), holders in self._ledger_holders.items():
            self._add_lines(ledger_name(domain, kind), holders, LEDGER_FILE)
        for (domain, kind), holders in self._ids_holders.items():
            self._join(dropped_ids_name(domain, kind), holders, DROPPED_IDS_FILE)
        for domain, holder in self._unanswered_holders.items():
            self._add_lines(unanswered_name(domain), [holder], UNANSWERED_FILE)
        withheld = self.withheld_inputs()
        inputs = {self.names.name(name): digest for name, digest in self.inputs.items() if name not in withheld}
        self.write(INPUTS_FILE, _as_json(inputs))
        versions = {name: version for name, version in self.versions.items() if name not in withheld}
        if versions:
            self.write(VERSIONS_FILE, _as_json(versions))
        domains = {domain: self._domain(domain) for domain in self.recipe.domains}
        return Manifest(
            format_version=NEWEST_FORMAT,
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
            warnings=[self._published(warning) for warning in dict.fromkeys(self.warnings)],
            domains=domains,
            files=dict(sorted(self.digests.items())),
            segments=self.segments or msgspec.UNSET,
            logprobs=self.logprobs or msgspec.UNSET,
        )

    def place(self, draft: Draft, names: list[str]) -> None:
        """Write, join or link these files of the release into `draft`."""
        for name in names:
            origin = self._origins[name]
            if isinstance(origin, bytes):
                draft.write(name, origin)
            elif isinstance(origin, list):
                draft.copy(name, *origin)
            else:
                draft.link(name, origin)

    def _published(self, warning: ReadWarning) -> ReadWarning:
        """The warning as a release has it: without the value that was not read, or any path of its builder's."""
        project = self._build.project
        return replace(
            warning,
            file=self.names.name(as_published(project, warning.file)),
            problem=self.names.in_text(warning.problem),
            advice=as_published(project, warning.advice),
            example=None,
        )

    def _add_lines(self, name: str, holders: list[str], file: str) -> None:
        """Add each holder's `file`, one after another, as `name`. Every line names a source, by its public name."""
        if self.names.folders:
            tasks = [RenameInLines(StoredFile.of(self._store, holder, file), self.names) for holder in holders]
            holders = [result.key for result in self._build.runner.make(tasks)]
            file = RENAMED_FILE
        self._join(name, holders, file)

    def _public_sources(self, domain: str, kind: str) -> list[SourceEntry]:
        sources = self._sources[domain, kind]
        if not self.names.folders:
            return sources
        return [replace(source, file=self.names.name(source.file)) for source in sources]

    def _join(self, name: str, keys: list[str], file: str) -> None:
        """Add the concatenation of each object's `file`. It is streamed, since a ledger may list most of a domain."""
        if len(keys) == 1:
            self.link(name, keys[0], file)
            return
        paths = [self._store.checked_path(key, file) for key in keys]
        self.digests[name] = digest_blocks(blocks_of(*paths))
        self._origins[name] = paths

    def _domain(self, domain: str) -> DomainEntry:
        teachers = {
            self.names.name(name) if name in self.inputs else name: entry
            for name, entry in self.teachers[domain].items()
        }
        select = self._build.recipe.select_of(domain)
        return DomainEntry(
            **asdict(self._ledgers[domain, BIN]),
            weight=self.recipe.domains[domain].weight,
            sources=self._public_sources(domain, "sources"),
            tokenizer_report=self.reports[domain],
            speech_sources=self._public_sources(domain, "speech_sources"),
            preference_sources=self._public_sources(domain, "preference_sources"),
            speech_seconds=self.speech_seconds.get(domain, 0.0),
            teachers=teachers,
            verify=select.verify if select else None,
            shared_texts=self.shared_texts.get(domain, {}),
            rewritten=self.rewritten[domain],
            rewrites=dict(sorted(self.rewrites[domain].items())),
            unanswered=self._unanswered.get(domain),
            examples={kind: self._ledgers.get((domain, kind), ShardEntry()) for kind in self._formats if kind != BIN},
        )


def _as_json(by_name: Mapping[str, str | None]) -> bytes:
    """Indented JSON, in the order of the names. msgspec's own sort is quadratic on names that are in order already."""
    return msgspec.json.format(msgspec.json.encode(dict(sorted(by_name.items()))))
