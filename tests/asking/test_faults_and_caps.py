"""Whatever a server does, no failure is trained on, no cap is passed, and the key stays where it is."""

import asyncio
import json
import random
from collections import Counter
from itertools import pairwise

import pytest
from aiohttp import web

from molecule_assets import MoleculeError
from tests.asking.standin import StandIn, ask, asked, completion, error, journal, run_of, standing, sums
from tests.support import ONE_DOMAIN, plain_bytes

KEY = "dummy/plain-words-only"


def project(site, teacher, count, entry="", tables="", **table):
    site.write("data/prompts_math.jsonl", sums(count))
    site.recipe(f'{ONE_DOMAIN}ask = [{{ teacher = "r1"{entry} }}]\n{teacher.table(**table)}{tables}')


def events(*choices, usage=None):
    lines = [{"model": "big", "choices": [choice]} for choice in choices] + [{"choices": [], "usage": usage}]
    return ": waiting\n\n" + "".join(f"data: {json.dumps(line)}\n\n" for line in lines)


class Chaos:
    """Four replies in ten are good. `billed` is the most that a provider could charge for them all."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.billed = 0.0

    async def __call__(self, body, request):
        faults = [
            lambda: error(429, "Slow down", {"Retry-After": "0.01"}),
            lambda: error(503, "Overloaded"),
            lambda: error(500, "BAD"),
            lambda: web.Response(text="<html>BAD gateway</html>"),
            lambda: web.Response(body=self.random.randbytes(50)),
            lambda: web.Response(text=json.dumps(completion("BAD"))[:-30]),
            lambda: web.Response(text=events({"delta": {"content": "BAD"}})),
            lambda: {"error": {"code": 502, "message": "BAD"}},
            lambda: {"choices": []},
            lambda: {"choices": [{"message": "BAD"}]},
            lambda: completion("BAD", "length", (20, 100)),
            lambda: completion("BAD", "content_filter"),
            lambda: completion("BAD", "insufficient_system_resource"),
            lambda: completion("", reasoning_content="BAD"),
            lambda: completion(None),
        ]
        draw = self.random.random()
        if draw < 0.4:
            self.billed += 0.04
            return f"Good {draw}"
        reply = self.random.choice(faults)()
        self.billed += 0 if getattr(reply, "status", 200) in (429, 503) else 0.04 if isinstance(reply, dict) else 0.22
        if draw < 0.45:
            await asyncio.sleep(60)
        if draw < 0.5:
            response = web.StreamResponse(headers={"Content-Length": "999"})
            await response.prepare(request)
            await response.write(json.dumps(completion("BAD")).encode())
            request.transport.close()
            return response
        return reply


@pytest.mark.parametrize("seed", range(2))
def test_under_random_faults_every_prompt_ends_answered_or_in_the_ledger(site, teacher, seed):
    project(site, teacher, 80, more="timeout = 0.5")
    teacher.reply = Chaos(seed)
    result = ask(site)
    site.build()
    answered = {text.partition("\n")[0] for text in site.texts()}
    rows = journal(site)
    in_ledger = {asked(rows[line - 1]["request"]) for file, line, _ in site.drops() if "answers" in file}
    assert sorted([*answered, *in_ledger]) == sorted(row["question"] for row in sums(80))
    assert all(text.partition("\n")[2].startswith("Good") for text in site.texts())
    assert standing(result) == (len(answered), len(in_ledger), 0) and in_ledger


@pytest.mark.parametrize("caps", [{"max_cost": 5}, {"max_requests": 37}])
def test_under_random_faults_the_caps_hold(site, teacher, caps):
    project(site, teacher, 200, more="timeout = 0.5")
    teacher.reply = Chaos(2)
    result = ask(site, **caps)
    assert 0 < teacher.reply.billed <= caps.get("max_cost", 99) and result.waiting
    assert len(teacher.bodies) <= result.requests <= caps.get("max_requests", 999)
    assert "stopped at its limit" in result.in_words()


def test_a_cap_is_used_up_although_each_request_reserves_far_more_than_it_costs(site, teacher):
    project(site, teacher, 100)
    worst = run_of(site).dry_run().most_cost / 100
    result = ask(site, max_cost=2)
    assert 2 - worst - 0.01 < 0.04 * len(teacher.bodies) == pytest.approx(result.cost) and result.cost <= 2


def test_a_dry_run_sends_nothing_and_no_run_can_cost_more_than_it_says(site, teacher):
    project(site, teacher, 10, ", samples = 2")
    planned = run_of(site).dry_run()
    assert (planned.most_requests, teacher.bodies, (site.root / "data/answers").exists()) == (20, [], False)
    teacher.reply = lambda body, request: completion("x", tokens=(len(asked(body).encode()) + 100, 100))
    assert planned.most_cost / 2 < ask(site).cost <= planned.most_cost


@pytest.mark.parametrize(("removed", "message"), [("max_tokens = 100", "no max_tokens"), ("price =", "no price")])
def test_a_cap_on_a_cost_that_is_not_known_is_refused(site, teacher, removed, message):
    project(site, teacher, 2)
    site.recipe((site.root / "molecule.toml").read_text().replace(removed, "" if "max" in removed else "#"))
    with pytest.raises(MoleculeError, match=message):
        ask(site, max_cost=10)
    assert teacher.bodies == []


def test_unattended_runs_share_one_budget_for_a_day(site, teacher):
    project(site, teacher, 30, tables="[ask]\nmax_requests = 8")
    assert standing(ask(site, is_attended=False, max_requests=5)) == (5, 0, 25)
    assert standing(ask(site, is_attended=False)) == standing(ask(site, is_attended=False)) == (8, 0, 22)
    spent = site.root / "data/answers/.spent.json"
    spent.write_text(json.dumps(json.loads(spent.read_text()) | {"day": "2020-01-01"}))
    assert standing(ask(site, is_attended=False)) == (16, 0, 14)
    assert standing(ask(site)) == (30, 0, 0)


@pytest.mark.parametrize(
    ("status", "message", "cause"),
    [
        (401, f"Incorrect API key provided: {KEY}", "refused the key.*Check the key in DUMMY_KEY"),
        (402, "Insufficient Balance", "no balance"),
        (429, "You exceeded your current quota, please check your plan and billing details.", "no balance"),
        (404, f"The model `big` does not exist for {KEY}.", 'does not know the model "big"'),
        (400, "Model Not Exist", 'does not know the model "big"'),
    ],
)
def test_a_fault_of_the_account_stops_the_run_at_once(site, teacher, monkeypatch, status, message, cause):
    monkeypatch.setenv("DUMMY_KEY", KEY + "\n")
    project(site, teacher, 50, more='concurrency = 4\nkey_env = "DUMMY_KEY"')
    teacher.reply = lambda body, request: "Fine." if len(teacher.bodies) <= 3 else error(status, message)
    with pytest.raises(MoleculeError, match=f"{cause}.* 3 answers") as raised:
        ask(site)
    assert len(teacher.bodies) <= 3 + 4 and len(journal(site)) == 3
    assert set(teacher.keys) == {f"Bearer {KEY}"} and KEY not in str(raised.value)


def test_a_server_that_is_down_or_fails_everything_stops_the_run(site, teacher):
    project(site, teacher, 200, more="concurrency = 2")
    teacher.reply = lambda body, request: error(400, "temperature must be under 2")
    with pytest.raises(MoleculeError, match=r"fails every request.*temperature must be under 2"):
        ask(site)
    assert len(teacher.bodies) < 25
    gone = StandIn()
    gone.close()
    project(site, gone, 3)
    with pytest.raises(MoleculeError, match="cannot be reached"):
        ask(site)


def test_a_redirect_is_not_followed(site, teacher):
    elsewhere = StandIn()
    project(site, teacher, 2)
    teacher.reply = lambda *_: web.Response(status=307, headers={"Location": f"{elsewhere.url}/chat/completions"})
    with pytest.raises(MoleculeError, match="redirects"):
        ask(site)
    elsewhere.close()
    assert elsewhere.bodies == []


def test_a_key_that_the_server_echoes_is_in_no_file(site, teacher, monkeypatch):
    monkeypatch.setenv("DUMMY_KEY", KEY)
    project(site, teacher, 2, more='key_env = "DUMMY_KEY"')
    echo = json.dumps(completion(f"You sent {KEY}")).replace("/", "\\/")
    teacher.reply = lambda body, _: web.Response(text=echo) if "0" in asked(body) else error(500, f"Oops at {KEY}")
    result = ask(site)
    site.build()
    assert standing(result) == (1, 1, 0) and KEY not in result.in_words()
    assert not [path for path in site.root.rglob("*") if path.is_file() and b"plain-words" in plain_bytes(path)]


def test_a_refused_prompt_is_never_asked_again_and_one_that_failed_is(site, teacher):
    project(site, teacher, 3, ", samples = 3", more="concurrency = 1")
    faults = {"0": error(400, "This model's maximum context length is 8 tokens."), "1": error(500, "Oops")}
    teacher.reply = lambda body, _: (
        web.Response(body=fault.body, status=fault.status)
        if (fault := faults.get(asked(body)[8])) is not None
        else "OK"
    )
    assert standing(ask(site)) == (1, 2, 0)
    assert Counter(asked(body)[8] for body in teacher.taken()) == {"0": 1, "1": 15, "2": 3}
    faults.clear()
    assert standing(ask(site)) == (2, 1, 0)
    assert Counter(asked(body)[8] for body in teacher.taken()) == {"1": 3}
    site.build()
    assert "maximum context length" in (site.current / "math.dropped.jsonl").read_text()


def test_fewer_are_sent_at_once_to_a_server_that_throttles(site, teacher):
    project(site, teacher, 200, more="concurrency = 64")

    async def reply(body, request):
        if teacher.in_flight > 8:
            return error(429, "Too many requests")
        await asyncio.sleep(0.02)
        return "OK"

    teacher.reply = reply
    assert standing(ask(site)) == (200, 0, 0)
    assert len(teacher.bodies) < 400


def test_nothing_is_sent_for_as_long_as_the_server_asks(site, teacher):
    project(site, teacher, 20)
    teacher.reply = lambda *_: error(429, "Wait", {"Retry-After": "1"}) if len(teacher.bodies) == 1 else "OK"
    assert ask(site, max_cost=0.6).cost > 0  # which has room for one in flight, while the other senders wait
    assert teacher.times[1] - teacher.times[0] >= 1


def test_a_server_that_asks_for_a_very_long_wait_stops_the_run(site, teacher):
    project(site, teacher, 2)
    teacher.reply = lambda *_: error(429, "Come back tomorrow", {"Retry-After": "86400"})
    with pytest.raises(MoleculeError, match="takes no more requests for now"):
        ask(site)


def test_a_server_that_passes_max_tokens_is_reckoned_with_from_then_on(site, teacher):
    project(site, teacher, 20, more="concurrency = 1")
    teacher.reply = lambda *_: completion("Long.", tokens=(0, 1000))
    assert ask(site, max_cost=7).cost == 6


@pytest.mark.parametrize(
    ("status", "message"),
    [(403, "Your account has been flagged"), (400, "max_tokens is too large: the maximum context length is 64")],
)
def test_a_server_that_refuses_everything_has_not_refused_the_prompts(site, teacher, status, message):
    project(site, teacher, 30)
    answer, teacher.reply = teacher.reply, lambda *_: error(status, message)
    with pytest.raises(MoleculeError):
        ask(site)
    teacher.reply = answer
    assert standing(ask(site)) == (30, 0, 0)


def test_prompts_that_always_fail_keep_no_other_from_being_asked(site, teacher):
    project(site, teacher, 60, more="concurrency = 1")
    teacher.reply = lambda body, _: error(500, "Oops") if int(asked(body).split()[2]) % 2 == 0 else "OK"
    assert [standing(ask(site, max_requests=3)) for _ in range(2)] == [(0, 1, 59), (1, 2, 57)]
    assert standing(ask(site)) == standing(ask(site)) == (30, 30, 0)


def test_a_reply_that_cannot_be_used_is_the_teacher_s_failure_and_is_paid_for_once(site, teacher):
    project(site, teacher, 2)
    teacher.reply = lambda body, _: completion("\ud83d") if "0" in asked(body) else completion("", tool_calls=[{}])
    assert standing(ask(site)) == (0, 2, 0)
    assert len(teacher.bodies) == 2


def test_the_journal_is_synced_after_its_last_line(site, teacher, monkeypatch):
    project(site, teacher, 5)
    sizes = []
    monkeypatch.setattr(
        "molecule_assets.distilling.asking.journal.sync", lambda path: sizes.append(path.stat().st_size)
    )
    ask(site)
    assert sizes[-1] == (site.root / "data/answers/math/r1.jsonl").stat().st_size


@pytest.mark.parametrize("limit", ["requests_per_minute = 600", "tokens_per_minute = 18_000"])
def test_the_recipe_s_rates_are_kept(site, teacher, limit):
    project(site, teacher, 8, more=limit)
    ask(site)
    assert sum(later - earlier for earlier, later in pairwise(teacher.times)) > 0.5


def test_a_streamed_reply_is_put_together(site, teacher):
    project(site, teacher, 1, params="stream = true, max_tokens = 100")
    deltas = [{"reasoning_content": "想"}, {"reasoning_content": "一想"}, {"content": "是"}, {"content": "一\u2028。"}]
    stream = events(
        *({"delta": delta} for delta in deltas),
        {"delta": {}, "finish_reason": "stop"},
        usage={"prompt_tokens": 5, "completion_tokens": 4},
    )
    teacher.reply = lambda *_: web.Response(text=stream + "data: [DONE]\n\n", content_type="text/event-stream")
    assert ask(site).cost == pytest.approx(0.013)
    site.build()
    assert site.texts() == ["What is 0 plus 1?\n<think>想一想</think>是一\u2028。"]
