"""Asking as users start it: the command, Python and Dagster, with other runs beside it and kills in the middle."""

import asyncio
import io
import json
import random
import threading
from collections import Counter

import dagster as dg
import pytest

import molecule_assets
from molecule_assets import api, open_release
from molecule_assets.defs import project_definitions
from molecule_assets.defs.domains import every_domain
from molecule_assets.defs.instance import open_instance
from molecule_assets.recipe.project import load_project
from molecule_assets.store.objects import Store
from tests.asking.standin import ask, asked, error, journal, standing, sums
from tests.support import ONE_DOMAIN, plain_bytes, wait_for

KEY = "dummy-plain-words-only"


def project(site, teacher, count, tables="", **table):
    site.write("data/prompts_math.jsonl", sums(count))
    site.recipe(f'{ONE_DOMAIN}ask = [{{ teacher = "r1", samples = 2 }}]\n{teacher.table(**table)}{tables}')


def test_the_command_shows_the_cost_keeps_to_a_cap_and_ends_with_a_build(site, teacher, cli, monkeypatch):
    monkeypatch.setenv("DUMMY_KEY", KEY)
    project(site, teacher, 5, "[ask]\nmax_requests = 100", more='key_env = "DUMMY_KEY"\nconcurrency = 1')
    assert "At most 10 requests, which could cost 4." in cli("ask", site.root, "--dry-run")
    printed = cli("ask", site.root, "--max-requests", 6)
    assert "3 prompts answered, 0 failed, 2 waiting" in printed and "Sent 6 requests" in printed
    assert len(teacher.bodies) == len(site.texts()) == 6

    teacher.reply = lambda body, request: error(404, f"No such model for {KEY}")
    assert "does not know the model" in cli("ask", site.root, status=1)
    assert not [path for path in site.root.rglob("*") if path.is_file() and KEY.encode() in plain_bytes(path)]


def test_an_unreadable_question_is_named_and_is_no_teacher_s_failure(site, teacher, cli, capsys):
    project(site, teacher, 3)
    with (site.root / "data/prompts_math.jsonl").open("a") as file:
        file.write('{"question": "One?"}{"question": "Two?"}\n')
    api.ask(site.root, dry_run=True)
    assert "data/prompts_math.jsonl: 1 unreadable row cannot be asked. Line 4: not valid" in capsys.readouterr().err
    cli("ask", site.root)
    with open_release(site.root) as release:
        assert list(release.manifest["domains"]["math"]["teachers"]) == ["r1"]


def test_on_a_terminal_paying_again_waits_for_a_yes(site, teacher, cli, monkeypatch):
    project(site, teacher, 2)
    ask(site)
    project(site, teacher, 2, model="bigger")
    terminal = io.StringIO("\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)
    assert "Nothing was sent" in cli("ask", site.root, status=1)
    assert len(teacher.bodies) == 4


def test_only_the_job_sends_anything_until_the_recipe_has_a_budget(site, teacher):
    def run(job, **config):
        definition = project_definitions(site.root).resolve_job_def(job)
        config = {"ops": {"teacher_generation": {"config": config}}}
        result = definition.execute_in_process(config, tags=every_domain(load_project(site.root)))
        return result.asset_materializations_for_node("teacher_generation")[0].metadata

    project(site, teacher, 10, more="concurrency = 1")
    assert "sets no budget" in run("build_release", max_requests=5)["skipped"].value
    assert teacher.bodies == []
    shown = run("ask_and_release", max_requests=4)
    assert (shown["answered"], shown["waiting"], shown["run_cost"]) == (
        dg.MetadataValue.int(2),
        dg.MetadataValue.int(8),
        dg.MetadataValue.float(0.16),
    )
    site.append("molecule.toml", "[ask]\nmax_requests = 6")
    for _ in range(2):
        assert len(molecule_assets.build(site.root).shard("sft", "math")) == len(teacher.bodies) == 10


def test_a_long_ask_holds_up_no_build_and_a_second_ask_repeats_nothing(site, teacher):
    project(site, teacher, 6, "[ask]\nmax_requests = 100")
    may_end, answer = threading.Event(), teacher.reply

    async def reply(body, request):
        text = answer(body, request)
        while "5 plus" in asked(body) and not may_end.is_set():
            await asyncio.sleep(0.02)
        return text

    teacher.reply = reply
    first = site.start("molecule-assets", "ask")
    wait_for(lambda: len(teacher.bodies) == 12 and teacher.in_flight == 2)
    second = site.start("molecule-assets", "ask")
    assert "Waiting for another ask" in second.stderr.readline()
    assert len(molecule_assets.build(site.root).shard("sft", "math")) == 10
    may_end.set()
    assert "Sent 12 requests" in first.communicate()[0] and "Sent 0 requests" in second.communicate()[0]
    assert len(teacher.bodies) == len(site.texts()) == 12


@pytest.mark.slow
def test_a_kill_at_any_moment_repeats_only_what_was_in_flight(site, teacher):
    project(site, teacher, 150, more="concurrency = 4")
    rng, kills = random.Random(0), 6

    async def reply(body, request):
        await asyncio.sleep(rng.uniform(0, 0.02))
        return f"{rng.random()} " + "长" * 30_000

    teacher.reply = reply
    for kill in range(1, kills + 1):
        process = site.start("molecule-assets", "ask")
        wait_for(lambda: len(teacher.bodies) >= 40 * kill)  # noqa: B023
        process.kill()
        process.communicate()
        assert molecule_assets.ask(site.root, dry_run=True).most_requests <= 300 - len(teacher.bodies) + 4 * kill
    assert standing(molecule_assets.ask(site.root)) == (150, 0, 0)
    assert len(teacher.bodies) <= 300 + 4 * kills
    with open_instance(Store.of(site.root)) as instance:
        assert all(run.is_finished for run in instance.get_runs())
    assert set(Counter(asked(row["request"]) for row in journal(site)).values()) == {2}


@pytest.mark.slow
def test_a_killed_run_s_spending_counts_against_the_day(site, teacher):
    project(site, teacher, 50, "[ask]\nmax_requests = 30", more="concurrency = 4")
    answer = teacher.reply
    teacher.reply = lambda *request: asyncio.sleep(60) if len(teacher.bodies) > 10 else answer(*request)
    process = site.start("molecule-assets", "build")
    wait_for(lambda: len(teacher.bodies) == 14)
    process.kill()
    process.communicate()
    teacher.reply = answer
    site.run(
        "dagster", "asset", "materialize", "-m", "molecule_assets.definitions", "--select", "*", "--partition", "math"
    )
    assert 28 <= len(teacher.bodies) <= 30
    assert json.loads((site.root / "data/answers/.spent.json").read_text())["requests"] == 30
    assert len(site.texts()) == len(teacher.bodies) - 4


@pytest.mark.slow
def test_an_interrupt_ends_the_run_without_waiting_for_the_teacher(site, teacher):
    project(site, teacher, 3)
    teacher.reply = lambda *_: "Done." if len(teacher.bodies) == 1 else asyncio.sleep(600)
    process = site.start("molecule-assets", "ask")
    wait_for(lambda: len(teacher.bodies) == 6 and (site.root / "data/answers/math/r1.jsonl").exists())
    process.send_signal(2)
    assert "Interrupted" in process.communicate(timeout=120)[1] and process.returncode == 130
    assert len(journal(site)) == 1
