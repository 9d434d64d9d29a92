"""A transformers teacher, as the engine runs a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from molecule_assets.core.errors import MoleculeError, needs_extra
from molecule_assets.distilling.logprobs.windows import ScoringKey, Window
from molecule_assets.engine.models.running import Model, Schedule, copies_that_fit, count_gpus, run_model
from molecule_assets.engine.stages.build import Build
from molecule_assets.shards.logprobs.checkpoint import Checkpoint
from molecule_assets.shards.logprobs.parts import SomeWindows, load_windows
from molecule_assets.store.objects import Store

if TYPE_CHECKING:
    from molecule_assets.distilling.logprobs.local import Scorer

CPU_ROUND_TOKENS, GPU_ROUND_TOKENS = 1 << 13, 1 << 20  # for each copy
MEMORY_FOR_A_COPY = 4  # times the size of the weights, which a CPU holds in float32 beside the file's own
NEEDS = ("neural", "logprobs.model")


@dataclass(frozen=True)
class LocalTeacher(Model[SomeWindows, Window]):
    activity = "Scoring with the teacher"
    scoring: ScoringKey
    checkpoint: Checkpoint
    context: int
    threads: int

    @property
    def cache_key(self) -> ScoringKey:
        return self.scoring

    @property
    def sources(self) -> object:
        return self.checkpoint.files

    def prepare(self, store: Store, work: Sequence[SomeWindows], scratch: Path) -> list[Window]:
        windows = load_windows(store, work)
        highest = max((int(window.ids.max()) for window in windows), default=0)
        if highest >= self.scoring.form.vocab_size:
            raise MoleculeError(
                f"molecule.toml: the shards that [logprobs] scores have the id {highest:,}, which is not in the "
                "teacher's vocabulary. Remove that token from tokenizer.special_tokens, or keep the model's template."
            )
        return windows

    def compute(self, store: Store, prepared: Sequence[Window]) -> Iterator[tuple[bytes, bytes]]:
        for window, scores in self._scorer().score(prepared):
            yield window.name, msgspec.msgpack.encode(scores)

    def warnings(self) -> list[str]:
        if not self._scorer().ran_short_of_memory:
            return []
        return ["The teacher ran short of memory, so it took smaller batches, which may round a little differently."]

    def _scorer(self) -> "Scorer":
        with needs_extra(*NEEDS):
            from molecule_assets.distilling.logprobs.local import load_scorer

        folder = self.checkpoint.config.path.parent
        return load_scorer(folder, self.scoring.form, self.context, tuple(self.scoring.teacher), self.threads)


def score_locally(
    build: Build, scoring: ScoringKey, checkpoint: Checkpoint, context: int, work: Sequence[SomeWindows]
) -> None:
    """There is a copy of the model on each GPU. With none, there is one for each worker, as far as memory allows."""
    with needs_extra(*NEEDS):
        gpus = count_gpus(build)
    assert build.recipe.logprobs
    workers = build.runner.width
    fitting = copies_that_fit(MEMORY_FOR_A_COPY * sum(file.path.stat().st_size for file in checkpoint.weights))
    copies = min(workers, build.recipe.logprobs.workers or gpus or fitting)
    round_size = copies * (GPU_ROUND_TOKENS if gpus else CPU_ROUND_TOKENS)
    schedule = Schedule(copies, round_size, least_call_size=round_size, claims_gpus=True, sorts_by_size=True)
    run_model(build, LocalTeacher(scoring, checkpoint, context, max(1, workers // copies)), work, schedule)
