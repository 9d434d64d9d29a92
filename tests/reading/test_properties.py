import gzip
import json
import lzma
import random

import pytest

from molecule_assets import MoleculeError
from molecule_assets.reading import chunks
from molecule_assets.reading.chunk_writer import pack_records
from molecule_assets.reading.files import streams
from molecule_assets.reading.formats import json_tree
from molecule_assets.reading.shapes import to_benchmark_records, to_records
from molecule_assets.recipe.sources import Fields
from tests.reading.test_formats import TWINS
from tests.reading.test_unread import audit_of, every_row
from tests.support import ONE_DOMAIN, Site, sentences

pytestmark = pytest.mark.slow
ODD_LINES = [
    b"",
    b"  ",
    b"null",
    b"{oops",
    b'{"text": ""}',
    b'{"text": "\xff"}',
    b'{"other": 1}',
    b'{"text": "a\\r\\nb\xe2\x80\xa8"}',
]


@pytest.mark.parametrize("seed", range(6))
def test_records_lines_and_drops_do_not_depend_on_cuts_compression_or_line_ends(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    pool = [
        json.dumps({"text": text * rng.choice([1, 1, 30])}, ensure_ascii=False).encode()
        for text in sentences(150, seed)
    ]
    lines = [pool[0], *(rng.choice(ODD_LINES if rng.random() < 0.1 else pool) for _ in range(250))]
    outcomes = []
    for number, (compress, end) in enumerate(
        [(bytes, b"\n"), (bytes, b"\n"), (bytes, b"\r\n"), (gzip.compress, b"\r\n"), (lzma.compress, b"\n")]
    ):
        monkeypatch.setattr(chunks, "CHUNK_BYTES", rng.randint(600, 9000) if number else 1 << 22)
        monkeypatch.setattr(streams, "BLOCK_BYTES", rng.randint(5, 200))
        site = Site(tmp_path / str(number))
        site.recipe(ONE_DOMAIN + "[read]\nmax_unreadable = 999\n[tokenizer]\nvocab_size = 300\nsample_bytes = 9000")
        site.write("data/teacher_math.jsonl", compress(end.join(lines) + end))
        kept_lines = site.build().documents("math").index["line"].tolist()
        outcomes.append((site.files()["math.bin"], site.files()["math.dropped.jsonl"], kept_lines))
        assert sorted(kept_lines + [drop[1] for drop in site.drops()]) == [
            n for n, line in enumerate(lines, 1) if line.strip()
        ]
    assert all(outcome == outcomes[0] for outcome in outcomes)


@pytest.mark.parametrize("block", [1, 2, 3, 7, 50])
def test_a_json_array_reads_the_same_wherever_its_blocks_end(site, monkeypatch, block):
    monkeypatch.setattr(json_tree, "BLOCK_BYTES", block)
    texts = ['a\\"]}', "\\\\", "[{,:", "山\n水", '"']
    site.write(
        "data/teacher_math.json", json.dumps([{"n": [1.5, {"x": []}], "text": text} for text in texts], indent=1)
    )
    site.build()
    assert site.texts() == texts


@pytest.mark.parametrize("name", TWINS)
def test_damaged_and_arbitrary_bytes_give_records_or_a_clear_error(site, name):
    rng = random.Random(name)
    original = TWINS[name].encode() if isinstance(TWINS[name], str) else TWINS[name]
    for trial in range(25):
        data = bytearray(original if trial else rng.randbytes(300))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 1, 1, 30])] = rng.choice(
                [rng.randbytes(1), b"", b'"', b"[", b"}", b"\n", b"\r", b"\0", b"\\", b","]
            )
        site.write(f"data/raw/math/{name}", bytes(data))
        try:
            with site.open() as build:
                (file,) = build.run("raw_corpus")["math"].summary.files
            assert file.rows or len(data) < 100
        except MoleculeError as error:
            assert str(error).startswith(f"data/raw/math/{name}: ")


def test_any_value_in_any_place_of_a_known_shape_gives_a_record_or_a_drop():
    rng = random.Random(0)
    odd = [
        None,
        "",
        "x",
        0,
        1.5,
        True,
        [],
        [None],
        [[]],
        ["a", "b"],
        {},
        {"a": 1},
        [{}],
        [{"type": []}],
        b"\xff",
        "[1]",
    ]

    def mutate(value):
        if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
            return rng.choice(odd)
        copy, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy[key] = mutate(copy[key])
        return copy

    for row in every_row() * 100:
        for fields in (None, Fields(prompt="prompt", response="completion")):
            changed = mutate(mutate(row))
            for read in (to_records, to_benchmark_records):
                records = read(changed, fields)[1]
                assert records and pack_records(records)
                audit_of([changed], fields)
