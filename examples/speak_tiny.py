"""Have a tiny model learn a few utterances by heart, and say one: speak_tiny.py PROJECT TEXT VOICE OUT.

The project must have been built with a codec that decodes, such as Mimi. The model cannot say anything new.
"""

import argparse

import soundfile
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from molecule_assets import open_release
from molecule_assets.loaders import Collator, SpeechDataset, decode_speech, speech_prompt

MOST_UTTERANCES, MOST_STEPS = 8, 500


def learn_by_heart(model: LlamaForCausalLM, batch: dict[str, torch.Tensor]) -> int:
    """Train until every labelled token is the model's first choice by a wide margin, and return the steps taken."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for step in range(MOST_STEPS):
        logits = model(batch["input_ids"], attention_mask=batch["attention_mask"]).logits
        losses = torch.nn.functional.cross_entropy(logits[:, :-1].mT, batch["labels"][:, 1:], reduction="none")
        if losses.max() < 0.5:
            return step
        (losses.sum() / (batch["labels"] != -100).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
    raise SystemExit(f"It had not learnt them after {MOST_STEPS} steps. Try fewer or shorter utterances.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project")
    parser.add_argument("text", help="the transcript of one of its first tts-a examples")
    parser.add_argument("voice", help="that example's ref_audio")
    parser.add_argument("out", help="the WAV file to write")
    arguments = parser.parse_args()

    release = open_release(arguments.project)
    examples = SpeechDataset(release, tasks="tts-a")
    batch = Collator(release)([examples[number] for number in range(min(len(examples), MOST_UTTERANCES))])
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "intermediate_size": 192, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=release.embedding_size, **sizes))
    print(f"It learnt {len(batch['labels'])} utterances in {learn_by_heart(model, batch)} steps.")

    prompt = speech_prompt(release, "tts-a", text=arguments.text, ref_audio=arguments.voice)
    end = release.manifest["speech"]["vocabulary"]["markers"]["<|im_end|>"]
    ids = model.eval().generate(**prompt, max_new_tokens=batch["labels"].shape[1], eos_token_id=end, pad_token_id=end)
    speech = decode_speech(release, ids)
    soundfile.write(arguments.out, speech.audio, speech.sample_rate)
    print(f"Wrote {len(speech.audio) / speech.sample_rate:.1f} s to {arguments.out}")


if __name__ == "__main__":
    main()
