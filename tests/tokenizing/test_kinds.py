import json
import shutil

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from molecule_assets import MoleculeError
from molecule_assets.tokenizing.stages import tasks as step
from tests.support import ONE_DOMAIN, hub, needing_hub, sentences

TEACHER = "data/teacher_math.jsonl"
MIXED = "这是一段中英混输的句子, （chinese and English, here are words.）"
KINDS = {
    "byte-bpe": "vocab_size = 400",
    "char-bpe": 'kind = "char-bpe"\nvocab_size = 200',
    "like t5": 'like = "google-t5/t5-small"\nvocab_size = 220',
    "like gpt2": 'like = "openai-community/gpt2"\nvocab_size = 400',
    "like bert": 'like = "google-bert/bert-base-uncased"\neos = "[SEP]"\nvocab_size = 250',
    "gpt2": 'path = "openai-community/gpt2"',
    "smollm2": 'path = "HuggingFaceTB/SmolLM2-135M-Instruct"',
    "t5": 'path = "google-t5/t5-small"',
    "roberta": 'path = "FacebookAI/roberta-base"',
}


def build(site, settings, texts):
    site.recipe(f"{ONE_DOMAIN}[tokenizer]\n{needing_hub(settings)}\n")
    site.write(TEACHER, texts)
    return site.build()


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_opens_in_transformers_with_our_ids_and_keeps_quoted_specials_as_text(site, kind):
    texts = [MIXED, "tab\there\nand a line", *sentences(60)]
    quoting = "</s> <s> <pad> [EOS] [SEP] <|endoftext|> <|im_end|> <|tool|> x</s>y"
    release = build(
        site, KINDS[kind] + '\nspecial_tokens = ["<|tool|>"]', [*texts, quoting, {"prompt": quoting, "response": "好"}]
    )
    loaded = AutoTokenizer.from_pretrained(release.tokenizer_path)
    *documents, quoted, _ = release.documents("math")
    assert [ids.tolist() for ids in documents] == [
        [*loaded(text, add_special_tokens=False)["input_ids"], loaded.eos_token_id] for text in texts
    ]
    assert (len(loaded), len(loaded("<|tool|>", add_special_tokens=False)["input_ids"])) == (release.vocab_size, 1)
    special = {number for number, token in loaded.added_tokens_decoder.items() if token.special}
    assert set(quoted[:-1].tolist()) & special <= {loaded.unk_token_id} - {loaded.eos_token_id}
    assert release.manifest["domains"]["math"]["sft"]["kept"] == 1


def test_like_keeps_the_pipeline_and_special_tokens_and_learns_chinese(site):
    release = build(site, KINDS["like t5"], sentences(200))
    ours, theirs = (AutoTokenizer.from_pretrained(name) for name in (release.tokenizer_path, "google-t5/t5-small"))
    definition = json.loads(site.files()["tokenizer/tokenizer.json"])
    original = json.loads(Tokenizer.from_pretrained("google-t5/t5-small").to_str())
    assert all(definition[part] == original[part] for part in ("normalizer", "pre_tokenizer", "decoder"))
    assert set(theirs.all_special_tokens) <= {token.content for token in ours.added_tokens_decoder.values()}
    ids = ours("河流 老师")["input_ids"]
    assert (ours.decode(ids), ids[-1], definition["model"]["type"]) == ("河流 老师</s>", 1, "Unigram")


def test_byte_bpe_gives_the_sentence_back_and_show_splits_it_readably(site, cli):
    release = build(site, KINDS["byte-bpe"], [MIXED, *sentences(50)])
    assert site.texts()[0] == MIXED
    assert release.manifest["domains"]["math"]["tokenizer_report"]["round_trip"] == 1
    pieces = [
        piece["text"] for piece in json.loads(cli("show", site.root, "--text", "老师鹤🙂 river", "--json"))["pieces"]
    ]
    assert pieces[-3:] == ["鹤", "🙂", " river"]
    assert "comes back exactly" in cli("show", site.root, "--text", MIXED)


def test_char_bpe_changes_width_and_spacing_and_says_so(site):
    release = build(site, KINDS["char-bpe"], [MIXED, "x²", "a\tb\nc"])
    assert site.texts() == ["这是一段中英混输的句子 ,  ( chinese and English , here are words . )", "x 2", "a\tb\nc"]
    assert release.manifest["domains"]["math"]["tokenizer_report"]["round_trip"] == pytest.approx(1 / 3, abs=0.001)
    assert any("lossy" in notice and "comes back as" in notice for notice in site.notices)


def test_char_bpe_has_tab_and_newline_whatever_its_corpus_and_reports_unknowns_on_held_out_text(site):
    site.recipe('val_fraction = 0.5\n[domains.math]\n[tokenizer]\nkind = "char-bpe"')
    site.write(TEACHER, [f"a{chr(0x4E00 + n)}" for n in range(40)])
    report = site.build().manifest["domains"]["math"]["tokenizer_report"]
    assert {"\t", "\n", "[UNK]"} <= json.loads(site.files()["tokenizer/tokenizer.json"])["model"]["vocab"].keys()
    assert (report["held_out"], report["unknown_rate"], report["bytes_per_token"], report["round_trip"]) == (
        True,
        0.5,
        2,
        0,
    )


def test_truncation_padding_and_bos_settings_do_not_reach_the_bins(site):
    tokenizer = Tokenizer.from_pretrained(hub("FacebookAI/roberta-base"))
    expected = tokenizer.encode(text := "one two three four five six", add_special_tokens=False).ids
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=64)
    site.write("t.json", tokenizer.to_str())
    assert build(site, 'path = "t.json"', [text]).tokens("math").tolist() == [*expected, 2]


@pytest.mark.parametrize("kind", ["gpt2", "like gpt2"])
def test_what_was_downloaded_is_kept_so_later_builds_need_no_network(site, monkeypatch, kind):
    build(site, KINDS[kind], sentences(50))
    monkeypatch.setattr(step, "download", lambda *arguments: pytest.fail("downloaded again"))
    site.append(TEACHER, ["more"])
    if kind == "gpt2":
        shutil.rmtree(site.root / "build/objects")
    assert site.build(retrain=kind != "gpt2").pad_id is None
    assert site.texts()[-1] == "more"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('path = "my_tokenizer"', "no such file"),
        ('path = "a"\nlike = "b"', "only one of"),
        ('special_tokens = ["a"]', "also ordinary text"),
        ('kind = "char-bpe"\nvocab_size = 20', "at least"),
    ],
)
def test_bad_tokenizer_settings_are_named(site, settings, message):
    with pytest.raises(MoleculeError, match=message):
        build(site, settings, ["a b"])
