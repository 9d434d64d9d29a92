"""The asset graph. Dagster inspects these annotations, so this module must not postpone them."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import dagster as dg

from molecule_assets.defs import metadata
from molecule_assets.defs.automation import RELOAD
from molecule_assets.defs.checks import check_results, check_specs
from molecule_assets.defs.metadata import Metadata
from molecule_assets.defs.resource import plain_failures
from molecule_assets.errors import MoleculeError
from molecule_assets.pipeline.bins import build_bins
from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.merge import merge_domains
from molecule_assets.pipeline.publish import publish
from molecule_assets.pipeline.read import read_corpus
from molecule_assets.pipeline.sft import build_sft
from molecule_assets.pipeline.speech.codec import prepare_codec
from molecule_assets.pipeline.speech.codes import encode_speech
from molecule_assets.pipeline.speech.manifest import read_speech
from molecule_assets.pipeline.speech.shards import build_speech
from molecule_assets.pipeline.tokenizer import prepare_tokenizer
from molecule_assets.recipe import Project

warnings.filterwarnings("ignore", "Parameter `backfill_policy`", dg.BetaWarning)

S = TypeVar("S")
# One run can cover every domain only if all assets, partitioned or not, have the single-run policy.
COMMON: dict[str, Any] = {"backfill_policy": dg.BackfillPolicy.single_run(), "required_resource_keys": {"build"}}
RETRAIN = dg.Field(
    bool, default_value=False, description="Train a new tokenizer. Its ids will not fit old checkpoints."
)
REFIT = dg.Field(bool, default_value=False, description="Fit a new codebook. Its codes will not fit old checkpoints.")


def project_assets(project: Project) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    domains = dg.StaticPartitionsDefinition(project.domains)
    files = partial(dg.AssetSpec, group_name="text", kinds={"file"})
    per_domain = partial(_per_domain, domains)
    return [
        files("raw_files", description="`data/raw/<domain>/`, or the recipe's `raw` paths."),
        files("teacher_files", description="`data/teacher_<domain>.jsonl`, or the recipe's `teacher` paths."),
        files("benchmark_files", description="`data/eval/`: benchmarks to keep out of the training data."),
        per_domain(
            "raw_corpus",
            "text",
            ["raw_files"],
            "The raw corpus, parsed into chunks of records.",
            lambda build, names: read_corpus(build, "raw", names),
            metadata.corpus_metadata,
        ),
        per_domain(
            "teacher_corpus",
            "text",
            ["teacher_files"],
            "The teacher's output, parsed into chunks of records.",
            lambda build, names: read_corpus(build, "teacher", names),
            metadata.corpus_metadata,
        ),
        per_domain(
            "teacher_merge",
            "text",
            ["raw_corpus", "teacher_corpus", "benchmark_files"],
            "Teacher records, then raw, without duplicates or benchmark leaks, split by content hash.",
            merge_domains,
            metadata.merge_metadata,
        ),
        tokenizer,
        per_domain(
            "domain_bin",
            "text",
            ["teacher_merge", "tokenizer"],
            "One flat file of token ids for each split, with an index of its documents.",
            build_bins,
            metadata.bin_metadata,
        ),
        per_domain(
            "sft_shards",
            "text",
            ["teacher_merge", "tokenizer"],
            "Every kept conversation as ids, with a loss mask on the assistant's turns.",
            build_sft,
            metadata.shard_metadata,
        ),
        files(
            "speech_files",
            group_name="speech",
            description="`data/speech_<domain>.jsonl`, and the audio that it names.",
        ),
        per_domain(
            "speech_manifest",
            "speech",
            ["speech_files"],
            "The manifest's rows, with their audio found, identified and checked.",
            read_speech,
            metadata.merge_metadata,
        ),
        speech_codec,
        per_domain(
            "speech_codes",
            "speech",
            ["speech_manifest", "speech_codec"],
            "Each clip's codes, encoded once.",
            encode_speech,
            metadata.codes_metadata,
        ),
        per_domain(
            "speech_shards",
            "speech",
            ["speech_codes", "tokenizer"],
            "Recognition, synthesis and conversion sequences, with a loss mask.",
            build_speech,
            metadata.shard_metadata,
        ),
        release,
    ]


@dg.asset(deps=["teacher_merge"], group_name="text", config_schema={"retrain": RETRAIN}, **COMMON)
def tokenizer(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    """Trained on a sample of every domain, then kept until you ask for another."""
    with plain_failures():
        built = prepare_tokenizer(context.resources.build, retrain=context.op_execution_context.op_config["retrain"])
        return _result(built, metadata.tokenizer_metadata(context.resources.build, built.summary))


@dg.asset(deps=["speech_manifest"], group_name="speech", config_schema={"refit": REFIT}, **COMMON)
def speech_codec(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    """The codec that turns audio into codes. One fitted to the corpus is kept until you ask for another."""
    with plain_failures():
        built = prepare_codec(context.resources.build, refit=context.op_execution_context.op_config["refit"])
        return (
            _result(built, metadata.codec_metadata(built.summary))
            if built
            else dg.MaterializeResult(metadata={"codec": "no speech"})
        )


@dg.asset(deps=["domain_bin", "sft_shards", "speech_shards"], group_name="releases", **COMMON)
def release(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    """A whole, unchanging folder to train from. `build/current` moves to it last."""
    with plain_failures():
        built = publish(context.resources.build)
        return _result(built, metadata.release_metadata(context.resources.build, built))


def _per_domain(
    domains: dg.StaticPartitionsDefinition,
    name: str,
    group: str,
    deps: list[str],
    description: str,
    step: Callable[[Build, Sequence[str]], dict[str, Built[S]]],
    describe: Callable[[Build, str, Built[S]], Metadata],
) -> dg.AssetsDefinition:
    @dg.asset(
        name=name,
        group_name=group,
        deps=deps,
        description=description,
        partitions_def=domains,
        check_specs=check_specs(name),
        output_required=False,
        **COMMON,
    )
    def asset(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        build = context.resources.build
        with plain_failures():
            results = step(build, _chosen_domains(context, build.project))
            for domain, built in results.items():
                context.add_asset_metadata(describe(build, domain, built) | _identity(built), partition_key=domain)
            checks = check_results(name, build, list(results))
        yield dg.MaterializeResult()
        yield from checks

    return asset


def _chosen_domains(context: dg.AssetExecutionContext, project: Project) -> list[str]:
    whole = f"{project.domains[0]}...{project.domains[-1]}"
    is_partitioned = context.has_partition_key or context.has_partition_key_range
    chosen = list(context.partition_keys) if is_partitioned else []
    if not chosen:
        raise MoleculeError(
            f"This run covers no domain; a range must follow the recipe's order. Use --partition-range {whole}"
        )
    if set(chosen) - set(project.domains):
        raise MoleculeError(RELOAD)
    return chosen


def _identity(built: Built[S]) -> Metadata:
    """In a run over several partitions Dagster gives them all one data version, so the store's key is the truth."""
    return {"reused": built.reused, "key": built.key}


def _result(built: Built[S], shown: Metadata) -> dg.MaterializeResult[None]:
    return dg.MaterializeResult(metadata=shown | _identity(built), data_version=dg.DataVersion(built.key))
