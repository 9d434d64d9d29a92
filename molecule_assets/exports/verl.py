"""For verl: the prompts that have a gold, in its Parquet layout, and a file with `check_answer` as their reward."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from molecule_assets.core.errors import MoleculeError, counted
from molecule_assets.core.records import gold_items
from molecule_assets.distilling.answers.check import is_usable
from molecule_assets.exports.prompts import BUILD_AGAIN, Prompt, Prompts, in_batches, lists_its_prompts, method_of
from molecule_assets.exports.request import SPLIT_NAMES, ExportRequest
from molecule_assets.exports.tables import write_table
from molecule_assets.release.manifest import Split

EXTRA_INFO = [
    ("index", pa.int64()),
    ("split", pa.string()),
    ("question", pa.string()),
    ("method", pa.string()),
    ("samples", pa.int64()),
    ("pass_rate", pa.float64()),
    ("file", pa.string()),
    ("line", pa.int64()),
]
SCHEMA = pa.schema(
    [
        ("data_source", pa.string()),
        ("prompt", pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))),
        ("ability", pa.string()),
        ("reward_model", pa.struct([("style", pa.string()), ("ground_truth", pa.string())])),
        ("extra_info", pa.struct(EXTRA_INFO)),
    ]
)
REWARD = '''"""verl's custom_reward_function: 1 for a right answer, and 0 for any other."""

from molecule_assets import check_answer


def compute_score(data_source, solution_str, ground_truth, extra_info, **others):
    is_right = check_answer(solution_str, ground_truth, extra_info["method"], question=extra_info["question"])
    return 1.0 if is_right else 0.0
'''
NO_GOLD = "no gold that can reward an answer"
HAS_TOOLS = "tools, which verl takes from its own configuration"


def write_verl(request: ExportRequest) -> None:
    if not lists_its_prompts(request.release):
        raise MoleculeError(f"Release {request.release.id} {BUILD_AGAIN}")
    prompts = Prompts(request.release)
    left_out = Counter[str]()
    written = {
        split: write_table(request, f"{name}.parquet", in_batches(_rows(request, prompts, split, left_out), SCHEMA))
        for split, name in SPLIT_NAMES.items()
    }
    if not written["train"]:
        raise MoleculeError(
            f"Release {request.release.id} has no training prompt with a gold, which verl needs for a reward. Name the "
            "golds' key with fields.gold, or add an answer key, and set verify. --format parquet has every prompt."
        )
    request.draft.write("reward.py", REWARD.encode())
    for cause, count in left_out.items():
        request.notes.append(f"Left out {counted(count, 'prompt')} with {cause}. --format parquet has every prompt.")
    if not written["val"]:
        request.notes.append("There is no validation prompt, and verl needs one. Raise val_fraction, and build again.")
    for domain in request.release.domains:
        verify = request.release.domain(domain).verify
        if verify and ":" in verify:
            request.notes.append(
                f"{domain} is checked by {verify}, but reward.py checks it as maths. Call yours there."
            )


def _rows(request: ExportRequest, prompts: Prompts, split: Split, left_out: Counter[str]) -> Iterator[dict[str, Any]]:
    for index, prompt in enumerate(prompts.of(split)):
        method = method_of(request.release, prompt.domain)
        cause = _unfit(prompt, method)
        if cause:
            left_out[cause] += 1
            continue
        about = {"index": index, "split": SPLIT_NAMES[split], "question": prompt.question, "method": method}
        yield {
            "data_source": prompt.domain,
            "prompt": [{"role": turn.role, "content": turn.content} for turn in prompt.conversation.turns],
            "ability": method,
            "reward_model": {"style": "rule", "ground_truth": prompt.gold},
            "extra_info": prompt._asdict() | about,
        }


def _unfit(prompt: Prompt, method: str) -> str | None:
    turns = prompt.conversation.turns
    if not is_usable(gold_items(prompt.gold), method, prompt.question):
        return NO_GOLD
    if prompt.conversation.tools or any(turn.tool_calls for turn in turns):
        return HAS_TOOLS
    return None
