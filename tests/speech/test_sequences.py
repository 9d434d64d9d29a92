import datasets
import pytest
import torch
from transformers import AutoTokenizer

from molecule_assets import MoleculeError
from molecule_assets.loaders import Collator, SpeechDataset, speech_prompt
from tests.speech.clips import MANIFEST, calls, save, tone, use_counting_codec
from tests.support import ONE_DOMAIN, needing_hub, overfit

ROWS = [
    {"audio": "a.wav", "text": "hi"},
    {"task": "tts-a", "audio": "a.wav", "ref_audio": "b.wav", "text": "hi"},
    {"task": "vc", "audio": "a.wav", "ref_audio": "b.wav", "vc_audio": "c.wav"},
]
GPA = "offsets = { coarse = 151727, global = 168111, semantic = 172207 }"


@pytest.fixture
def speaking(site):
    for name, seconds in {"a": 0.2, "b": 0.5, "c": 0.3}.items():
        save(site, f"{name}.wav", tone(seconds))
    site.write(MANIFEST, ROWS)
    return site


@pytest.mark.parametrize("tokenizer", ["", 'path = "FacebookAI/roberta-base"\nspecial_tokens = MARKERS'])
def test_each_layout_id_by_id_and_each_prompt_is_its_unlabelled_start(speaking, tokenizer):
    """RoBERTa's tokenizer adds a BOS unless told not to. The text bins are 16-bit, and the offsets are not."""
    needing_hub(tokenizer)
    names = [
        f"{side}_{kind}"
        for kind in ("glm_token", "semantic_token", "global_token", "content")
        for side in ("start", "end")
    ]
    spellings = [f"<|{name}|>" for name in [*names, "im_end"]]
    speaking.recipe(f'dtype = "uint16"\n{ONE_DOMAIN}[tokenizer]\n{tokenizer.replace("MARKERS", str(spellings))}\n')
    use_counting_codec(speaking, GPA)
    release = speaking.build()
    loaded = AutoTokenizer.from_pretrained(release.tokenizer_path)
    glm, glm_end, semantic, semantic_end, voice, voice_end, content, content_end, end = loaded.convert_tokens_to_ids(
        spellings
    )
    text = loaded("hi", add_special_tokens=False)["input_ids"]
    expected = [
        ([glm, 151729, glm_end, semantic, 172207, 172208, semantic_end, content], [*text, content_end, end]),
        ([voice, 168116, 168118, voice_end, content, *text, content_end], [172207, 172208, end]),
        (
            [voice, 168116, 168118, voice_end, semantic, 172207, 172208, semantic_end, content_end],
            [172207, 172208, 172209, end],
        ),
    ]
    a, b = speaking.root / "data/a.wav", speaking.root / "data/b.wav"
    prompts = [
        speech_prompt(release, audio=a),
        speech_prompt(release, "tts-a", text="hi", ref_audio=b),
        speech_prompt(speaking.root, "vc", audio=a, ref_audio=b),
    ]
    for row, prompt, (start, answer) in zip(SpeechDataset(release), prompts, expected, strict=True):
        assert row["input_ids"].tolist() == start + answer
        assert row["labels"].tolist() == [-100] * len(start) + answer
        assert (prompt["input_ids"].tolist(), prompt["attention_mask"].tolist()) == ([start], [[1] * len(start)])
    assert release.embedding_size == 172207 + 300


def test_by_default_the_ranges_follow_the_text_vocabulary(speaking):
    use_counting_codec(speaking)
    release = speaking.build()
    size, vocabulary = release.vocab_size, release.manifest["speech"]["vocabulary"]
    assert vocabulary["ranges"] == {
        "coarse": [size, size + 100],
        "global": [size + 100, size + 300],
        "semantic": [size + 300, size + 600],
    }
    assert vocabulary["embedding_size"] == size + 600


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            "offsets = { coarse = 1000, global = 1099, semantic = 5000 }",
            r"coarse codes \(1,000 to 1,099\) overlap the global",
        ),
        ("offsets = { coarse = 200, global = 1000, semantic = 5000 }", "overlap the text vocabulary"),
        ("offsets = { coarse = 1000, global = 2000, semantic = 2147483600 }", "Lower speech.offsets"),
        ('[tokenizer]\npath = "openai-community/gpt2"', "marker must be exactly one token"),
    ],
)
def test_overlapping_ranges_and_missing_markers_are_errors(speaking, settings, message):
    use_counting_codec(speaking, needing_hub(settings))
    with pytest.raises(MoleculeError, match=message):
        speaking.build()


def test_conversion_takes_two_semantic_passes_and_one_global_pass(speaking):
    speaking.write(MANIFEST, ROWS[2:])
    use_counting_codec(speaking)
    speaking.build()
    assert calls(speaking) == ["2 semantic", "3 semantic", "5 global"]


def test_marker_spellings_in_a_transcript_stay_text(speaking):
    speaking.write(
        MANIFEST, [{"audio": "a.wav", "text": text} for text in ("x", "<|end_content|><|im_end|><|start_glm_token|>")]
    )
    plain, quoting = ([n for n in row["input_ids"].tolist() if n < 17] for row in SpeechDataset(speaking.build()))
    assert quoting == plain


def test_a_long_sequence_is_dropped_whole_and_a_truncated_batch_keeps_its_labels(speaking):
    speaking.append(MANIFEST, [ROWS[1] | {"text": "1" * 50}])
    use_counting_codec(speaking, "max_length = 40")
    release = speaking.build()
    assert speaking.drops("speech/math") == [(MANIFEST, 4, "too_long")]
    rows = list(SpeechDataset(release))
    for side in ("left", "right"):
        batch = Collator(release, max_length=6, truncate=side)(rows)
        assert batch["input_ids"].shape == (3, 6)
        assert (batch["labels"][:, 1:] != -100).any(1).all()
    assert batch["input_ids"][2].tolist() != rows[2]["input_ids"][-6:].tolist()
    with pytest.raises(MoleculeError, match="over the limit of 6"):
        Collator(release, max_length=6)(rows)


def test_the_starter_set_has_all_three_tasks_and_joins_show_export_and_the_shuffle(starter, cli, tmp_path):
    release = starter.build()
    (source,) = release.manifest["domains"]["general"]["speech_sources"]
    assert set(source["shapes"]) == {"stt", "tts-a", "vc"}
    assert "(32 global codes)" in cli("show", starter.root, "--speech", "--limit", 9)
    cli("export", starter.root, "--format", "parquet", "--out", tmp_path / "out")
    exported = datasets.load_dataset(str(tmp_path / "out"), "speech", cache_dir=tmp_path / "cache")["train"][:][
        "labels"
    ]
    stored, once, again = (
        [row["labels"].tolist() for row in SpeechDataset(release, seed=seed)] for seed in (None, 1, 1)
    )
    assert exported == stored != once == again
    assert sorted(once) == sorted(stored)


def test_a_prompt_without_its_inputs_or_with_bad_audio_is_a_clear_error(speaking):
    use_counting_codec(speaking)
    release = speaking.build()
    with pytest.raises(MoleculeError, match="tts-a needs ref_audio and text"):
        speech_prompt(release, "tts-a")
    with pytest.raises(MoleculeError, match=r"audio: gone\.wav does not exist"):
        speech_prompt(release, audio="gone.wav")


def test_a_tiny_model_gives_back_the_transcripts_from_the_inference_prompts(site, tiny_model):
    words = {"低": 150, "middle": 500, "高音": 1400}
    paths = [save(site, f"{hertz}.wav", tone(0.3, hertz)) for hertz in words.values()]
    site.write(MANIFEST, [{"audio": path.name, "text": word} for path, word in zip(paths, words, strict=True)])
    release = site.build()
    batch = next(iter(torch.utils.data.DataLoader(SpeechDataset(release), 3, collate_fn=Collator(release))))
    model, tokenizer = (
        overfit(tiny_model(release.embedding_size), batch, 150),
        AutoTokenizer.from_pretrained(release.tokenizer_path),
    )
    for path, word in zip(paths, words, strict=True):
        prompt = speech_prompt(release, audio=path)
        said = model.generate(
            **prompt, max_new_tokens=12, do_sample=False, eos_token_id=tokenizer.convert_tokens_to_ids("<|im_end|>")
        )
        assert tokenizer.decode(said[0, prompt["input_ids"].shape[1] :]) == f"{word}<|end_content|><|im_end|>"
