import json
import random

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import Digits

from molecule_assets.tokenizing.encoder import Encoder
from molecule_assets.tokenizing.equal_patterns import for_the_fast_encoder
from tests.support import hub

PIECES = [*" \n\t\r\u00a0\u3000\x1c\x85'.,-$²½Ⅷ٣７0129aZé中〇", "  ", "\n\n", "'s", "'ll", "'S", "the", "\u0301", "😀"]
PIECES += ["\u180e", "\U00011de0", "\U00016ff4"]  # on which the libraries' tables of Unicode differ


@pytest.mark.parametrize("individual", [True, False])
def test_digits_and_byte_level_as_one_split_cut_and_encode_as_they_do_apart(tmp_path, individual):
    with open(hf_hub_download(hub("HuggingFaceTB/SmolLM2-135M-Instruct"), "tokenizer.json"), encoding="utf-8") as file:
        definition = json.load(file)
    definition["pre_tokenizer"]["pretokenizers"][0]["individual_digits"] = individual
    original = json.dumps(definition)
    rewritten = for_the_fast_encoder(original)
    assert '"Digits"' not in rewritten
    rng = random.Random(0)
    texts = ["".join(rng.choices(PIECES, k=rng.randint(1, 12))) for _ in range(5000)]
    characters = (chr(code) for code in range(0x20000) if not 0xD800 <= code < 0xE000)
    texts += [f"a  {number} x" for number in characters if len(Digits().pre_tokenize_str(f"a{number}")) == 2]
    texts.append("a byte that SmolLM2 has no token for: \U00040000")
    reference, other = Tokenizer.from_str(original), Tokenizer.from_str(rewritten)
    for text in texts:
        assert other.pre_tokenizer.pre_tokenize_str(text) == reference.pre_tokenizer.pre_tokenize_str(text)
    (tmp_path / "tokenizer.json").write_text(original)
    ids, lengths = Encoder(tmp_path, fast=True).encode(texts)
    expected = [encoding.ids for encoding in reference.encode_batch(texts, add_special_tokens=False)]
    assert [part.tolist() for part in np.split(ids, np.cumsum(lengths)[:-1])] == expected
