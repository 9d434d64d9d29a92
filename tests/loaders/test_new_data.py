"""A run that goes on in a later release."""

import json
import os
import random
import shutil
import time
from collections import Counter
from functools import partial
from itertools import islice

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from molecule_assets import MoleculeError, open_release
from molecule_assets.loaders import MixedDataset, MixedTokenDataset, SFTDataset
from tests.asking.standin import scoring_by
from tests.support import sentences

RECIPE = "val_fraction = 0\n[domains.math]\n[domains.code]\n[store]\nkeep_releases = 1\n[tokenizer]\n{}\n"
MATH = {"math": 1}


def talks(texts):
    return [{"prompt": text, "response": text[: len(text) // 2]} for text in texts]


def edited(rows, new, rng):
    """Some are removed, and the new ones are put anywhere."""
    rows = [row for row in rows if rng.random() > 0.08]
    for row in new:
        rows.insert(rng.choice([len(rows), rng.randrange(len(rows))]), row)
    return rows


@pytest.fixture
def growing(site):
    site.recipe(RECIPE.format("vocab_size = 300"))
    site.write("data/teacher_math.jsonl", talks(sentences(60)))
    site.write("data/teacher_code.jsonl", talks(sentences(30, 1)))
    site.build()
    return site


def examples_in(row):
    starts = (row["position_ids"] == 0).nonzero().flatten()[1:] if "position_ids" in row else []
    return [tuple(ids.tolist()) for ids in row["input_ids"].tensor_split(list(map(int, starts)))]


def drawn(mix, state, steps, world_size):
    """The examples that all ranks take in some steps of two rows each, in order, and the state after them."""
    loaders = [mix().loader(2, rank, world_size, collate_fn=list) for rank in range(world_size)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)), new_data=True)
    taken = list(zip(*(list(islice(loader, steps)) for loader in loaders), strict=True))
    assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)
    return [ids for step in taken for batch in step for row in batch for ids in examples_in(row)], loaders[
        0
    ].state_dict()


@pytest.mark.parametrize("pack", [None, 300])
@pytest.mark.parametrize("seed", range(3))
def test_no_example_is_repeated_or_skipped_in_an_epoch_however_its_release_changes(growing, seed, pack):
    rng = random.Random(seed)
    if seed == 1:
        growing.append("molecule.toml", '[release]\nlayout = "segments"')
    rows, gone, state, seen, epochs = talks(sentences(60)), [], None, set(), 0
    for change in range(9):
        growing.write("data/teacher_math.jsonl", rows)
        growing.build().close()
        present = {tuple(row["input_ids"].tolist()) for row in SFTDataset(growing.root, domains="math")}
        for _ in range(2):  # the second resumes on the same release
            steps, world_size = rng.choice([0, 1, 2, 5]), rng.choice([1, 2, 3])
            taken, state = drawn(
                lambda: MixedDataset(SFTDataset(growing.root), MATH, pack=pack), state, steps, world_size
            )
            for example in taken:
                if present <= seen:
                    seen, epochs = set(), epochs + 1
                assert example in present - seen
                seen.add(example)
        back, gone = gone, rows[:3]  # these go, and come back a release later
        rows = edited(rows[3:], talks(sentences(6, 10 + change)) + back, rng)
    assert epochs >= 1 and len(json.dumps(state)) < 2000


@pytest.mark.parametrize(("seed", "shift_labels"), [(0, False), (1, True)])
def test_windows_repeat_no_token_and_skip_less_than_one_window(site, seed, shift_labels):
    """Each word is one token and is in one place, so that a token's id says which it is."""
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(30_000)} | {"?": 30_000}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["[EOS]", "<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(site.write("words.json", "")))
    site.recipe(RECIPE.format('path = "words.json"\neos = "[EOS]"').replace("[domains.code]\n", ""))
    rng, words = random.Random(seed), iter(range(30_000))

    def documents(count):
        return [" ".join(f"w{n}" for n in islice(words, rng.choice([3, 20, 90]))) for _ in range(count)]

    rows, state, seen = documents(300), None, Counter()
    for change in range(5):
        site.write("data/raw/math/a.jsonl", rows)
        release = site.build()
        present = set(release.tokens("math").tolist()) - {release.eos_id}
        loader = MixedTokenDataset(release, 32, position_ids=True, shift_labels=shift_labels).loader(1)
        if state:
            loader.load_state_dict(state, new_data=True)
        for batch in islice(loader, 50 if change < 4 else None):
            ids, labels, positions = (batch[name][0].tolist() for name in ("input_ids", "labels", "position_ids"))
            if seen.keys() & set(ids) - {release.eos_id}:
                assert change == 4
                break
            assert set(ids) <= present | {release.eos_id}
            seen.update(ids)
            for place in range(1, 32):  # a token that does not follow from the one before is not learnt from it
                if release.eos_id not in ids[place - 1 : place + 1] and ids[place] != ids[place - 1] + 1:
                    assert labels[place - shift_labels] == -100 and positions[place] == 0
        state = loader.state_dict()
        rows = edited(rows, documents(40), rng)
    assert len(present - seen.keys()) <= 32 < 0.01 * len(present)


def windows(site, state=None, steps=5, num_workers=0, **options):
    mix = MixedTokenDataset(site.root, 16, **options)
    loader = mix.loader(4, num_workers=num_workers)
    if state:
        loader.load_state_dict(state, new_data=True)
    start = state["position"] if state else 0
    rows = torch.cat([batch["input_ids"] for batch in islice(loader, steps)]).tolist()
    return [(mix.domain_of(start + place), row) for place, row in enumerate(rows)], loader.state_dict()


def test_an_unchanged_domain_goes_on_exactly_even_when_another_joins(growing):
    whole = [row for domain, row in windows(growing, steps=200)[0] if domain == "code"]
    first, state = windows(growing, steps=20)
    growing.append("data/teacher_math.jsonl", talks(sentences(5, 7)))
    growing.build()
    second, state = windows(growing, state, steps=20, num_workers=2)
    growing.append("molecule.toml", "[domains.eq]\nweight = 3")
    growing.write("data/teacher_eq.jsonl", talks(sentences(9, 8)))
    growing.build()
    third, _ = windows(growing, state, steps=100)
    code = [row for domain, row in first + second + third if domain == "code"]
    assert code == whole[: len(code)] and Counter(domain for domain, _ in third) == {"eq": 240, "math": 80, "code": 80}


def test_what_was_seen_stays_seen_under_other_names_for_the_weights(growing):
    state, seen = None, []
    for weights in ({"math": 2, "code": 1}, {"sft": 1}, {"math/sft": 2, "code/sft": 1}, [1], {"math": 2, "code": 1}):
        taken, state = drawn(partial(MixedDataset, SFTDataset(growing.root), weights), state, 6, 1)
        seen += taken
    taken, _ = drawn(partial(MixedDataset, SFTDataset(growing.root), {"sft": 1}), state, 15, 1)
    assert len(set(seen + taken)) == 90


def test_a_teacher_s_distributions_stay_beside_their_tokens_in_joined_windows(growing, teacher):
    """The stand-in's likeliest token is the real one."""
    growing.append("molecule.toml", scoring_by(teacher).replace("top_k = 2", 'top_k = 2\nshards = ["bin"]'))
    growing.build()
    _, state = windows(growing, steps=20, weights=MATH)
    growing.write("data/teacher_math.jsonl", edited(talks(sentences(60)), talks(sentences(20, 7)), random.Random(0)))
    loader = MixedTokenDataset(growing.build(), 16, MATH, logprobs=True).loader(200)
    loader.load_state_dict(state, new_data=True)
    batch = next(iter(loader))
    likeliest = batch["teacher_ids"].gather(2, batch["teacher_probs"].argmax(2, keepdim=True))[..., 0]
    is_scored = batch["teacher_probs"].sum(2) > 0
    assert (batch["labels"] == -100).any() and is_scored.float().mean() > 0.9
    assert torch.equal(likeliest[is_scored], batch["input_ids"][is_scored])


def test_a_dataset_that_goes_on_has_no_earlier_position(growing):
    _, state = windows(growing)
    growing.append("data/teacher_math.jsonl", talks(sentences(5, 7)))
    mix = MixedTokenDataset(growing.build(), 16)
    mix.loader(4).load_state_dict(state, new_data=True)
    with pytest.raises(MoleculeError, match="goes on from position 20"):
        next(iter(mix.loader(4)))


def test_trace_answers_for_the_steps_of_every_release_given_the_state(growing, cli, tmp_path):
    first, state = windows(growing)
    growing.write("data/teacher_math.jsonl", edited(talks(sentences(60)), talks(sentences(20, 7)), random.Random(0)))
    growing.build()
    second, state = windows(growing, state, steps=30)
    (tmp_path / "state.json").write_text(json.dumps(state))
    for step in (2, *range(5, 35, 3)):
        options = "--step", step, "--batch-size", 4, "--state", tmp_path / "state.json", "--json"
        records = json.loads(cli("trace", growing.root, *options))["records"]
        expected = [token for _, row in (first + second)[4 * step : 4 * step + 4] for token in row]
        assert [token for record in records for token in record["window_ids"]] == expected
    options = "trace", growing.root, "--batch-size", 3, "--state", tmp_path / "state.json"
    assert "as --position" in cli(*options, "--step", 9, status=1)
    records = json.loads(cli(*options, "--position", 20, "--json"))["records"]
    assert [token for record in records for token in record["window_ids"]] == [t for _, row in second[:3] for t in row]


def test_each_refusal_says_how_to_go_on(growing, tmp_path):
    _, state = windows(growing)
    growing.append("data/teacher_math.jsonl", talks(sentences(5, 7)))
    growing.build()
    with pytest.raises(MoleculeError, match=rf'new_data=True.*open_release\(project, "{state["release"]}"\)'):
        MixedTokenDataset(growing.root, 16).loader(4).load_state_dict(state)
    with pytest.raises(MoleculeError, match="its seed is 42"):
        windows(growing, state, seed=1)
    with pytest.raises(MoleculeError, match="from an earlier version"):
        windows(growing, {name: state[name] for name in ("position", "fingerprint")})
    copy = shutil.copytree(growing.current, tmp_path / "far/copy")
    with pytest.raises(MoleculeError, match=f"needs release {state['release']}"):
        MixedTokenDataset(copy, 16).loader(4).load_state_dict(state, new_data=True)
    growing.append("data/teacher_math.jsonl", talks(["zebra " * 300]))
    growing.build(retrain=True)
    with pytest.raises(MoleculeError, match="another tokenizer"):
        windows(growing, state)


def test_a_release_with_a_saved_state_is_kept_for_thirty_days_or_until_it_is_let_go(growing, cli):
    def rebuilt(seed):
        growing.append("data/teacher_math.jsonl", talks(sentences(1, seed)))
        growing.build().close()
        return {path.name for path in (growing.root / "build/releases").iterdir()} - {growing.current.name}

    old = windows(growing)[1]["release"]
    assert rebuilt(5) == rebuilt(6) == {old}
    assert "for a run's saved state" in cli("releases", growing.root) and "saved a state" in cli("gc", growing.root)
    os.utime(growing.root / "build/resumable" / old, (0, time.time() - 31 * 24 * 3600))
    newer = windows(growing)[1]["release"]
    assert rebuilt(7) == {newer}
    cli("pin", growing.root, "--remove", "--release", newer)
    assert rebuilt(8) == set() and open_release(growing.root).id == growing.current.name
