"""The one table of stages. Dagster's assets, staleness, a release's contents and the tests' builds follow from it."""

from importlib import import_module
from typing import Any, NamedTuple

from molecule_assets.cleaning.annotators import blocked, where
from molecule_assets.cleaning.holding_out.stage import HeldOutStage
from molecule_assets.cleaning.rewriters import boilerplate, mask_pii, patterns, user_rewrite
from molecule_assets.cleaning.rewriters.boilerplate import BoilerplateStage
from molecule_assets.cleaning.stages.benchmarks import BenchmarkStage
from molecule_assets.cleaning.stages.columns import AnnotateStage
from molecule_assets.cleaning.stages.model_columns import ModelColumnStage
from molecule_assets.cleaning.stages.rewrite import TextRewriteStage
from molecule_assets.cleaning.stages.threshold_survey import ThresholdSurveyStage
from molecule_assets.distilling import verify
from molecule_assets.distilling.asking import judges
from molecule_assets.distilling.asking.judges import JudgeColumnStage, ScoreStage
from molecule_assets.distilling.gold import GoldStage
from molecule_assets.distilling.merge.final import TextMergeStage
from molecule_assets.distilling.merge.stage import TeacherMergeStage
from molecule_assets.distilling.pairs import PairsStage
from molecule_assets.distilling.verify_stage import VerifyStage
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.reading.discovery.discover import SourceKind
from molecule_assets.reading.stages.corpus import RawCorpusStage, TeacherCorpusStage
from molecule_assets.shards.kind import ShardKind
from molecule_assets.shards.kinds.fit import FitStage
from molecule_assets.shards.kinds.preference import PreferenceShards
from molecule_assets.shards.kinds.sft import SftShards
from molecule_assets.shards.kinds.speech import SpeechShards
from molecule_assets.shards.kinds.text import TextShards
from molecule_assets.shards.logprobs.stage import LogprobStage
from molecule_assets.shards.publish import ReleaseStage
from molecule_assets.speech.stages.codec import CodecStage
from molecule_assets.speech.stages.codes import CodesStage
from molecule_assets.speech.stages.manifest import ReadSpeechStage
from molecule_assets.speech.stages.merge import SpeechManifestStage, SpeechMergeStage, SpeechRewriteStage, VoicesStage
from molecule_assets.speech.stages.vocabulary import VocabularyStage
from molecule_assets.tokenizing.stages.prepare import TokenizerStage


class Files(NamedTuple):
    """Where lineage starts."""

    name: str
    description: str
    kind: SourceKind | None  # None for the benchmarks, which belong to no domain
    group: str = "text"


FILES = (
    Files("raw_files", "`data/raw/<domain>/`, or the recipe's `raw` paths.", "raw"),
    Files(
        "teacher_files",
        "`data/teacher_<domain>.jsonl` or the recipe's `teacher` paths, the prompts to ask, and `data/answers/`.",
        "teacher",
    ),
    Files("benchmark_files", "`data/eval/`: benchmarks to keep out of the training data.", None),
    Files(
        "speech_files",
        "`data/speech_<domain>.jsonl` or the recipe's `speech` paths, and their audio.",
        "speech",
        group="speech",
    ),
)

# In the order in which they see a record. Personal data goes last, so that no other rewriter can bring any back.
REWRITERS = (boilerplate.plan, patterns.plan, user_rewrite.plan, mask_pii.plan)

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
        "cleaning.annotators.minhash",
    )
)

MODEL_ANNOTATORS = tuple(
    import_module(f"molecule_assets.{module}").plan
    for module in (  # they see only the records that pass the rules above
        "cleaning.annotators.user_columns",
    )
)

SHARD_KINDS: tuple[ShardKind, ...] = tuple(
    import_module(f"molecule_assets.{module}").KIND
    for module in (
        "shards.kinds.text",
        "shards.kinds.sft",
        "shards.kinds.preference",
        "shards.kinds.speech",
    )
)

TOKENIZER = TokenizerStage(
    name="tokenizer",
    description="Trained on a sample of every domain's text and transcripts, then kept until you ask for another.",
    deps=(TeacherMergeStage, SpeechManifestStage, TextMergeStage, SpeechMergeStage),
)

# Each stage comes after its deps. One with no `part_of` is an asset, whose name is public: never rename it.
STAGES: tuple[Stage[Any], ...] = (
    RawCorpusStage(
        name="raw_corpus",
        description="The raw corpus, parsed into chunks of records.",
        files="raw_files",
    ),
    TeacherCorpusStage(
        name="teacher_corpus",
        description="The teacher's output, parsed into chunks of records.",
        files="teacher_files",
    ),
    BenchmarkStage(
        name="benchmarks",
        description="The benchmarks' items, indexed.",
        files="benchmark_files",
        part_of=TeacherMergeStage,
    ),
    BoilerplateStage(
        name="boilerplate",
        description="The lines that recur across a domain's documents.",
        deps=(TeacherCorpusStage, RawCorpusStage),
        part_of=TeacherMergeStage,
    ),
    TextRewriteStage(
        name="rewritten_text",
        description="Teacher records, then raw, with their text rewritten.",
        deps=(TeacherCorpusStage, RawCorpusStage, BoilerplateStage),
        rewriters=REWRITERS,
        part_of=TeacherMergeStage,
    ),
    AnnotateStage(
        name="annotations",
        description="The columns that the filters and near dedup need, for every record.",
        deps=(TextRewriteStage, BenchmarkStage),
        annotators=ANNOTATORS,
        part_of=TeacherMergeStage,
    ),
    ModelColumnStage(
        name="model_annotations",
        description="The columns of models, for each distinct record that passes the filters.",
        deps=(TextRewriteStage, AnnotateStage),
        annotators=MODEL_ANNOTATORS,
        part_of=TeacherMergeStage,
    ),
    GoldStage(
        name="golds",
        description="Each prompt's gold answer, for the records that have none of their own.",
        deps=(TextRewriteStage,),
        part_of=TeacherMergeStage,
    ),
    VerifyStage(
        name="checked_answers",
        description="Each answer's result, and whether it is right.",
        deps=(TextRewriteStage, GoldStage),
        annotators=(verify.plan,),
        part_of=TeacherMergeStage,
    ),
    ScoreStage(
        name="scores",
        description="Each record's score from each judge, found in the journal.",
        deps=(TextRewriteStage,),
        part_of=TeacherMergeStage,
    ),
    JudgeColumnStage(
        name="judge_columns",
        description="The judges' scores as columns.",
        deps=(TextRewriteStage, ScoreStage),
        annotators=(judges.plan,),
        part_of=TeacherMergeStage,
    ),
    TeacherMergeStage(
        name="teacher_merge",
        description="Teacher records, then raw: rewritten, filtered, checked, deduplicated, chosen among, split.",
        deps=(TextRewriteStage, AnnotateStage, ModelColumnStage, GoldStage, VerifyStage, JudgeColumnStage),
    ),
    ThresholdSurveyStage(
        name="threshold_survey",
        description="What each of the filters' thresholds costs, and the records nearest to it.",
        deps=(TextRewriteStage, AnnotateStage, ModelColumnStage, JudgeColumnStage),
        part_of=TeacherMergeStage,
    ),
    ReadSpeechStage(
        name="speech_corpus",
        description="The manifest, parsed into chunks of rows.",
        files="speech_files",
        part_of=SpeechManifestStage,
    ),
    SpeechRewriteStage(
        name="rewritten_speech",
        description="The manifest's rows, without personal data.",
        deps=(ReadSpeechStage,),
        rewriters=(mask_pii.plan,),
        part_of=SpeechManifestStage,
    ),
    VoicesStage(
        name="voices",
        description="A reference voice for each synthesis row that names none.",
        deps=(SpeechRewriteStage,),
        part_of=SpeechManifestStage,
    ),
    SpeechManifestStage(
        name="speech_manifest",
        description="The manifest's rows, with their audio found, identified and checked.",
        deps=(SpeechRewriteStage, VoicesStage),
        rules=(blocked.plan, where.plan_for_speech),
        group="speech",
        only_with="speech",
    ),
    HeldOutStage(
        name="held_out",
        description="Every validation and test record of the project, kept out of every domain's training data.",
        deps=(TeacherMergeStage, SpeechManifestStage),
    ),
    TextMergeStage(
        name="final_text",
        description="A domain's merge, without what matches a held-out record.",
        deps=(TeacherMergeStage, HeldOutStage),
        part_of=HeldOutStage,
    ),
    SpeechMergeStage(
        name="final_speech",
        description="A manifest's rows, without those that have a held-out clip.",
        deps=(SpeechManifestStage, HeldOutStage),
        group="speech",
        part_of=HeldOutStage,
    ),
    TOKENIZER,
    CodecStage(
        name="speech_codec",
        description="Turns audio into codes. A codec fitted to the corpus is kept until you ask for another.",
        deps=(
            SpeechManifestStage,
            SpeechMergeStage,
        ),
        group="speech",
        only_with="speech",
    ),
    CodesStage(
        name="speech_codes",
        description="Each clip's codes, encoded once.",
        deps=(SpeechManifestStage, SpeechMergeStage, CodecStage),
        group="speech",
        only_with="speech",
    ),
    VocabularyStage(
        name="speech_vocabulary",
        description="Where the speech codes stand among the tokenizer's ids.",
        deps=(TokenizerStage, CodesStage),
        part_of=SpeechShards,
    ),
    FitStage(
        name="fitted_answers",
        description="A domain's merge, with the next best answer wherever the best is too long for an example.",
        deps=(TeacherMergeStage, TextMergeStage, TokenizerStage),
        part_of=SftShards,
    ),
    PairsStage(
        name="preference_pairs",
        description="Each chosen conversation, with its rejected answer.",
        deps=(TeacherMergeStage, TextMergeStage, FitStage),
        part_of=PreferenceShards,
    ),
    *SHARD_KINDS,
    LogprobStage(
        name="teacher_logprobs",
        description="A teacher's distribution at each token of the shards, if `[logprobs]` asks for it.",
        deps=(TextShards, SftShards, TokenizerStage),
        only_with="logprobs",
    ),
    ReleaseStage(
        name="release",
        description="A whole, unchanging folder to train from. `build/current` moves to it last.",
        deps=(*map(type, SHARD_KINDS), LogprobStage),
        group="releases",
    ),
)
