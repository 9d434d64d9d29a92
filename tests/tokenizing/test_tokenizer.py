import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

from molecule_assets import MoleculeError
from molecule_assets.tokenizing import encoder
from molecule_assets.tokenizing.stages.sample import share_budget
from tests.support import ONE_DOMAIN, sentences

TEACHER = "data/teacher_math.jsonl"


def tokenizer_of(site):
    return site.files()["tokenizer/tokenizer.json"]


def word_tokenizer(site, words, **roles):
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    site.write("mine/tokenizer.json", tokenizer.to_str())
    site.write("mine/tokenizer_config.json", json.dumps(roles))


def test_transformers_loads_it_with_every_role_and_gives_our_ids(site):
    site.recipe(ONE_DOMAIN + "[tokenizer]\nvocab_size = 330")
    site.write(TEACHER, texts := sentences(50))
    release = site.build()
    loaded = AutoTokenizer.from_pretrained(release.tokenizer_path)
    roles = {role: f"[{role.upper()}]" for role in ("pad", "eos", "sep", "bos", "cls", "mask", "unk")}
    assert {role: getattr(loaded, f"{role}_token") for role in roles} == roles
    assert len(loaded) == release.vocab_size == 330
    for marker in ("<|im_start|>", "<|im_end|>", "<|start_glm_token|>", "<|end_content|>"):
        assert len(loaded(marker)["input_ids"]) == 1
    assert release.tokens("math").tolist() == [
        n for text in texts for n in [*loaded(text)["input_ids"], loaded.eos_token_id]
    ]


def test_a_corpus_too_small_for_the_vocabulary_builds_and_says_so(site):
    site.write(TEACHER, ["hello hello"])
    assert site.build().vocab_size < 300
    assert any("too small for a vocabulary of 40,960" in notice for notice in site.notices)


def test_a_vocabulary_too_small_for_the_bytes_is_refused(site):
    site.recipe(ONE_DOMAIN + "[tokenizer]\nvocab_size = 100")
    site.write(TEACHER, ["a"])
    with pytest.raises(MoleculeError, match="at least 273"):
        site.build()


def test_it_is_kept_until_the_user_asks(site):
    site.write(TEACHER, sentences(30))
    site.build()
    first = tokenizer_of(site)
    site.append(TEACHER, ["zebra zebra zebra"])
    site.build()
    assert tokenizer_of(site) == first
    site.build(retrain=True)
    assert b"zebra" in tokenizer_of(site)
    site.append("molecule.toml", "[tokenizer]\nvocab_size = 280\n")
    assert site.build().vocab_size == 280


def test_on_change_retrains_with_the_corpus(site):
    site.recipe(ONE_DOMAIN + '[tokenizer]\nretrain = "on-change"')
    site.write(TEACHER, sentences(30))
    site.build()
    site.append(TEACHER, ["zebra zebra zebra"])
    site.build()
    assert b"zebra" in tokenizer_of(site)


def test_a_corpus_grown_tenfold_stops_the_build_and_both_ways_on_work(site):
    site.write(TEACHER, sentences(3))
    site.build()
    first = tokenizer_of(site)
    site.append(TEACHER, sentences(60, seed=1))
    with pytest.raises(MoleculeError, match=r"(?s)--retrain-tokenizer.*copy (build/\S+) to my_tokenizer") as error:
        site.build()
    shutil.copytree(site.root / str(error.value).split("copy ")[1].split()[0], site.root / "my_tokenizer")
    site.recipe(ONE_DOMAIN + '[tokenizer]\npath = "my_tokenizer"')
    site.build()
    assert tokenizer_of(site) == first
    site.recipe(ONE_DOMAIN)
    site.build(retrain=True)
    assert tokenizer_of(site) != first


def test_the_validation_split_is_not_trained_on(site):
    site.recipe("val_fraction = 0.5\n[domains.math]")
    words = [letter * 9 for letter in "abcdefghijklmnopqrst"]
    site.write(TEACHER, words)
    site.build()
    vocabulary = json.loads(tokenizer_of(site))["model"]["vocab"]
    assert 0 < len(site.texts()) < len(words)
    assert [word for word in words if word in vocabulary] == site.texts()


def test_the_budget_follows_the_weights_and_small_domains_pass_on_the_rest():
    assert share_budget(100, [1000, 1000, 1000], [2, 1, 1]) == [50, 25, 25]
    assert share_budget(100, [1000, 10, 1000, 1000], [2, 1, 1, 0]) == [60, 10, 30, 0]


def test_training_reads_no_more_than_its_budget(site):
    site.recipe(ONE_DOMAIN + "[tokenizer]\nsample_bytes = 5000")
    site.write(TEACHER, sentences(1000))
    assert 4500 < site.build().manifest["tokenizer"]["sample_bytes"] < 5200


def test_text_from_another_script_round_trips(site):
    site.write(TEACHER, ["plain English words, over and over"] + [f"line {n} of English" for n in range(9)])
    site.build()
    site.append(TEACHER, ["鹤🙂"])
    site.build()
    assert site.texts()[-1] == "鹤🙂"


def test_id_70000_reads_back_and_16_bits_refuse_it(site):
    word_tokenizer(site, ["?", "<end>", *(f"w{n}" for n in range(2, 70001))], eos_token="<end>")
    site.write(TEACHER, ["w70000 w2"])
    site.recipe(ONE_DOMAIN + '[tokenizer]\npath = "mine"')
    site.build()
    assert np.fromfile(site.current / "math.bin", "<i4").tolist() == [70000, 2, 1]
    site.recipe('dtype = "uint16"\n' + ONE_DOMAIN + '[tokenizer]\npath = "mine"')
    with pytest.raises(MoleculeError, match=r'ids up to 70,000. Set dtype = "int32"'):
        site.build()


def test_a_tokenizer_that_fastokens_refuses_falls_back_and_keeps_its_eos_out_of_the_text(site):
    word_tokenizer(site, ["?", "<end>", "a"], eos_token="<end>")
    site.write(TEACHER, ["a <end> a"])
    site.recipe(ONE_DOMAIN + '[tokenizer]\npath = "mine/tokenizer.json"')
    assert site.build().tokens("math").tolist() == [2, 0, 2, 1]
    assert any("slower tokenizers library: fastokens cannot load" in notice for notice in site.notices)


def test_wrong_ids_from_the_fast_encoder_are_noticed_and_never_released(site, monkeypatch):
    right = encoder.Encoder._encode_fast
    monkeypatch.setattr(
        encoder.Encoder, "_encode_fast", lambda self, texts: (right(self, texts)[0] + 1, right(self, texts)[1])
    )
    site.write(TEACHER, texts := sentences(5))
    site.build()
    assert site.texts() == texts
    assert any("gave other ids" in notice for notice in site.notices)


def test_a_tokenizer_with_no_eos_asks_for_one(site):
    word_tokenizer(site, ["?", "stop", "a"])
    site.write(TEACHER, ["a"])
    site.recipe(ONE_DOMAIN + '[tokenizer]\npath = "mine"\n')
    with pytest.raises(MoleculeError, match="Set eos under"):
        site.build()
    site.append("molecule.toml", 'eos = "stop"')
    assert site.build().tokens("math").tolist() == [2, 1]


def test_a_file_that_is_no_tokenizer_is_named(site):
    site.write("mine.json", "{}")
    site.write(TEACHER, ["a"])
    site.recipe(ONE_DOMAIN + '[tokenizer]\npath = "mine.json"')
    with pytest.raises(MoleculeError, match=r"mine\.json: cannot be loaded as a tokenizer"):
        site.build()
