"""The stage: find the windows that no pack has, have them scored, and write each chunk's parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import msgspec
import numpy as np

from molecule_assets.core.errors import MoleculeError
from molecule_assets.distilling.logprobs.windows import ScoringKey, Windowing
from molecule_assets.engine.inputs import Hint, Stored
from molecule_assets.engine.models.result_cache import find_items, is_to_compute
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.stage import CheckSpec, Findings, Metadata, Stage
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.recipe.logprobs import LogprobSettings
from molecule_assets.release.distributions import LogprobForm
from molecule_assets.release.logprobs import LogprobsEntry, TeacherFit, part_name
from molecule_assets.release.manifest import SPLITS, shard_stem
from molecule_assets.shards.kind import ShardKind
from molecule_assets.shards.logprobs.checkpoint import Checkpoint, checkpoint_of, count_shared_ids
from molecule_assets.shards.logprobs.local_model import score_locally
from molecule_assets.shards.logprobs.parts import WINDOW, ChunkParts, ListWindows, SomeWindows, WriteParts
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.encoder import parsed_tokenizer
from molecule_assets.tokenizing.hub import is_hub_id
from molecule_assets.tokenizing.stages.prepare import current_tokenizer

IS_ALIGNED = CheckSpec(
    "is_aligned", "The teacher's distributions fit the real tokens better than those beside them.", blocking=True
)
CLEARLY_BETTER = 1.0  # nats a token. A true shift is better by several, and chance by far less
DEFAULT_CONTEXT = 4096  # for a teacher that does not state its own
TOKENS_IN_A_WORK = 2048
DomainLogprobs = dict[str, list[ChunkParts]]  # by kind of shard


class CollectParts(Task[DomainLogprobs], frozen=True):
    step, version, activity, is_quick = "collect logprobs", 1, "Writing log-probabilities", True
    parts: dict[str, list[WriteParts]]

    def run(self, store: Store, draft: Draft) -> DomainLogprobs:
        return {kind: [task.summary(store) for task in tasks] for kind, tasks in self.parts.items()}


@dataclass(frozen=True)
class Scoring:
    """The recipe's teacher, resolved."""

    settings: LogprobSettings
    name: str  # as a release gives it
    key: ScoringKey
    windowing: Windowing
    checkpoint: Checkpoint | None  # None for a server


@dataclass(frozen=True, kw_only=True)
class LogprobStage(Stage[DomainLogprobs]):
    headline = ("scored_tokens", "teacher_loss", "bytes_a_token")

    def applies(self, build: Build, domain: str) -> bool:
        return build.recipe.logprobs is not None

    def plan(self, build: Build, domain: str) -> CollectParts:
        scoring = build.once(scoring_of)
        kinds = [kind for kind in build.upstream(self, ShardKind) if kind.kind in scoring.settings.shards]
        return CollectParts(
            {
                kind.kind: [
                    WriteParts(ListWindows(chunk.source, scoring.windowing), scoring.key)
                    for chunk in kind.plan(build, domain).chunks
                ]
                for kind in kinds
            }
        )

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[DomainLogprobs]]:
        """All domains are scored together, so that the model is loaded once and a record that two share is too."""
        plans = [self.plan(build, domain) for domain in domains]
        due = self._unmade(build, plans)
        scored = _make_parts(build, due) if due else 0
        return [replace(result, parts_made=scored) for result in build.runner.make(plans)]

    def plan_of_payment(self, build: Build) -> tuple[int, float]:
        """How many windows of today's shards a server would be sent, and the most that they could cost."""
        from molecule_assets.shards.logprobs import served

        due = self._unmade(build, [self.plan(build, domain) for domain in build.project.domains])
        work = _unscored(build, due, _windows_of(build, due)) if due else []
        return sum(some.item_count for some in work), served.most_cost_of(served.server_of(build)[1], work)

    def describe(self, build: Build, domain: str, result: Result[DomainLogprobs]) -> Metadata:
        fits = _fits(result.summary)
        whole = sum(fits.values(), TeacherFit())
        size = sum(
            entry.bytes for parts in result.summary.values() for part in parts for entry in part.entries.values()
        )
        return {
            "teacher": build.once(scoring_of).name,
            "scored_tokens": whole.tokens,
            "teacher_loss": whole.mean(whole.loss),
            "bytes_a_token": round(size / max(1, whole.tokens), 1),
            "shards": [{"shard": kind, "tokens": fit.tokens, "loss": fit.mean(fit.loss)} for kind, fit in fits.items()],
            "windows_scored_in_this_run": result.parts_made,
        }

    @property
    def checks(self) -> Sequence[CheckSpec]:
        return [IS_ALIGNED]

    def check(self, build: Build, domains: Sequence[str]) -> dict[str, Findings]:
        findings = {}
        for domain in domains:
            vocab_size = current_tokenizer(build).vocab_size
            findings[domain] = {IS_ALIGNED.name: _misalignments(build.result(self, domain).summary, vocab_size)}
        return findings

    def contribute(self, build: Build, domain: str, result: Result[DomainLogprobs], contents: Contents) -> None:
        scoring = build.once(scoring_of)
        form, context = scoring.key.form, scoring.windowing.context
        entry = contents.logprobs or LogprobsEntry(scoring.name, form, context, list(result.summary), {}, {})
        contents.logprobs = entry
        entry.fits[domain] = _fits(result.summary)
        for kind, chunks in result.summary.items():
            for split in SPLITS:
                having = [chunk for chunk in chunks if split in chunk.entries]
                entry.parts[shard_stem(domain, split, kind)] = [chunk.entries[split] for chunk in having]
                for chunk in having:
                    contents.link(part_name(chunk.entries[split].digest), chunk.key, split)
        for file in scoring.checkpoint.files if scoring.checkpoint else ():
            if file.path.is_relative_to(build.project.root):
                contents.inputs[file.name] = file.digest

    def _unmade(self, build: Build, plans: list[CollectParts]) -> list[WriteParts]:
        """A result that names a lost pack counts as unmade, and is discarded."""
        due = {}
        for plan in plans:
            if not build.runner.is_made(plan):
                build.store.discard(plan.key)
                for task in (task for tasks in plan.parts.values() for task in tasks):
                    if not build.runner.is_made(task):
                        build.store.discard(task.key)
                        due[task.key] = task
        return list(due.values())


def scoring_of(build: Build) -> Scoring:
    settings = build.recipe.logprobs
    assert settings
    tokenizer = current_tokenizer(build)
    parsed = parsed_tokenizer(build.store.path(tokenizer.key))

    def form_for(vocab_size: int) -> LogprobForm:
        top_k = None if settings.draws else min(settings.top_k or settings.default_top_k, vocab_size)
        return LogprobForm(vocab_size, top_k, settings.draws)

    encoded = parsed.encode("a")
    prefix = encoded.ids[: [*encoded.special_tokens_mask, 0].index(0)]
    if settings.model is None:
        model = build.recipe.teacher(settings.teacher or "").model
        windowing = Windowing(settings.context or DEFAULT_CONTEXT, prefix)
        return Scoring(settings, model, ScoringKey([model], form_for(tokenizer.vocab_size)), windowing, None)
    checkpoint = checkpoint_of(build, settings.model)
    form = form_for(count_shared_ids(settings.model, checkpoint, parsed))
    context = settings.context or checkpoint.context or DEFAULT_CONTEXT
    if context > (checkpoint.context or context):
        raise MoleculeError(f"molecule.toml: logprobs.context is over the teacher's, {checkpoint.context:,}. Lower it.")
    folder = build.project.locate(settings.model)
    name = settings.model if is_hub_id(settings.model, folder) else folder.name
    key = ScoringKey([file.digest for file in (checkpoint.config, *checkpoint.weights)], form)
    return Scoring(settings, name, key, Windowing(context, prefix), checkpoint)


def _windows_of(build: Build, tasks: list[WriteParts]) -> list[np.ndarray]:
    build.runner.make([task.windows for task in tasks])
    return [task.windows.load(build.store) for task in tasks]


def _unscored(build: Build, tasks: list[WriteParts], listed: list[np.ndarray]) -> list[SomeWindows]:
    work = _in_no_pack(build, tasks, listed)
    if work and build.once(scoring_of).checkpoint is None:
        from molecule_assets.shards.logprobs.served import restore_paid_scores  # aiohttp takes a fifth of a second

        if restore_paid_scores(build, tasks[0].scoring, work):
            return _in_no_pack(build, tasks, listed)
    return work


def _in_no_pack(build: Build, tasks: list[WriteParts], listed: list[np.ndarray]) -> list[SomeWindows]:
    """The first copy of each window that no pack has. Each chunk's are in order of length, for fuller batches."""
    names = np.concatenate([np.empty(0, WINDOW), *listed])["name"]
    is_first_copy = is_to_compute(build.store, tasks[0].scoring, names)
    work = []
    for task, windows, span in zip(tasks, listed, _spans(listed), strict=True):
        wanted = windows[is_first_copy[span]]
        wanted = wanted[np.argsort(wanted["end"] - wanted["first"], kind="stable")]
        groups = np.cumsum(wanted["end"] - wanted["first"], dtype=np.int64) // TOKENS_IN_A_WORK
        cuts = np.flatnonzero(np.diff(groups)) + 1
        work += [SomeWindows(task.windows, some) for some in np.split(wanted, cuts) if len(some)]
    return work


def _make_parts(build: Build, tasks: list[WriteParts]) -> int:
    """Returns how many windows had to be scored."""
    scoring = build.once(scoring_of)
    listed = _windows_of(build, tasks)
    work = _unscored(build, tasks, listed)
    if work and scoring.checkpoint:
        score_locally(build, scoring.key, scoring.checkpoint, scoring.windowing.context, work)
    elif work:
        from molecule_assets.shards.logprobs.served import score_on_a_server

        score_on_a_server(build, scoring.key, work)
    found = find_items(build.store, scoring.key, np.concatenate(listed)["name"])
    packs = [Hint[Sequence[Stored]](found.packs_for(span)) for span in _spans(listed)]
    build.runner.make([msgspec.structs.replace(task, packs=hint) for task, hint in zip(tasks, packs, strict=True)])
    return sum(some.item_count for some in work)


def _spans(listed: list[np.ndarray]) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise(accumulate(map(len, listed), initial=0))]


def _fits(logprobs: DomainLogprobs) -> dict[str, TeacherFit]:
    return {kind: sum((chunk.fit for chunk in chunks), TeacherFit()) for kind, chunks in logprobs.items()}


def _misalignments(logprobs: DomainLogprobs, vocab_size: int) -> list[str]:
    """A shift fits only if it beats an even guess too, which the chance leanings of an untrained teacher do not."""
    problems = []
    for kind, fit in _fits(logprobs).items():
        aligned, shifted = fit.mean(fit.stored_loss), fit.mean(min(fit.loss_on_previous, fit.loss_on_next))
        if fit.tokens and shifted < min(aligned, math.log(vocab_size)) - CLEARLY_BETTER:
            problems.append(
                f"in its {kind} shards the teacher's loss is {aligned:g} on the real tokens, and {shifted:g} when "
                "shifted by one. Its distributions are of the wrong tokens: mend the teacher under [logprobs]. A "
                "server's scores are cached by its model, so give the mended one another name"
            )
    return problems
