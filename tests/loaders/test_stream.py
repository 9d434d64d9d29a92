import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from molecule_assets import MoleculeError
from molecule_assets.mixing import stream as stream_module
from molecule_assets.mixing.permute import seed_for, shuffled
from molecule_assets.mixing.stream import Stream
from molecule_assets.mixing.weights import block_of


@pytest.mark.parametrize(
    ("weights", "block"),
    [
        ((40, 20, 20), (2, 1, 1)),
        ((0.1, 0.2, 0.7), (1, 2, 7)),
        ((1 / 3, 2 / 3, 1), (1, 2, 3)),
        ((1009, 2003, 1), (1009, 2003, 1)),
        ((1, 1e-12, 1), (50_000, 1, 50_000)),
    ],
)
def test_weights_reduce_to_the_smallest_block_and_none_starves(weights, block):
    assert block_of(dict(zip("abc", weights, strict=True)), "abc") == dict(zip("abc", block, strict=True))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"a": -1}, "weight of a is -1"),
        ({"a": float("nan")}, "finite"),
        ({"a": "1"}, "finite"),
        ({"a": 0}, "Every weight is 0"),
        ({"z": 1}, '"z", which is not a domain'),
        ({"a": 1, "b": 1}, "not one item: b"),
        ([1], "must map"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(MoleculeError, match=message):
        Stream({"a": 5, "b": 0}, weights, 0)


@pytest.mark.parametrize("seed", range(30))
def test_any_weights_sizes_and_phases_give_exact_blocks_and_whole_epochs(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(stream_module, "PAGE_POSITIONS", rng.choice([1, 7, 100, 4096]))
    sizes = {name: rng.choice([1, 2, 3, 17, 64, 65, 200]) for name in "abcdef"[: rng.randint(1, 6)]}
    starts = [0, *sorted(rng.sample(range(1, 1500), rng.randint(0, 3)))]
    phases = {
        start: {name: rng.choice([0, 1, 2, 5, 0.5, 12]) for name in sizes} | {"a": rng.randint(1, 9)}
        for start in starts
    }
    stream = Stream(sizes, phases[0], seed, {start: phases[start] for start in starts[1:]})
    numbers, items = stream.take(0, 2000)
    names = [stream.domains[number] for number in numbers]

    for start, end in zip(starts, [*starts[1:], 2000], strict=True):
        shares = {name: Fraction(w) / Fraction(sum(phases[start].values())) for name, w in phases[start].items() if w}
        block = int(np.lcm.reduce([share.denominator for share in shares.values()]))
        for at in range(start, end - block + 1, block):
            assert Counter(names[at : at + block]) == {name: share * block for name, share in shares.items()}
    for name, size in sizes.items():
        own = [item for item, drawn in zip(items, names, strict=True) if drawn == name]
        for at in range(0, len(own), size):
            assert len(set(own[at : at + size]) & set(range(size))) == len(own[at : at + size])
    for position in rng.sample(range(2000), 20):
        assert stream.take(position, 1) == ([numbers[position]], [items[position]])


def test_epochs_and_seeds_shuffle_differently_and_huge_sizes_need_no_table():
    orders = [
        shuffled(np.arange(100) + 100 * epoch, 100, seed_for(seed)).tolist() for seed in (1, 2) for epoch in (0, 1)
    ]
    assert len({tuple(order) for order in [*orders, range(100)]}) == 5
    assert len(set(shuffled(np.arange(1000), 10**15, seed_for(1)).tolist())) == 1000


def test_the_stream_is_the_one_that_saved_states_were_made_with():
    assert Stream({"a": 1000, "b": 50}, {"a": 3, "b": 1}, 42).take(10**9, 8) == (
        [0, 0, 1, 0, 1, 0, 0, 0],
        [338, 482, 38, 427, 46, 67, 983, 359],
    )
