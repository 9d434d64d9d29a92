import gzip
import json
import re

import pytest

from molecule_assets import MoleculeError
from tests.support import ONE_DOMAIN, shared

NO_SETTINGS = {
    "emollm_data.json": 1596,
    "fastchat_dummy_conversation.json": 500,
    "llamafactory_identity.json": 91,
    "mslearn_travel_finetune_hotel.jsonl": 10,
    "HumanEval.jsonl.gz": 164,
    "gsm8k_test.jsonl": 1319,
    "gsm8k_test_socratic.jsonl": 1319,
}
# The number of records, and the text that each must give, from the file as json.loads reads it.
WITH_SETTINGS = {
    "shijing.json": (305, lambda data: ["\n".join(poem["content"]) for poem in json.loads(data)]),
    "lunyu.json": (20, lambda data: ["\n".join(chapter["paragraphs"]) for chapter in json.loads(data)]),
    "guwenguanzhi.json": (
        222,
        lambda data: ["\n".join(e["paragraphs"]) for v in json.loads(data)["content"] for e in v["content"]],
    ),
    "gaokao_math_I_mcqs.json": (
        214,
        lambda data: [f"{q['question']}\n{q['analysis']}" for q in json.loads(data)["example"]],
    ),
    "aqua_dev.json": (
        254,
        lambda data: [f"{q['question']}\n{q['rationale']}" for q in map(json.loads, data.splitlines())],
    ),
}


def use(site, name, settings=""):
    site.recipe(
        ONE_DOMAIN + f'raw = [{{ path = "{shared(f"real/{name}")}" {settings} }}]\n[tokenizer]\nvocab_size = 400'
    )


@pytest.mark.parametrize("name", NO_SETTINGS)
def test_read_whole_with_no_settings(site, name):
    use(site, name)
    ledger = site.build().manifest["domains"]["math"]
    assert ledger["read"] == NO_SETTINGS[name]
    assert set(ledger["dropped"]) <= {"duplicate"}
    if name.startswith("HumanEval"):
        rows = map(json.loads, gzip.decompress(shared(f"real/{name}").read_bytes()).splitlines())
        assert site.texts() == [row["prompt"] + row["canonical_solution"] for row in rows]


@pytest.mark.parametrize("name", WITH_SETTINGS)
def test_refused_without_settings_and_read_whole_with_the_ones_suggested(site, name):
    use(site, name)
    with pytest.raises(MoleculeError, match="no readable record") as error:
        site.build()
    use(site, name, ", " + re.search(r"Set (.*)\.\n", str(error.value))[1])
    count, expected = WITH_SETTINGS[name]
    assert site.build().manifest["domains"]["math"]["read"] == count
    assert site.texts() == list(dict.fromkeys(expected(shared(f"real/{name}").read_bytes())))
