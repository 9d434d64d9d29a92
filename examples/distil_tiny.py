"""Train a tiny student on a teacher's stored log-probabilities, and on the tokens alone: distil_tiny.py FOLDER TEXT...

Each student is then compared with the teacher on held-out text, by the KL divergence over the whole vocabulary.
"""

import argparse
import json
from itertools import islice
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import molecule_assets
from molecule_assets.loaders import MixedTokenDataset, distillation_loss

TEACHER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEQ_LEN, BATCH_SIZE = 64, 4
HELD_OUT_TOKENS = 2000


def build(folder: Path, texts: list[Path], paragraphs: int) -> molecule_assets.Release:
    sources = ", ".join(
        f'{{ path = {json.dumps(str(path.resolve()))}, split = "blank-line", limit = {paragraphs} }}' for path in texts
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "molecule.toml").write_text(
        f"val_fraction = 0.1\n[domains.text]\nraw = [{sources}]\n[filter]\nmin_chars = 200\nmax_chars = 1000\n"
        f'[tokenizer]\npath = "{TEACHER}"\n[logprobs]\nmodel = "{TEACHER}"\nshards = ["bin"]\n'
    )
    return molecule_assets.build(folder)


def train(release: molecule_assets.Release, seed: int, steps: int, *, from_the_teacher: bool) -> torch.nn.Module:
    """With one seed, both students start from the same weights and see the same batches."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 2, "num_attention_heads": 2}
    student = LlamaForCausalLM(LlamaConfig(vocab_size=release.vocab_size, tie_word_embeddings=True, **sizes))
    optimizer = torch.optim.AdamW(student.parameters(), lr=5e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    mix = MixedTokenDataset(release, SEQ_LEN, seed=seed, logprobs=from_the_teacher)
    for batch in islice(mix.loader(BATCH_SIZE), steps):
        if from_the_teacher:
            loss = distillation_loss(student(batch["input_ids"]).logits, batch)
        else:
            loss = student(**batch).loss
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return student.eval()


@torch.no_grad()
def logprobs_of(model: torch.nn.Module, documents: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([model(ids[None]).logits[0, :-1].log_softmax(-1) for ids in documents])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the project")
    parser.add_argument("texts", type=Path, nargs="+", help="text files, or folders of them")
    parser.add_argument("--paragraphs", type=int, default=250, help="from each, since the teacher is slow on a CPU")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()

    release = build(arguments.folder, arguments.texts, arguments.paragraphs)
    documents = islice(release.documents("text", "val"), HELD_OUT_TOKENS // SEQ_LEN)
    held_out = [torch.tensor(ids[:SEQ_LEN].tolist()) for ids in documents]
    teacher = logprobs_of(AutoModelForCausalLM.from_pretrained(TEACHER, dtype=torch.float32), held_out)
    print(f"{len(release.tokens('text')):,} tokens to train on. KL from the teacher on {len(teacher):,} held out:")
    for seed in range(arguments.seeds):
        divergences = []
        for from_the_teacher in (False, True):
            student = logprobs_of(train(release, seed, arguments.steps, from_the_teacher=from_the_teacher), held_out)
            divergences.append(torch.nn.functional.kl_div(student, teacher, reduction="batchmean", log_target=True))
        print(f"seed {seed}: tokens alone {divergences[0]:.3f}, log-probabilities {divergences[1]:.3f}", flush=True)


if __name__ == "__main__":
    main()
