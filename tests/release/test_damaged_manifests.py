"""A manifest that was changed is refused by every way of opening, checking or copying its release."""

import json
import shutil

import pytest

from molecule_assets import MoleculeError, open_release
from tests.support import sentences
from tests.tokenizing.chats import assistant, user, write_tokenizer

SEGMENTS = '[release]\nlayout = "segments"\n'


def built_in_segments(pair):
    pair.append("molecule.toml", SEGMENTS)
    return pair.build()


def assert_refused_everywhere(cli, folder, elsewhere):
    with pytest.raises(MoleculeError, match=r"manifest\.json: is damaged"):
        open_release(folder)
    for command in (["verify", folder], ["push", folder, "--to", elsewhere], ["pull", elsewhere, "--from", folder]):
        assert "manifest.json: is damaged" in cli(*command, status=1)
    assert not elsewhere.exists()


@pytest.mark.parametrize("is_copy", [False, True])
def test_one_changed_digit_is_refused(pair, cli, tmp_path, is_copy):
    release = pair.build().path
    folder = shutil.copytree(release, tmp_path / "copy") if is_copy else release
    text = (folder / "manifest.json").read_text()
    (folder / "manifest.json").write_text(text.replace('"weight": 1.0', '"weight": 9.0', 1))
    assert_refused_everywhere(cli, folder if is_copy else pair.root, tmp_path / "elsewhere")


@pytest.mark.parametrize(
    "edit",
    [
        lambda manifest: manifest["files"].clear(),
        lambda manifest: manifest["domains"].clear(),
        lambda manifest: manifest["segments"]["math"][0].update(chunk=7),
        lambda manifest: manifest["segments"]["math"][0].update(chunk=-1),
        lambda manifest: manifest["segments"]["sft/math"].clear(),
        lambda manifest: manifest.pop("segments"),
        lambda manifest: manifest.update(eos_id=2),
        lambda manifest: manifest["domains"]["math"].update(tokens=5),
        lambda manifest: manifest["domains"]["code"]["sources"][0].update(chunks=[]),
        lambda manifest: manifest["domains"]["code"]["sources"][0].update(chunks=["0" * 32]),
        lambda manifest: manifest["shards"]["sft"].update(dtype="int7"),
    ],
)
def test_a_manifest_with_no_checksum_must_agree_with_itself(pair, cli, tmp_path, edit):
    copy = shutil.copytree(built_in_segments(pair).path, tmp_path / "copy")
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest.pop("checksum", None)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    cli("verify", copy)
    edit(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    assert_refused_everywhere(cli, copy, tmp_path / "elsewhere")


def test_a_release_is_format_2_since_the_first_reader_would_misread_it(pair, site):
    assert pair.build().manifest["format_version"] == 2

    forgets_earlier_answers = (
        "{% for m in messages %}{{ m.role }}={{ m.content if m.role == 'user' or loop.last else '...' }}<|im_end|>"
        "{% endfor %}{{ 'assistant=' if add_generation_prompt }}"
    )
    write_tokenizer(site, forgets_earlier_answers, [])
    site.append("molecule.toml", '[tokenizer]\npath = "tokenizer"\n[sft]\ntemplate = "tokenizer"\n')
    first, second, third, fourth = sentences(4)
    site.write(
        "data/teacher_math.jsonl", [{"messages": [user(first), assistant(second), user(third), assistant(fourth)]}]
    )
    manifest = site.build().manifest
    assert (manifest["domains"]["math"]["sft"]["extra_examples"], manifest["format_version"]) == (1, 2)
