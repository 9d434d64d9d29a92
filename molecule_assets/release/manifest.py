"""`manifest.json`, and the names of the files beside it. Fields may be added, with defaults; none may change."""

from typing import Literal

import msgspec

from molecule_assets.store.digests import FileDigest, digest_bytes

Split = Literal["train", "val"]
SPLITS: tuple[Split, ...] = ("train", "val")
ExampleKind = Literal["sft"]
EXAMPLE_KINDS: tuple[ExampleKind, ...] = ("sft",)
TOKENIZER_FOLDER = "tokenizer"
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

    read: int
    kept: int
    dropped: dict[str, int]
    documents: int
    val_documents: int
    tokens: int
    val_tokens: int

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
    domains: dict[str, DomainEntry]
    files: dict[str, FileDigest]


def encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def release_id(manifest: bytes) -> str:
    return digest_bytes(manifest)[:16]


def shard_stem(domain: str, split: Split) -> str:
    return domain if split == "train" else f"{domain}.val"


def records_name(digest: str) -> str:
    return f"records/{digest}.msgpack"
