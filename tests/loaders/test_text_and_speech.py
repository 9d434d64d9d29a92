"""One mixer for SFT and speech, and `plan`."""

import ast
import json
from collections import Counter
from copy import deepcopy
from itertools import islice

import pytest
import torch

from molecule_assets import MoleculeError
from molecule_assets.loaders import MixedDataset, MixedTokenDataset, SFTDataset, SpeechDataset
from tests.speech.clips import save, tone, use_counting_codec
from tests.support import Site, sentences

WEIGHTS = {"sft": 2, "stt": 1, "tts-a": 1}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("both"))
    site.recipe("val_fraction = 0\n[domains.chat]\nweight = 3\n[domains.voice]\n[tokenizer]\nvocab_size = 300\n")
    use_counting_codec(site)
    site.write("data/teacher_chat.jsonl", [{"prompt": text, "response": text[::-2]} for text in sentences(20)])
    rows = [{"audio": save(site, f"{n}.wav", tone(0.2 + n / 10)).name, "text": f"clip {n}"} for n in range(8)]
    site.write("data/speech_voice.jsonl", rows + [row | {"task": "tts-a", "ref_audio": "0.wav"} for row in rows[1:6]])
    release = site.build()
    kinds = {"sft": SFTDataset(release), **{task: SpeechDataset(release, tasks=task) for task in ("stt", "tts-a")}}
    site.kind_of = {tuple(row["input_ids"].tolist()): kind for kind, rows in kinds.items() for row in rows}
    site.release, site.datasets = release, [SFTDataset(release), SpeechDataset(release)]
    return site


def examples(mix, count):
    for position in range(count):
        row = mix[position]
        starts = (row["position_ids"] == 0).nonzero().flatten()[1:].tolist() if "position_ids" in row else []
        yield from (tuple(ids.tolist()) for ids in row["input_ids"].tensor_split(starts))


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (WEIGHTS, {"sft": 260, "stt": 130, "tts-a": 130}),
        ({"chat": 3, "voice/tts-a": 1}, {"sft": 390, "tts-a": 130}),
        ([1, 1], {"sft": 260, "stt": 160, "tts-a": 100}),
        (None, {"sft": 390, "stt": 80, "tts-a": 50}),
    ],
)
def test_a_weight_may_name_a_kind_a_task_a_domain_or_a_dataset(both, weights, expected):
    drawn = Counter(examples(MixedDataset(both.datasets, weights), 520))
    assert Counter(both.kind_of[ids] for ids in drawn.elements()) == expected
    for kind in expected:
        counts = [drawn[ids] for ids in both.kind_of if both.kind_of[ids] == kind]
        assert max(counts) - min(counts) <= 1


@pytest.mark.parametrize(("by", "pack"), [("tokens", None), ("tokens", 200), ("examples", 200)])
def test_weights_count_tokens_or_examples_packed_or_not(both, by, pack):
    shares = Counter()
    mix = MixedDataset(both.datasets, WEIGHTS, by=by, pack=pack)
    for ids in examples(mix, 4000):
        shares[both.kind_of[ids]] += len(ids) if by == "tokens" else 1
    assert {kind: 4 * count / shares.total() for kind, count in shares.items()} == pytest.approx(WEIGHTS, rel=0.02)
    if pack:
        batch = next(iter(mix.loader(8)))
        assert batch["input_ids"].shape[1] <= pack and (batch["labels"][batch["position_ids"] == 0] == -100).all()


def test_a_model_that_stops_and_resumes_has_the_same_losses(both, tiny_model):
    def train(model, loader, steps):
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.3), []
        for batch in islice(loader, steps):
            optimizer.zero_grad()
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    model, loader = tiny_model(both.release.embedding_size, 256), MixedDataset(both.datasets, WEIGHTS).loader(4)
    before = train(model, loader, 7)
    saved, state = deepcopy(model), json.loads(json.dumps(loader.state_dict()))
    after = train(model, loader, 9)
    resumed = MixedDataset([SFTDataset(both.root), SpeechDataset(both.root)], WEIGHTS).loader(4, num_workers=1)
    resumed.load_state_dict(state)
    assert train(saved, resumed, 9) == after and after[-1] < before[0] - 1


def test_a_domain_with_nothing_of_the_kind_is_left_out_and_named_unless_the_caller_names_it(both, cli):
    with pytest.warns(UserWarning, match="no such sft examples: voice"):
        assert MixedDataset(SFTDataset(both.release)).domain_of(3) == "chat"
    with pytest.warns(UserWarning, match="no text: voice"):
        assert MixedTokenDataset(both.release, 16).domain_of(3) == "chat"
    assert "no text: voice" in cli("plan", both.root, "--tokens", "1k", "--seq-len", 16)
    for mix in (
        lambda: MixedDataset(SFTDataset(both.release), {"chat": 1, "voice": 1}),
        lambda: MixedDataset(SFTDataset(both.release, domains=["chat", "voice"])),
        lambda: MixedDataset(both.datasets, {"vc": 1}),
    ):
        with pytest.raises(MoleculeError, match="not one example"):
            mix()
    with pytest.raises(MoleculeError, match="some of the same examples"):
        MixedDataset(both.datasets, {"voice": 1}, phases={9: {"stt": 1}})


def planned(cli, site, *options):
    plan = json.loads(cli("plan", site.root, "--seq-len", 4, "--json", *options))
    return {row["domain"]: row for row in plan["domains"]}, plan["weights"]


def test_plan_counts_a_phase_as_the_loader_draws_it(five, cli):
    mix = MixedTokenDataset(five.release, 4, phases={777: {"math": 1, "eq": 2}})
    rows, _ = planned(cli, five, "--tokens", 4000, "--phase", "777:math=1,eq=2")
    assert {domain: row["tokens"] // 4 for domain, row in rows.items()} == Counter(map(mix.domain_of, range(1000)))
    assert "never reached" in cli("plan", five.root, "--tokens", 4000, "--seq-len", 4, "--phase", "4000:math=1")


@pytest.mark.parametrize("share", [0.5, 0.85, 0.9, 0.95, 0.99])
@pytest.mark.parametrize("phase", [[], ["--phase", "9000:general=1"]])
def test_max_epochs_holds_the_scarce_domains_and_keeps_the_others_in_proportion(five, cli, share, phase):
    tokens = int(share * 4 * sum(len(five.release.tokens(domain)) for domain in five.release.domains))
    phase = phase and ["--phase", f"{int(tokens / 4 * 0.95)}:general=1"]
    options = "--tokens", tokens, "--max-epochs", 4, *phase
    weights = ast.literal_eval(
        cli("plan", five.root, "--seq-len", 4, *options).splitlines()[-1].removeprefix("weights=")
    )
    rows, _ = planned(
        cli, five, "--tokens", tokens, *phase, "--weights", ",".join(f"{d}={w}" for d, w in weights.items())
    )
    assert max(row["epochs"] for row in rows.values()) <= 4
    rises = {domain: weight / five.release.weights[domain] for domain, weight in weights.items()}
    free = [rises[domain] for domain, row in rows.items() if row["epochs"] < 3.9]
    assert all(rise == pytest.approx(max(rises.values()), rel=0.03) for rise in free)


def test_the_weights_hold_under_any_seed(five, cli):
    _, weights = planned(
        cli, five, "--tokens", 4 * 1501, "--max-epochs", 1, "--weights", "general=1,math=9,code=9,eq=9"
    )
    for seed in range(5):
        drawn = Counter(map(MixedTokenDataset(five.release, 4, weights, seed).domain_of, range(1501)))
        assert all(count <= len(five.release.tokens(domain)) // 4 for domain, count in drawn.items())


def test_a_budget_that_cannot_be_met_says_what_can(five, cli):
    assert "cannot be met: with epochs up to 2" in cli(
        "plan", five.root, "--tokens", "1M", "--seq-len", 4, "--max-epochs", 2, status=1
    )
