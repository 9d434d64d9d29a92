"""A record that is dropped can stop nothing."""

import json
import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from molecule_assets import MoleculeError
from tests.support import ONE_DOMAIN, sentences

TEACHER = "data/teacher_math.jsonl"
TURN = "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>' }}"
PROMPT = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
# Each is fine until it meets the word "odd".
TEMPLATES = {
    "refuses": "{% if 'odd' in messages[-1].content %}{{ raise_exception('no') }}{% endif %}",
    "divides by zero": "{% if 'odd' in messages[-1].content %}{{ 1 / 0 }}{% endif %}",
}


def use_template(site, template, more=""):
    site.write(TEACHER, sentences(9))
    shutil.copytree(site.build().tokenizer_path, site.root / "mine")
    config = json.loads((site.root / "mine/tokenizer_config.json").read_text())
    site.write("mine/tokenizer_config.json", json.dumps(config | {"chat_template": template}))
    site.recipe(f'{ONE_DOMAIN}[tokenizer]\npath = "mine"\n[sft]\ntemplate = "tokenizer"\n{more}')


@pytest.mark.parametrize("fault", TEMPLATES)
@pytest.mark.parametrize("dropped_by", ["[filter]\nmax_chars = 802", "[dedup]\nnear = true"])
def test_a_conversation_that_the_template_fails_on_is_listed_only_if_it_is_kept(site, fault, dropped_by):
    use_template(site, TEMPLATES[fault] + "{% for m in messages %}" + TURN + "{% endfor %}" + PROMPT)
    answer = " ".join(sentences(40))[:800]
    site.write(TEACHER, [{"prompt": "问", "response": answer}, {"prompt": "问", "response": answer + " odd"}])
    site.build()
    assert site.drops("sft/math") == [(TEACHER, 2, "template_refused")]
    site.append("molecule.toml", dropped_by)
    sft = site.build().manifest["domains"]["math"]["sft"]
    assert (sft["read"], sft["kept"], len(site.drops())) == (1, 1, 1)


def test_a_tokenizer_with_no_template_serves_once_every_conversation_is_filtered(site):
    use_template(site, None, "[filter]\nmin_chars = 5")
    site.write(TEACHER, ["a document", {"prompt": "问", "response": "答"}])
    site.build()
    assert site.texts() == ["a document"]


def test_a_filtered_text_that_the_tokenizer_cannot_encode_stops_nothing(site):
    tokenizer = Tokenizer(models.WordLevel({"<end>": 0, "a": 1}, "no such token"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    site.write("mine.json", tokenizer.to_str())
    site.write(TEACHER, ["a a", "unknown", "a"])
    site.recipe(f'{ONE_DOMAIN}[tokenizer]\npath = "mine.json"\neos = "<end>"\n[filter]\nmax_chars = 3\n')
    assert site.build().tokens("math").tolist() == [1, 1, 0, 1, 0]


def test_an_annotator_that_raises_on_a_dropped_record_stops_nothing(site, monkeypatch):
    monkeypatch.setattr(
        "molecule_assets.cleaning.annotators.repetition.repeated_share", lambda text: 1 / (len(text) - 2)
    )
    site.write(TEACHER, ["long enough", "ab", "abc"])
    site.append("molecule.toml", "[filter]\nmax_repetition = 0.5\n")
    with pytest.raises(MoleculeError, match=r"jsonl:2: the annotator repetition failed \(ZeroDivisionError"):
        site.build()
    site.append("molecule.toml", "min_chars = 3\n")
    site.build()
    assert [drop[1:] for drop in site.drops()] == [(2, "too_short"), (3, "repetitive")]
