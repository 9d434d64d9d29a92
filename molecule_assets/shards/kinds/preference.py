"""`preference_shards`: each pair as its prompt, its chosen answer and its rejected one, laid out as for SFT."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from molecule_assets.core.records import Conversation, Drop, Record
from molecule_assets.distilling.pairs import PairsStage, has_pairs
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.chunks import RecordType
from molecule_assets.release.manifest import CHOSEN, MASK, PART, PREFERENCE, PROMPT, REJECTED, ShardFormat
from molecule_assets.release.shard import Shard
from molecule_assets.release.verify import pair_problems
from molecule_assets.shards.checks import EXAMPLES_ARE_SOUND, Limits, TokenCheck
from molecule_assets.shards.encode import Encode, Encoded, ExampleEncoder
from molecule_assets.shards.kind import ShardKind
from molecule_assets.shards.kinds import sft
from molecule_assets.shards.kinds.sft_encoder import SftEncoder
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.stages.prepare import TokenizerStage

SAME_ANSWERS = Drop("same_answers", "the chosen and the rejected answer have the same tokens")
NO_PROMPT = Drop("too_long", "its prompt alone is over sft.max_length")
TWO_PROMPTS = Drop("template_refused", "the template gives its two answers different prompts")
SEVERAL_EXAMPLES = Drop("template_refused", "the template rewrites the earlier turns of an answer that has several")


class PairEncoder(ExampleEncoder, frozen=True):
    step, version = "preference", 3
    sft: SftEncoder

    def load(self, store: Store, fast: bool) -> Encode:
        return partial(self._encode, self.sft.load(store, fast))

    def _encode(self, as_sft: Encode, records: Sequence[Record]) -> Encoded:
        pairs = [record for record in records if isinstance(record, Conversation)]
        sides = as_sft([side for pair in pairs for side in (pair, pair.as_rejected())])
        examples = np.bincount(sides.examples()[0], minlength=2 * len(pairs))
        bounds = np.cumsum(sides.lengths)[:-1]
        side_ids = np.split(sides.ids, bounds)
        side_masks = np.split(sides.columns[MASK], bounds)
        # Each list starts with an empty array, which gives the dtype even if every pair is dropped.
        ids = [sides.ids[:0]]
        masks = [sides.columns[MASK][:0]]
        parts = [np.empty(0, np.uint8)]
        lengths = np.zeros(len(pairs), np.int64)
        drops = {}
        changes = {}
        for number in range(len(pairs)):
            chosen, rejected = 2 * number, 2 * number + 1
            drop = sides.drops.get(chosen) or sides.drops.get(rejected)
            if drop or examples[chosen] + examples[rejected] > 2:
                drops[number] = drop or SEVERAL_EXAMPLES
                continue
            prompt = int(side_masks[chosen].argmax())  # its length, which ends at the first label
            other_prompt = int(side_masks[rejected].argmax())
            if np.array_equal(side_ids[chosen], side_ids[rejected]):
                drops[number] = SAME_ANSWERS
            elif not prompt or not np.array_equal(side_ids[chosen][:prompt], side_ids[rejected][:other_prompt]):
                is_cut = self.sft.settings.max_length in (len(side_ids[chosen]), len(side_ids[rejected]))
                drops[number] = NO_PROMPT if is_cut else TWO_PROMPTS
            else:
                sizes = [prompt, len(side_ids[chosen]) - prompt, len(side_ids[rejected]) - prompt]
                ids += [side_ids[chosen], side_ids[rejected][prompt:]]
                masks += [side_masks[chosen], side_masks[rejected][prompt:]]
                parts.append(np.repeat(np.array([PROMPT, CHOSEN, REJECTED], np.uint8), sizes))
                lengths[number] = sum(sizes)
                if chosen in sides.changes or rejected in sides.changes:
                    changes[number] = tuple(sorted({*sides.changes.get(chosen, ()), *sides.changes.get(rejected, ())}))
        columns = {MASK: np.concatenate(masks), PART: np.concatenate(parts)}
        return Encoded(np.concatenate(ids), lengths, drops, columns, changes=changes)


def _pair_problems(shard: Shard, limits: Limits) -> Iterator[str]:
    return pair_problems(shard)


class PreferenceShards(ShardKind):
    kind = PREFERENCE
    accepts = (RecordType.CONVERSATION,)
    format = ShardFormat(sources="preference_sources", columns={MASK: "uint8", PART: "uint8"})
    merge = PairsStage
    answers_for_its_merge = True
    rows = "pairs"

    def applies(self, build: Build, domain: str) -> bool:
        return has_pairs(build, domain)

    def encoder(self, build: Build) -> PairEncoder:
        return PairEncoder(sft.KIND.encoder(build))

    @property
    def domain_checks(self) -> Sequence[TokenCheck]:
        description = "Each pair is a prompt, then a chosen and a rejected answer that both have labels."
        return [EXAMPLES_ARE_SOUND, TokenCheck("pairs_are_sound", description, blocking=True, problems=_pair_problems)]


KIND = PreferenceShards(
    name="preference_shards",
    description="Each preference pair as the ids of its prompt, its chosen answer and its rejected one.",
    deps=(PairsStage, TokenizerStage),
)
