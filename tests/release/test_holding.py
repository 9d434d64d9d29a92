"""Whatever a release returns keeps gc from its files."""

import pickle

import pytest

from molecule_assets import open_release
from tests.support import sentences

TAKE = {
    "documents": lambda release: release.documents("code"),
    "tokens": lambda release: release.tokens("code"),
    "dropped": lambda release: release.dropped("code"),
    "after close": lambda release: release.close() or release.documents("code"),
    "a pickle": lambda release: pickle.loads(pickle.dumps(release.documents("code"))),
}


def as_lists(taken):
    return [item.tolist() if hasattr(item, "tolist") else item for item in taken]


@pytest.mark.parametrize("layout", ["flat", "segments"])
@pytest.mark.parametrize("take", TAKE.values(), ids=TAKE)
def test_what_was_taken_outlasts_the_release_and_a_gc(pair, cli, layout, take):
    pair.append("molecule.toml", f'[release]\nlayout = "{layout}"\n')
    pair.append("data/raw/code/a.jsonl", sentences(3, 2))  # duplicates
    pair.build().close()
    first = pair.current
    with open_release(pair.root) as release:
        expected = as_lists(take(release))
    taken = take(open_release(pair.root))

    pair.write("data/raw/code/a.jsonl", sentences(20, 3))
    pair.build().close()
    cli("gc", pair.root, "--keep", 1)
    assert as_lists(taken) == expected != []

    del taken
    cli("gc", pair.root, "--keep", 1)
    assert not first.exists()
