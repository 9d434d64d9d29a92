"""`manifest.json`, and the names of the files beside it. Fields may be added, with defaults; none may change."""

from collections import Counter
from typing import Any, Literal

import msgspec
from msgspec.structs import astuple, replace

from molecule_assets.release.logprobs import LogprobsEntry
from molecule_assets.store.digests import FileDigest, digest_bytes
from molecule_assets.store.releases import INPUTS_FILE as INPUTS_FILE

Split = Literal["train", "val"]
SPLITS: tuple[Split, ...] = ("train", "val")
BIN = "bin"  # the kind of shard that holds every kept record's text; the others hold examples
MASK = "mask"  # the column that says which tokens carry labels
PREFERENCE = "preference"  # the kind of shard that holds pairs
PART = "part"  # its column that says which part of a pair a token is in: PROMPT, CHOSEN or REJECTED
PAIR_PARTS = ("prompt_ids", "chosen_ids", "rejected_ids")
PROMPT, CHOSEN, REJECTED = range(3)
TRUNCATED = "truncated"  # among a ledger's `changes`: cut to sft.max_length
TOKENIZER_FOLDER = "tokenizer"
CODEC_FOLDER = "speech_codec"
CARD_FILE = "README.md"
VERSIONS_FILE = "versions.json"
RECORDS_FOLDER = "records"
SEGMENTS_FOLDER = "segments"
MOST_INDENTED_BYTES = 1 << 20  # nobody reads a larger manifest by eye, and indenting would double it
NO_RECORDS_FILE = "NO_RECORDS"  # in a copy that was pulled without them
NEWEST_FORMAT = 2  # which compresses records, and may have segments or several examples for one record
BLANK_CHECKSUM = "0" * 32


class ShardFormat(msgspec.Struct, frozen=True, kw_only=True):
    """How one kind of shard is stored. The manifest lists these, so a reader needs no code for a new kind."""

    # Which of the domain's lists of sources the `chunk` of its index counts through.
    sources: Literal["sources", "speech_sources", "preference_sources"] = "sources"
    dtype: str | None = None  # where it is not the release's
    # For each file beside the bin with values for every token: its ending, and their dtype as numpy writes it. That is
    # "uint8" for one value a token, or "(32,)float16" for an array of `[tokens, 32]`.
    columns: dict[str, str] = {}


VERSION_1_SHARDS = {
    BIN: ShardFormat(),
    "sft": ShardFormat(columns={MASK: "uint8"}),
    "speech": ShardFormat(sources="speech_sources", dtype="int32", columns={MASK: "uint8"}),
}


class ReadingEntry(msgspec.Struct, frozen=True):
    """How some of a file's rows were read."""

    shape: str
    keys: dict[str, str]  # the part of a record that each key gave


class SourceEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One file that a domain read, and how it was read."""

    file: str
    kind: str
    format: str
    compression: str | None
    encoding: str | None
    shapes: dict[str, int]
    read: int
    chunks: list[str]  # digests, which name the files under records/
    columns: list[str | None] = []  # for each chunk, the digest of its columns, if any chunk has some
    readings: list[ReadingEntry] = []


class SegmentEntry(msgspec.Struct, frozen=True, gc=False):
    """One segment of a shard whose layout is not flat."""

    digest: str  # which names its file
    tokens: int
    documents: int
    chunk: int  # these two are added to the `chunk` and the `line` of its index's rows
    first_line: int


class ReadWarning(msgspec.Struct, frozen=True):
    """Something that a file holds and that was not read."""

    file: str
    cause: str  # text, verdict, scores or spans, for an unread key; else end_token, column, length or passed_over
    key: str
    problem: str
    advice: str
    line: int | None = None
    example: str | None = None  # only as it is printed: a release quotes nothing that was not read
    share: float = 0.0
    more_files: int = 0  # how many others of the same folder or glob have it too

    def in_words(self) -> str:
        others = f" and {self.more_files:,} more files" if self.more_files else ""
        if self.example:
            where = f' (line {self.line}: "{self.example}")'
        elif self.line:
            where = f" (line {self.line})"
        else:
            where = ""
        return f"{self.file}{others}: {self.problem}{where}. {self.advice}".replace("\n", "\\n")


class ShardEntry(msgspec.Struct, frozen=True, kw_only=True):
    """The ledger and the size of one domain's tokens."""

    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}
    documents: int = 0
    val_documents: int = 0
    tokens: int = 0
    val_tokens: int = 0
    extra_examples: int = 0  # how many more examples there are than kept records, since one may give several
    changes: dict[str, int] = {}  # how many kept records had each change made to fit this kind of shard
    cut_from: dict[str, int] = {}  # how many of those that were truncated had up to each number of tokens

    @property
    def truncated(self) -> int:
        return self.changes.get(TRUNCATED, 0)

    def counts(self, split: Split) -> tuple[int, int]:
        """The tokens and the documents in a split."""
        return (self.tokens, self.documents) if split == "train" else (self.val_tokens, self.val_documents)

    def __add__(self, other: "ShardEntry") -> "ShardEntry":
        """The ledger of two runs of records together."""
        sums = {}
        for name, left, right in zip(self.__struct_fields__, astuple(self), astuple(other), strict=True):
            sums[name] = _added(left, right) if isinstance(left, dict) else left + right
        return replace(self, **sums)

    def with_drops(self, dropped: Counter[str]) -> "ShardEntry":
        """This ledger, with more records that were read and dropped, counted by reason."""
        return self + ShardEntry(read=dropped.total(), dropped=dropped)

    def then(self, later: "ShardEntry") -> "ShardEntry":
        """One ledger for this step and the `later` one that read what this kept and wrote the tokens.

        What was kept and what was written stay counted apart, so that a check can compare them.
        """
        dropped = _added(self.dropped, later.dropped)
        return replace(later, read=self.read, kept=self.kept - sum(later.dropped.values()), dropped=dropped)


def _added(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
    return dict(sorted((Counter(left) + Counter(right)).items())) if left or right else {}


class TokenizerReport(msgspec.Struct, frozen=True):
    """How well the tokenizer does on one domain's text."""

    documents: int = 0
    held_out: bool = False  # false where the domain has no validation split, and training text was measured
    bytes_per_token: float = 0.0
    unknown_rate: float = 0.0
    round_trip: float = 1.0
    example: tuple[str, str] | None = None  # a text, and what it came back as


class TeacherEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """How one teacher's answers fared in a domain."""

    answers: int  # with its failures
    failures: int  # unfinished, unreadable, marked bad, or with no result
    correct: int
    wrong: int
    unchecked: int
    kept: int
    mean_chars: int  # of an answer with its reasoning
    input_tokens: int = 0  # these three of what `ask` sent it, as a judge too
    output_tokens: int = 0
    cost: float = 0.0


class DomainEntry(ShardEntry, frozen=True, kw_only=True):
    """The ledger of the domain's bin, and all else about the domain."""

    weight: float
    sources: list[SourceEntry]
    tokenizer_report: TokenizerReport
    speech_sources: list[SourceEntry]
    preference_sources: list[SourceEntry] = []  # the files of the chosen answers, with the pairs as their chunks
    teachers: dict[str, TeacherEntry] = {}
    verify: str | None = None  # how its answers were checked
    unanswered: int | None = None  # prompts with no good answer, counted where answers are selected
    speech_seconds: float = 0.0  # of the distinct clips in its kept speech rows
    rewritten: int = 0  # how many of the records that were read
    rewrites: dict[str, int] = {}  # how many things were replaced or removed in those, by kind
    shared_texts: dict[str, int] = {}  # how many of its texts each other domain keeps too
    examples: dict[str, ShardEntry] = {}  # by kind. In the file each is a key of the domain itself, such as "sft"

    def ledger(self, kind: str) -> ShardEntry:
        return self if kind == BIN else self.examples.get(kind, ShardEntry())

    def as_written(self) -> dict[str, Any]:
        """This entry as the file has it, with each kind of example as a key of its own."""
        fields = msgspec.to_builtins(self)
        examples = fields.pop("examples")
        return fields | examples


class TokenizerEntry(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    settings: str  # a digest of the recipe's [tokenizer]
    digest: str  # of tokenizer.json
    origin: str
    revision: str | None = None  # the hub's commit, for one that was downloaded
    vocab_size: int
    eos_id: int
    pad_id: int | None
    unk_id: int | None
    has_chatml: bool
    sample_bytes: int = 0
    budget_bytes: int = 0
    corpus_bytes: int = 0
    has_transcripts: bool = False  # whether those bytes include the speech rows'
    inputs: dict[str, str] = {}
    warnings: list[str] = []
    pii: dict[str, list[str]] | None = None  # the kinds removed from each domain that it was trained on, if any were


class SftEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    template: str
    max_length: int
    reasoning: str = "keep"


class CodecEntry(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    settings: str  # a digest of the recipe's keys that choose the codec
    name: str
    locations: dict[str, str]  # of its checkpoints, as the recipe gives them
    digests: dict[str, str]  # of their files
    resampler: str
    inputs: dict[str, str]
    sizes: dict[str, int] = {}  # this and the next three are what the codec declares
    sample_rate: int = 16_000
    frame_rate: float | None = None
    decodes: bool = False
    budget_seconds: float = 0.0
    corpus_seconds: float = 0.0


class SpeechVocabulary(msgspec.Struct, frozen=True):
    markers: dict[str, int]
    ranges: dict[str, tuple[int, int]]  # each stream's or codebook's first id, and the one after its last
    embedding_size: int
    voice_frames: int | None = None  # with codebooks, how many frames of a reference a prompt has at most


class SpeechEntry(msgspec.Struct, frozen=True):
    codec: CodecEntry
    vocabulary: SpeechVocabulary
    max_seconds: float
    max_length: int


class Credit(msgspec.Struct, frozen=True, kw_only=True):
    """Where the files of one entry of the recipe are from."""

    domain: str | None  # None for a benchmark
    kind: str
    path: str
    files: int
    records: int  # that were read into the domain
    licenses: list[str]
    origin: str | None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int
    checksum: str | None = None  # the digest of this file with zeros here, by which a copy of any name shows damage
    dtype: Literal["int32", "uint16"]
    eos_id: int
    pad_id: int | None
    vocab_size: int
    val_fraction: float
    recipe: str  # a digest
    tokenizer: TokenizerEntry
    sft: SftEntry
    speech: SpeechEntry | None
    shards: dict[str, ShardFormat] = msgspec.field(default_factory=VERSION_1_SHARDS.copy)
    warnings: list[ReadWarning] = []
    credits: list[Credit] = []
    domains: dict[str, DomainEntry]
    files: dict[str, FileDigest]
    segments: dict[str, list[SegmentEntry]] | msgspec.UnsetType = msgspec.UNSET  # by stem, unless the layout is flat
    logprobs: LogprobsEntry | msgspec.UnsetType = msgspec.UNSET

    @property
    def example_kinds(self) -> list[str]:
        return [kind for kind in self.shards if kind != BIN]


class _RawDomains(msgspec.Struct):
    domains: dict[str, dict[str, msgspec.Raw]]


def encode_manifest(manifest: Manifest) -> bytes:
    """The bytes of `manifest.json`, with its checksum filled in."""
    domains = {name: domain.as_written() for name, domain in manifest.domains.items()}
    data = msgspec.json.encode(replace(manifest, checksum=BLANK_CHECKSUM, domains=domains))
    if len(data) <= MOST_INDENTED_BYTES:
        data = msgspec.json.format(data)
    data += b"\n"
    return data.replace(BLANK_CHECKSUM.encode(), digest_bytes(data).encode(), 1)


def has_its_checksum(data: bytes, checksum: str) -> bool:
    return digest_bytes(data.replace(checksum.encode(), BLANK_CHECKSUM.encode(), 1)) == checksum


def decode_manifest(data: bytes) -> Manifest:
    """Parse `manifest.json`, checking only its types. `validation.read_manifest` checks the rest."""
    manifest = msgspec.json.decode(data, type=Manifest)
    for name, fields in msgspec.json.decode(data, type=_RawDomains).domains.items():
        for kind in manifest.example_kinds:
            manifest.domains[name].examples[kind] = msgspec.json.decode(fields.get(kind, b"{}"), type=ShardEntry)
    return manifest


def shard_stem(domain: str, split: Split = "train", kind: str = BIN) -> str:
    """The start of the names of a shard's files, such as `math` or `sft/math.val`."""
    stem = domain if split == "train" else f"{domain}.val"
    return stem if kind == BIN else f"{kind}/{stem}"


def ledger_name(domain: str, kind: str) -> str:
    return f"{shard_stem(domain, kind=kind)}.dropped.jsonl"


def dropped_ids_name(domain: str, kind: str) -> str:
    return f"{shard_stem(domain, kind=kind)}.dropped.ids"


def unanswered_name(domain: str) -> str:
    return f"{domain}.unanswered.jsonl"


def unanswered_index_name(domain: str) -> str:
    return f"{domain}.unanswered.index"


def records_name(digest: str) -> str:
    return f"{RECORDS_FOLDER}/{digest}.msgpack"


def segment_name(digest: str) -> str:
    return f"{SEGMENTS_FOLDER}/{digest}"


def columns_name(digest: str) -> str:
    return f"{RECORDS_FOLDER}/{digest}.columns"
