"""`tokenizer`: train one or adopt one, and then keep it until the user asks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from molecule_assets.core.errors import MoleculeError, counted
from molecule_assets.distilling.merge.final import MergeStage, TextMergeStage, require_records
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.kept import KeptStage, has_outgrown
from molecule_assets.engine.stages.stage import Metadata, Option
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.recipe.project import Project
from molecule_assets.release.manifest import TOKENIZER_FOLDER, Manifest, TokenizerEntry, TokenizerReport
from molecule_assets.store.lock_folder import LOCK_FOLDER
from molecule_assets.store.public_names import PublicNames
from molecule_assets.store.refs import Ref, write_ref
from molecule_assets.store.releases import current_release
from molecule_assets.tokenizing.bundle import TOKENIZER_FILE
from molecule_assets.tokenizing.existing import tokenizer_files
from molecule_assets.tokenizing.hub import is_hub_id
from molecule_assets.tokenizing.stages.pii_in_vocabulary import require_no_pii
from molecule_assets.tokenizing.stages.report import report_tokenizer
from molecule_assets.tokenizing.stages.tasks import (
    AdoptTokenizer,
    Downloaded,
    DownloadTokenizer,
    TokenizerSource,
    TrainTokenizer,
    settings_digest,
)

RETRAIN = "molecule-assets build --retrain-tokenizer (which changes the ids, so old checkpoints will not fit)"


def current_tokenizer(build: Build) -> TokenizerEntry:
    return build.result(TokenizerStage).summary


def tokenizer_file(build: Build, name: str = TOKENIZER_FILE) -> StoredFile:
    """One of the tokenizer's files, for a task's field. `store.path(file.holder)` is the tokenizer's folder."""
    return StoredFile.of(build.store, current_tokenizer(build).key, name)


@dataclass(frozen=True, kw_only=True)
class TokenizerStage(KeptStage[TokenizerEntry]):
    option = Option("retrain", "Train a new tokenizer. Its ids will not fit old checkpoints.")
    if_lost = f"Restore a copy and set path to it, or run: {RETRAIN}"
    id_files = TOKENIZER_FILE

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[TokenizerEntry]]:
        """Train or adopt a tokenizer. Its task cannot be planned ahead, since it may need files from the hub."""
        return build.runner.make([self._download_and_plan(build)])

    def _download_and_plan(self, build: Build) -> Task[TokenizerEntry]:
        settings = build.recipe.tokenizer.in_effect()
        if settings.path:
            if self.option.name in build.options:
                raise MoleculeError(
                    "molecule.toml: tokenizer.path is set, so there is nothing to retrain. Remove path to train one."
                )
            lock = self.lock(build)
            revision = lock.entry.revision if lock and lock.entry.origin == settings.path else None
            return AdoptTokenizer(settings, _source(build, settings.path, revision))
        merged = [(stage, name) for stage in build.upstream(self, MergeStage) for name in build.partitions(stage)]
        merges = [(Stored(build.result(stage, name).key), build.recipe.domains[name].weight) for stage, name in merged]
        has_transcripts = any(not isinstance(stage, TextMergeStage) for stage, _ in merged)
        require_records(build)
        like = _source(build, settings.like).files if settings.like else []
        pii = {name: list(build.recipe.rewrite_of(name).pii_kinds) for name in build.project.domains}
        return TrainTokenizer(settings, merges, like, has_transcripts, pii if build.recipe.pii_kinds else None)

    def in_manifest(self, manifest: Manifest) -> TokenizerEntry:
        return manifest.tokenizer

    def published(self, project: Project, kept: TokenizerEntry) -> TokenizerEntry:
        """Its entry for a manifest. An origin that is an absolute path keeps only its last part."""
        names = PublicNames.of(project)
        origin = re.sub(r"(?s)^(like )?[/~].*/(?=.)", r"\1", kept.origin)
        return replace(kept, origin=origin, inputs={names.name(name): digest for name, digest in kept.inputs.items()})

    def wants_to_keep(self, build: Build) -> bool:
        """Whether the recipe keeps its tokenizer. A local one is read again each time, so that an edit takes effect."""
        settings = build.recipe.tokenizer
        if settings.path:
            return is_hub_id(settings.path, build.project.locate(settings.path))
        return settings.retrain == "on-request"

    def is_downloaded(self, kept: TokenizerEntry) -> bool:
        return not kept.budget_bytes

    def still_serves(self, build: Build, kept: TokenizerEntry) -> bool:
        if kept.settings != settings_digest(build.recipe.tokenizer) or kept.inputs:
            return False
        if kept.budget_bytes and not kept.corpus_bytes:  # trained on nothing, for a project that had only prompts
            return False
        stages = build.upstream(self, MergeStage if kept.has_transcripts else TextMergeStage)
        now = sum(merge.summary.train_bytes for stage in stages for merge in build.results_built(stage).values())
        if has_outgrown(kept.corpus_bytes, kept.budget_bytes, now):
            holder = "build/current" if current_release(build.store) else LOCK_FOLDER
            raise MoleculeError(
                f"The tokenizer was trained on {kept.corpus_bytes:,} bytes, and the corpus has since grown to {now:,}. "
                "Either:\n"
                f"  retrain it: {RETRAIN}\n"
                f"  or keep it: copy {holder}/{TOKENIZER_FOLDER} to my_tokenizer, "
                'and set path = "my_tokenizer" under [tokenizer] in molecule.toml'
            )
        return True

    def is_current(self, build: Build, domain: str, result: Result[TokenizerEntry]) -> bool:
        return result.summary.settings == settings_digest(build.recipe.tokenizer)

    def announce(self, build: Build, domain: str, summary: TokenizerEntry) -> None:
        for warning in summary.warnings:
            build.notice(warning)
        require_no_pii(build, summary, RETRAIN)

    def describe(self, build: Build, domain: str, result: Result[TokenizerEntry]) -> Metadata:
        tokenizer = result.summary
        reports = report_tokenizer(build, tokenizer)
        return {
            "origin": tokenizer.origin,
            "vocab_size": tokenizer.vocab_size,
            "eos_id": tokenizer.eos_id,
            "sample_bytes": tokenizer.sample_bytes,
            "report": [{"domain": name, **_as_shown(report)} for name, report in reports.items() if report.documents],
            "warnings": " ".join(tokenizer.warnings) or "none",
        }

    def contribute(self, build: Build, domain: str, result: Result[TokenizerEntry], contents: Contents) -> None:
        require_no_pii(build, result.summary, RETRAIN)  # the tokenizer's own step may not have been in this run
        contents.tokenizer = self.published(build.project, result.summary)
        contents.reports = report_tokenizer(build, result.summary)
        contents.copy_object(TOKENIZER_FOLDER, result.key)
        contents.inputs |= result.summary.inputs


def _source(build: Build, name: str, revision: str | None = None) -> TokenizerSource:
    """A tokenizer's files. One from the hub is at that revision, or else as it was first downloaded."""
    folder = build.project.locate(name)
    commit = None
    is_on_hub = is_hub_id(name, folder)
    if is_on_hub:
        build.reporter.progress(f"Downloading {name}", 0, 1)
        first = DownloadTokenizer(name)
        is_at_hand = first.find(build.store) == Downloaded(revision)
        downloaded = build.runner.make_one(first if is_at_hand else DownloadTokenizer(name, revision))
        write_ref(build.store, "tokenizer_download", Ref(downloaded.key))
        folder = build.store.path(downloaded.key)
        commit = downloaded.summary.commit
    return TokenizerSource([build.user_file(path) for path in tokenizer_files(folder)], not is_on_hub, commit)


def _as_shown(report: TokenizerReport) -> dict[str, object]:
    return {
        "bytes a token": round(report.bytes_per_token, 2),
        "unknown": f"{report.unknown_rate:.2%}",
        "round trip": f"{report.round_trip:.0%}",
        "measured on": counted(report.documents, "validation document" if report.held_out else "training document"),
        "text that changes": " becomes ".join(report.example or ()),
    }
