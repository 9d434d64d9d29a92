"""Scoring on a vLLM server, for which a stand-in answers."""

import shutil

import pytest
import torch
from tokenizers import Tokenizer

import molecule_assets
from molecule_assets import MoleculeError
from molecule_assets.loaders import Collator, SFTDataset
from tests.asking.standin import asked, sums
from tests.logprobs.teachers import as_vllm, save_tiny_teacher

WINDOWS = 2 * 17 + 12


def serve(site, teacher, settings="", tables="", price=0):
    teacher.reply = as_vllm(site.model, Tokenizer.from_file(str(site.root / "teacher/tokenizer.json")))
    table = f'[teachers.big]\nurl = "{teacher.url}"\nmodel = "big"\nprice = {{ input = {price}, output = {price} }}\n'
    site.configure(settings, table + tables, source='teacher = "big"')


def by_id(release):
    batch = Collator()(list(SFTDataset(release, logprobs=True)))
    spread = torch.zeros(*batch["labels"].shape, release.vocab_size)
    return spread.scatter_add(2, batch["teacher_ids"].long(), batch["teacher_probs"]), batch["teacher_rest"]


def test_a_server_gives_the_same_values_as_the_model_itself(scored, teacher, trained_tokenizer):
    scored.model = save_tiny_teacher(scored.root / "teacher", trained_tokenizer, padding=0)
    scored.configure("top_k = 20")
    local = by_id(scored.build())
    serve(scored, teacher)
    for found, expected in zip(by_id(scored.build()), local, strict=True):
        assert torch.allclose(found, expected, rtol=0.07, atol=1e-6) and (found == expected).float().mean() > 0.99
    assert len(teacher.bodies) == WINDOWS and not (scored.root / "data/answers").exists()


def test_the_ids_of_padded_embeddings_go_to_the_rest(scored, teacher):
    serve(scored, teacher)
    probs, rest = by_id(scored.build())
    with torch.no_grad():
        batch = Collator()(list(SFTDataset(scored.root)))
        padded = scored.model(batch["input_ids"]).logits.softmax(-1)[:, :-1, probs.shape[-1] :].sum(-1)
    is_scored = batch["labels"][:, 1:] != -100
    assert padded[is_scored].max() > 0.3 and (rest[:, 1:] >= 0.96 * padded)[is_scored].all()


def changed(reply, change):
    def with_the_change(body, request):
        response = reply(body, request)
        response["choices"][0]["prompt_logprobs"] = change(response["choices"][0]["prompt_logprobs"])
        return response

    return with_the_change


def with_values(**values):
    return lambda entries: [entry and {token: found | values for token, found in entry.items()} for entry in entries]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entries: None, "has no prompt_logprobs"),
        (lambda entries: [None, *entries], "distributions for"),
        (lambda entries: [*entries[1:], None], "lacks the id that was sent"),
        (with_values(logprob=2.5), "not log-probabilities"),
        (with_values(decoded_token=None), "spells no token"),
        (with_values(decoded_token="other"), 'is not the release\'s(.|\n)*path = "big"'),
    ],
)
def test_a_reply_that_is_not_of_our_ids_stops_the_build(scored, teacher, change, message):
    serve(scored, teacher)
    teacher.reply = changed(teacher.reply, change)
    with pytest.raises(MoleculeError, match=message):
        scored.build()


def test_a_top_k_over_the_server_s_limit_names_its_flag(scored, teacher):
    serve(scored, teacher, "top_k = 32")
    with pytest.raises(MoleculeError, match=r"max allowed: 20.*--max-logprobs"):
        scored.build()


def test_a_server_with_a_price_is_under_the_rules_of_ask(scored, teacher):
    serve(scored, teacher, price=1000)
    with pytest.raises(MoleculeError, match=rf"Scoring {WINDOWS} windows with big could cost.*Nothing was sent"):
        scored.build()
    planned = molecule_assets.ask(scored.root, dry_run=True)
    assert (planned.most_requests, teacher.bodies) == (WINDOWS, [])

    serve(scored, teacher, tables="[ask]\nmax_requests = 10", price=1000)
    for _ in range(2):
        with pytest.raises(MoleculeError, match=f"{WINDOWS - 10} windows must wait"):
            scored.build()
    with pytest.raises(MoleculeError, match=f"{WINDOWS - 15} windows must wait"):
        molecule_assets.ask(scored.root, max_requests=5)
    result = molecule_assets.ask(scored.root)
    assert result.requests == WINDOWS - 15 and 0 < result.cost < planned.most_cost
    assert len(teacher.bodies) == WINDOWS
    assert sum(len(body["prompt"]) + 1 for body in teacher.bodies) / 1000 <= planned.most_cost

    release = scored.current.name
    shutil.rmtree(scored.root / "build")
    assert scored.build().id == release and len(teacher.bodies) == WINDOWS


def test_what_is_asked_and_then_scored_is_all_in_the_run_s_totals(scored, teacher):
    serve(scored, teacher, price=1000)
    molecule_assets.ask(scored.root)
    score, _ = teacher.reply, teacher.taken()
    teacher.reply = lambda body, request: f"So: {asked(body)}" if "messages" in body else score(body, request)
    scored.write("data/prompts_asked.jsonl", sums(3))
    scored.append("molecule.toml", '\n[domains.asked]\nask = [{ teacher = "big" }]\n')
    assert "Scoring the answers that are still to come" in molecule_assets.ask(scored.root, dry_run=True).plan
    result = molecule_assets.ask(scored.root)
    scored_tokens = sum(len(body["prompt"]) + 1 for body in teacher.bodies if "prompt" in body)
    assert result.requests == len(teacher.bodies) >= 6
    assert result.cost == pytest.approx((3 * 30 + scored_tokens) / 1000)
