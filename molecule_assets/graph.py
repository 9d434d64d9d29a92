"""The one table of stages. Dagster's assets, staleness, a release's contents and the tests' builds follow from it."""

from importlib import import_module
from typing import Any, NamedTuple

from molecule_assets.cleaning.annotators import blocked, where
from molecule_assets.cleaning.rewriters import REWRITERS, SPEECH_REWRITERS
from molecule_assets.distilling.merge.stage import MergeStage
from molecule_assets.distilling.pairs import PairsStage
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.reading.discovery.discover import SourceKind
from molecule_assets.reading.stages.corpus import ReadStage
from molecule_assets.release.manifest import BIN
from molecule_assets.shards.kind import ShardKind
from molecule_assets.shards.publish import ReleaseStage
from molecule_assets.speech.stages.codec import CodecStage
from molecule_assets.speech.stages.codes import CodesStage
from molecule_assets.speech.stages.manifest import ReadSpeechStage
from molecule_assets.speech.stages.voices import SpeechMergeStage
from molecule_assets.tokenizing.stages.prepare import TokenizerStage


class Files(NamedTuple):
    """Where lineage starts."""

    name: str
    description: str
    kind: SourceKind | None  # None for the benchmarks, which belong to no domain
    group: str = "text"


FILES = (
    Files("raw_files", "`data/raw/<domain>/`, or the recipe's `raw` paths.", "raw"),
    Files("teacher_files", "`data/teacher_<domain>.jsonl`, or the recipe's `teacher` paths.", "teacher"),
    Files("benchmark_files", "`data/eval/`: benchmarks to keep out of the training data.", None),
    Files(
        "speech_files",
        "`data/speech_<domain>.jsonl` or the recipe's `speech` paths, and their audio.",
        "speech",
        group="speech",
    ),
)

ANNOTATORS = tuple(
    import_module(f"molecule_assets.{module}").plan
    for module in (  # a record is dropped for the first rule that it fails, in this order
        "cleaning.annotators.blocked",
        "cleaning.annotators.decontaminate",
        "cleaning.annotators.length",
        "cleaning.annotators.repetition",
        "cleaning.annotators.language",
        "cleaning.annotators.quality",
        "cleaning.annotators.where",
        "cleaning.annotators.user_filter",
        "cleaning.annotators.user_columns",
        "distilling.verify",
        "cleaning.annotators.minhash",
    )
)
SPEECH_ANNOTATORS = (blocked.plan, where.plan_for_speech)

SHARD_KINDS: tuple[ShardKind, ...] = tuple(
    import_module(f"molecule_assets.{module}").KIND
    for module in (
        "shards.kinds.text",
        "shards.kinds.sft",
        "shards.kinds.preference",
        "shards.kinds.speech",
    )
)

# Each stage comes after its deps. The names of assets are public: add to them, but never rename one.
STAGES: tuple[Stage[Any], ...] = (
    ReadStage(
        name="raw_corpus",
        description="The raw corpus, parsed into chunks of records.",
        deps=("raw_files",),
        kind="raw",
    ),
    ReadStage(
        name="teacher_corpus",
        description="The teacher's output, parsed into chunks of records.",
        deps=("teacher_files",),
        kind="teacher",
    ),
    MergeStage(
        name="teacher_merge",
        description="Teacher records, then raw: rewritten, filtered, checked, deduplicated, chosen among, split.",
        deps=("teacher_corpus", "raw_corpus", "benchmark_files"),
        ledger=BIN,
        rewriters=REWRITERS,
        annotators=ANNOTATORS,
        selects=True,
    ),
    ReadSpeechStage(
        name="speech_corpus",
        description="The manifest, parsed into chunks of rows.",
        deps=("speech_files",),
        kind="speech",
        part_of="speech_manifest",
        only_with="speech",
    ),
    SpeechMergeStage(
        name="speech_manifest",
        description="The manifest's rows, with their audio found, identified and checked.",
        deps=("speech_corpus",),
        ledger="speech",
        rewriters=SPEECH_REWRITERS,
        annotators=SPEECH_ANNOTATORS,
        group="speech",
        only_with="speech",
    ),
    TokenizerStage(
        name="tokenizer",
        description="Trained on a sample of every domain's text and transcripts, then kept until you ask for another.",
        deps=("teacher_merge", "speech_manifest"),
    ),
    CodecStage(
        name="speech_codec",
        description="Turns audio into codes. A codec fitted to the corpus is kept until you ask for another.",
        deps=("speech_manifest",),
        group="speech",
        only_with="speech",
    ),
    CodesStage(
        name="speech_codes",
        description="Each clip's codes, encoded once.",
        deps=("speech_manifest", "speech_codec"),
        group="speech",
        only_with="speech",
    ),
    PairsStage(
        name="preference_pairs",
        description="Each chosen conversation, with its rejected answer.",
        deps=("teacher_merge",),
        part_of="preference_shards",
    ),
    *SHARD_KINDS,
    ReleaseStage(
        name="release",
        description="A whole, unchanging folder to train from. `build/current` moves to it last.",
        deps=tuple(kind.name for kind in SHARD_KINDS),
        group="releases",
    ),
)
