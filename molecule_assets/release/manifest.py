"""`manifest.json`, and the names of the files beside it. Fields may be added, with defaults; none may change."""

from typing import Literal

import msgspec

from molecule_assets.store.digests import FileDigest

Split = Literal["train", "val"]
SPLITS: tuple[Split, ...] = ("train", "val")
ExampleKind = Literal["sft", "speech"]
EXAMPLE_KINDS: tuple[ExampleKind, ...] = ("sft", "speech")
TOKENIZER_FOLDER = "tokenizer"
CODEC_FOLDER = "speech_codec"
INPUTS_FILE = "inputs.json"


class SourceEntry(msgspec.Struct, frozen=True):
    file: str
    kind: str
    format: str
    compression: str | None
    encoding: str | None
    shapes: dict[str, int]
    read: int
    chunks: list[str]  # digests, which name the files under records/


class ShardEntry(msgspec.Struct, frozen=True, kw_only=True):
    """The ledger and the size of one domain's tokens."""

    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}
    documents: int = 0
    val_documents: int = 0
    tokens: int = 0
    val_tokens: int = 0

    def counts(self, split: Split) -> tuple[int, int]:
        """The tokens and the documents in a split."""
        return (self.tokens, self.documents) if split == "train" else (self.val_tokens, self.val_documents)


class TokenizerReport(msgspec.Struct, frozen=True):
    documents: int = 0
    held_out: bool = False  # false where the domain has no validation split, and training text was measured
    bytes_per_token: float = 0.0
    unknown_rate: float = 0.0
    round_trip: float = 1.0
    example: tuple[str, str] | None = None  # a text, and what it came back as


class DomainEntry(ShardEntry, frozen=True, kw_only=True):
    weight: float
    sources: list[SourceEntry]
    tokenizer_report: TokenizerReport
    sft: ShardEntry
    speech: ShardEntry
    speech_sources: list[SourceEntry]

    def ledger(self, kind: ExampleKind | None) -> ShardEntry:
        return self if kind is None else self.sft if kind == "sft" else self.speech


class TokenizerEntry(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    settings: str  # a digest of the recipe's [tokenizer]
    digest: str  # of tokenizer.json
    origin: str
    vocab_size: int
    eos_id: int
    pad_id: int | None
    unk_id: int | None
    has_chatml: bool
    sample_bytes: int = 0
    budget_bytes: int = 0
    corpus_bytes: int = 0
    inputs: dict[str, str] = {}
    warnings: list[str] = []


class SftEntry(msgspec.Struct, frozen=True):
    template: str
    max_length: int


class CodecEntry(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    settings: str  # a digest of the recipe's keys that choose the codec
    name: str
    locations: dict[str, str]  # of its checkpoints, as the recipe gives them
    digests: dict[str, str]  # of their files
    resampler: str
    inputs: dict[str, str]
    sizes: dict[str, int] = {}
    budget_seconds: float = 0.0
    corpus_seconds: float = 0.0


class SpeechVocabulary(msgspec.Struct, frozen=True):
    markers: dict[str, int]
    ranges: dict[str, tuple[int, int]]  # each stream's first id, and the one after its last
    embedding_size: int


class SpeechEntry(msgspec.Struct, frozen=True):
    codec: CodecEntry
    vocabulary: SpeechVocabulary
    max_seconds: float
    max_length: int


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int
    dtype: Literal["int32", "uint16"]
    eos_id: int
    pad_id: int | None
    vocab_size: int
    val_fraction: float
    recipe: str  # a digest
    tokenizer: TokenizerEntry
    sft: SftEntry
    speech: SpeechEntry | None
    domains: dict[str, DomainEntry]
    files: dict[str, FileDigest]


def encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def shard_stem(domain: str, split: Split) -> str:
    return domain if split == "train" else f"{domain}.val"


def records_name(digest: str) -> str:
    return f"records/{digest}.msgpack"
