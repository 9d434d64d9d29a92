"""The report, read as its user would: in a browser, against figures that are worked out here from the files."""

import base64
import io
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import dagster as dg
import pytest
import soundfile
from tokenizers import Tokenizer

import molecule_assets
from molecule_assets.release.reasons import REASONS
from molecule_assets.release.teachers import shared_names
from tests.cleaning.texts import CHINESE, ENGLISH, prose
from tests.defs.test_what_it_shows import rows, run, shown_last
from tests.speech.clips import MANIFEST
from tests.speech.test_caching import add_clips
from tests.speech.test_codebooks import framed
from tests.support import ONE_DOMAIN, Site, sentences

HOSTILE = '<script>document.title = "ran"</script><img src="x.png"> ![a](x.png) **bold** \x1b[31m'
TEACHER, RAW = "data/teacher_math.jsonl", "data/raw/math/a.jsonl"
SELECTING = ONE_DOMAIN + '[select]\nverify = "exact"\nkeep = 1\npairs = true\n'
OPEN_ALL = "document.querySelectorAll('details').forEach(details => details.open = true)"


@pytest.fixture
def report(cli, page, tmp_path):
    def opened(project, *options):
        cli("report", project, "--out", tmp_path / "report.html", *options)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    return opened


def answers(count=60):
    """Three teachers. The first is right about every question, the second about half, and the third about a third.

    The last ten have a gold that no answer gives.
    """
    return [
        {
            "prompt": f"Which word is number {number}?",
            "response": f"{'Let me think. ' * 60 * (teacher == 3)}The answer is: word{number + bool(number % teacher)}",
            "gold": f"word{number}" if number < count - 10 else "another",
            "model": f"teacher{teacher}",
        }
        for number in range(count)
        for teacher in (1, 2, 3)
    ]


def test_the_report_shows_users_text_as_text_and_makes_no_request(site, cli, page, report, tmp_path):
    site.recipe(SELECTING + "[filter]\nmax_chars = 900")
    pair = [{"prompt": HOSTILE, "response": f"{HOSTILE} \\boxed{{{word}}}", "gold": "a"} for word in ("a", "<b>")]
    site.write("data/raw/math/<b>name.jsonl", [*pair, pair[0], HOSTILE * 20, "plain"])
    release = site.build()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    report(site.root).evaluate(OPEN_ALL)
    assert (requests, page.title()) == ([(tmp_path / "report.html").as_uri()], f"Release {release.id}")
    assert page.locator("script, img, pre b, .tag b *").count() == 0
    for part in (".sample mark", ".answer", ".pair", ".threshold"):
        assert HOSTILE.replace("\x1b", "\\x1b") in page.locator(part).first.inner_text()
    assert "data/raw/math/<b>name.jsonl:3: same as" in page.locator("body").inner_text()
    printed = cli("trace", site.root, "--sft", 0) + cli("show", site.root, "--sft") + cli("report", site.root, "--json")
    assert "\x1b" not in printed


def test_the_ui_gets_users_text_only_as_text_or_table_values(site):
    site.write(TEACHER, [HOSTILE, HOSTILE])
    shown = {event.asset_key: event.materialization.metadata for event in run(site).get_asset_materialization_events()}
    assert shown[dg.AssetKey("teacher_merge")]["preview"] == dg.MetadataValue.text(HOSTILE)
    assert not any(isinstance(value, dg.MarkdownMetadataValue) for own in shown.values() for value in own.values())


def test_every_total_in_the_terminal_the_ui_the_report_and_the_card_is_the_manifest_s(site, cli, report):
    site.recipe(SELECTING.replace("= 0", "= 0.2\n[domains.code]") + "[sft]\nmax_length = 150")
    site.write(TEACHER, answers())
    site.write("data/teacher_code.jsonl", [*sentences(30), *sentences(5), {"prompt": "问", "response": "答 " * 400}])
    add_clips(site, range(1, 8))
    site.append(MANIFEST, [{"audio": f"nowhere/{n}.wav", "text": "x"} for n in range(22)])
    printed = cli("build", site.root)
    domains = json.loads((site.current / "manifest.json").read_text())["domains"].values()
    records = [*domains, *(domain["speech"] for domain in domains)]
    expected = {name: sum(ledger[name] for ledger in records) for name in ("read", "kept")}
    expected["dropped"] = sum(sum(ledger["dropped"].values()) for ledger in records)
    expected |= {name: sum(ledger[name] for ledger in records) for name in ("tokens", "val_tokens")}
    for kind in ("sft", "preference"):
        expected[kind] = sum(domain[kind]["kept"] for domain in domains)
        expected[f"{kind}_dropped"] = sum(sum(domain[kind]["dropped"].values()) for domain in domains)
    assert all(expected.values())
    figures = [f"{figure:,}" for figure in expected.values()]

    assert re.search(r"(?m)^total (.*)", printed)[1].split()[:-1] == figures
    release = shown_last(site, "release")
    assert {name: release[name] for name in expected} == expected
    assert [sum(row[name.replace("_", " ")] for row in rows(release["domains"])) for name in expected] == [
        *expected.values()
    ]
    tables = {
        kind: rows(shown_last(site, asset)["all_domains"])
        for kind, asset in {"bin": "domain_bin", "speech": "speech_shards", "sft": "sft_shards"}.items()
    }
    for name in ("read", "kept", "dropped", "tokens", "val_tokens"):
        assert sum(row[name] for row in tables["bin"] + tables["speech"]) == expected[name]
    assert sum(row["dropped"] for row in tables["sft"]) == expected["sft_dropped"]
    page = report(site.root)
    assert page.locator("#totals tfoot td").all_inner_texts()[1:] == figures
    read, *steps, kept = page.locator("#funnel .number").all_inner_texts()
    assert (read, kept.split()[0], sum(int(step[1:]) for step in steps)) == (*figures[:2], expected["dropped"])
    card = (site.current / "README.md").read_text()
    assert "Of {} records read, {} are kept and {} dropped".format(*figures) in card
    sizes = re.findall(r"(?m)^\| `\w+` \| (?:bin|speech) \| 1 \| [\d,]+ \| ([\d,]+) \| [\d,]+ \| ([\d,]+) \|$", card)
    totals = [sum(int(size.replace(",", "")) for size in column) for column in zip(*sizes, strict=True)]
    assert totals == [expected["tokens"], expected["val_tokens"]]


def test_the_checker_s_verdicts_are_shown_from_all_through_the_data_with_the_pass_rates(site, report, small_chunks):
    site.recipe(SELECTING)
    site.write(TEACHER, given := answers())
    site.build()
    page = report(site.root)
    shown = page.locator(".answer:visible").all_inner_texts()
    lines = [int(re.search(r"jsonl:(\d+)", text)[1]) for text in shown]
    assert len(shown) == 6 and lines[0] < 45 and lines[-1] > 135
    for text, row in zip(shown, (given[line - 1] for line in lines), strict=True):
        result = row["response"].split()[-1]
        assert result != row["gold"]
        assert all(part in text for part in (f"result {result}", f"gold {row['gold']}", row["prompt"], row["model"]))
    assert len({given[line - 1]["prompt"] for line in lines}) == 6
    assert len({given[line - 1]["model"] for line in lines}) > 1
    right = Counter(Counter(row["prompt"] for row in given if row["response"].endswith(row["gold"])).values())
    titles = page.locator("#checking-math rect title").all_text_contents()
    assert titles == ["0 of 3: 10 unsolved", *(f"{count} of 3: {right[count]} solved" for count in (1, 2, 3))]


def test_pairs_stand_side_by_side_whole_on_a_click_with_why_one_lost(site, report):
    site.recipe(SELECTING + 'by = ["-score"]')
    long = "Let me think. " * 100 + "The answer is: no"
    scored = [("Is it wrong?", "The answer is: yes", 1), ("Is it wrong?", long, 9)]
    scored += [("Is it worse?", "Surely. The answer is: yes", 8), ("Is it worse?", "The answer is: yes", 2)]
    site.write(TEACHER, [{"prompt": q, "response": a, "gold": "yes", "score": score} for q, a, score in scored])
    site.append(TEACHER, [{"prompt": "Is it given?", "chosen": "The answer is: yes", "rejected": "No.", "gold": "yes"}])
    site.build()
    wrong, worse, given = report(site.root).locator(".pair").all()
    assert "its result is no, and the gold is yes" in wrong.locator(".why").inner_text()
    assert "Its score is 2, against 8" in worse.locator(".why").inner_text()
    assert "Its file gives it as the rejected answer" in given.locator(".why").inner_text()
    chosen, rejected = wrong.locator(".chosen").bounding_box(), wrong.locator(".rejected").bounding_box()
    assert chosen["y"] == rejected["y"] and chosen["x"] + chosen["width"] < rejected["x"]
    assert "The answer is: no" in wrong.inner_text() and long not in wrong.inner_text()
    wrong.locator(".rejected summary").click()
    assert long in wrong.inner_text()


def test_a_threshold_s_cost_is_what_a_build_without_it_gains(site, report, small_chunks):
    bulleted = [prose(ENGLISH, seed).replace(". ", ".\n- ") for seed in range(40, 42)]
    documents = [prose(ENGLISH, seed) for seed in range(20)] + [f"Short, and of no use {n}." for n in range(5)]
    documents += [f"短文{n}。" for n in range(30)] + [prose(CHINESE, seed) for seed in range(3)]
    site.write(RAW, [*documents, *(f"- {text}" for text in bulleted)])
    settings = ONE_DOMAIN + '[filter]\nlanguages = ["en"]\n[filter.quality]\nletter_share = false\n'
    site.recipe(settings)
    kept = site.build().domain("math").kept
    page = report(site.root)
    costs = [
        re.match(r"(\S+)\s+(\d+) of", text).groups() for text in page.locator(".threshold:visible").all_inner_texts()
    ]
    counts = [int(count) for _, count in costs]
    assert counts == sorted(counts, reverse=True) and {"languages", "quality.bullet_lines"} <= dict(costs).keys()
    page.evaluate(OPEN_ALL)
    bullets = page.locator(".threshold", has_text="quality.bullet_lines")
    assert "start with a bullet" in bullets.inner_text() and set(bullets.locator("mark").all_inner_texts()) == {"-"}
    for name, count in costs:
        without = settings + f"{name[8:]} = false" if name != "languages" else settings.replace('["en"]', '"any"')
        site.recipe(without)
        assert site.build().domain("math").kept - kept == int(count), name


def test_no_text_is_quoted_of_what_is_blocked_or_removed_nor_from_a_copy_or_an_older_release(site, cli, tmp_path):
    def page_of(*arguments):
        return cli("report", *arguments, "--json")

    def row(word, **more):
        return {"prompt": f"About {word}?", "response": f"The answer is: {word}", "gold": "yes", "public": True} | more

    short = {"text": "Too short: bluebird", "public": True}
    site.write(TEACHER, [row("yes"), row("quartz"), row("swordfish", public=False), row("marzipan")])
    site.write(RAW, [short, {"text": "Short: obsidian", "public": False}, short | {"text": "Short: tangerine"}])
    recipe = SELECTING + "[filter]\nmin_chars = 25\nwhere = { public = true }\n"
    site.recipe(recipe)
    before = site.build().id
    assert all(word in page_of(site.root) for word in ("bluebird", "tangerine", "About quartz", "About marzipan"))
    ids = [
        json.loads(cli("trace", site.root, "--file", file, "--line", line, "--json"))["records"][0]["id"]
        for file, line in ((TEACHER, 4), (RAW, 3))
    ]
    site.recipe(recipe + f"blocked = {json.dumps(ids)}")
    release = site.build()
    page = page_of(site.root)
    assert "bluebird" in page and "About quartz" in page
    assert not re.search("swordfish|obsidian|marzipan|tangerine", page)
    for other in (page_of(shutil.copytree(release.path, tmp_path / "copy")), page_of(site.root, "--release", before)):
        assert not re.search("bluebird|About quartz|About marzipan|tangerine", other)


def test_neither_a_blocked_pair_s_loser_nor_a_key_that_is_a_result_is_quoted(site, cli):
    key = "AKIAQ7X4RT2LMNB5VC3Z"
    said = [("Which city?", "Paris"), ("Which city?", "marzipan"), ("Which key?", "Paris"), ("Which key?", key)]
    site.write(TEACHER, [{"prompt": prompt, "response": answer, "gold": "Paris"} for prompt, answer in said])
    site.recipe(SELECTING)
    site.build()
    assert '"short":"marzipan"' in cli("report", site.root, "--json").replace('": "', '":"')
    pair = json.loads(cli("trace", site.root, "--preference", 0, "--json"))["records"][0]["id"]
    site.recipe(SELECTING + f'[filter]\nblocked = ["{pair}"]')
    site.build()
    domain = json.loads(cli("report", site.root, "--json"))["domains"][0]
    quoted = [
        domain["checking"],
        domain["pairs"],
        [one["text"] for group in domain["drops"] for one in group["examples"]],
    ]
    assert "Which key?" in str(quoted) and "marzipan" not in str(quoted)
    assert key.lower() not in (str(domain) + (site.current / "math.dropped.jsonl").read_text()).lower()


def test_an_answer_that_stands_in_for_one_too_long_is_counted_apart(site, report):
    site.recipe(ONE_DOMAIN + '[select]\nkeep = 1\nby = ["-chars"]\n[sft]\nmax_length = 64')
    long = sentences(3, words=99)
    said = [("甲", long[0]), ("甲", "短"), ("乙", long[1]), ("丙", "短")]
    site.write(TEACHER, [{"prompt": prompt, "response": answer} for prompt, answer in said])
    site.build()
    text = report(site.root).locator("#sft-lengths-math").inner_text()
    assert all(part in text for part in ("1 whole", "2 dropped", "For 1 of those dropped", "So 1 are lost"))


def test_the_epochs_are_those_of_plan_and_a_weight_of_0_changes_none(site, cli, report):
    site.recipe("val_fraction = 0\n[domains.big]\n[domains.small]\n[domains.off]\nweight = 0\n")
    for seed, (domain, count) in enumerate({"big": 3000, "small": 60, "off": 2000}.items()):
        site.write(f"data/raw/{domain}/a.jsonl", sentences(count, seed))
    release = site.build()
    for options, tokens in (
        ((), len(release.tokens("big")) + len(release.tokens("small"))),
        (("--tokens", "2M"), "2M"),
    ):
        plans = json.loads(cli("plan", site.root, "--tokens", tokens, "--json"))["domains"]
        page = report(site.root, *options)
        shown = {text.split()[0]: text.split()[1] for text in page.locator(".epochs").all_inner_texts()}
        assert shown == {plan["domain"]: f"{plan['epochs']:,.2f}" for plan in plans} and len(shown) == 2
        assert "small: The mix repeats it" in page.locator(".findings").inner_text()
    assert "off is not in the mix: its weight is 0" in page.locator("body").inner_text()


@pytest.mark.parametrize("fate", ["dropped", "cut"])
def test_the_lengths_are_of_sft_examples_against_their_limit(site, report, fate):
    site.recipe(ONE_DOMAIN + f"[sft]\nmax_length = 64\ntruncate = {json.dumps(fate == 'cut')}")
    talks = [{"prompt": "说", "response": sentences(1, seed, words=3 * seed)[0]} for seed in range(1, 40)]
    site.write(TEACHER, [*talks, *sentences(50)])
    tokenizer = Tokenizer.from_file(str(site.build().tokenizer_path / "tokenizer.json"))
    chatml = "<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n{response}<|im_end|>\n"
    lengths = [len(tokenizer.encode(chatml.format(**talk)).ids) for talk in talks]
    over = sum(length > 64 for length in lengths)
    card = report(site.root).locator("#sft-lengths-math")
    assert 0 < over < 39 and f"{39 - over} whole" in card.inner_text() and f"{over} {fate}" in card.inner_text()
    bars = [re.fullmatch(r"(\d+) to (\d+): (\d+) (\w+)", title) for title in card.locator("title").all_text_contents()]
    for low, high, count, series in (bar.groups() for bar in bars):
        assert int(count) == sum(int(low) < length <= int(high) for length in lengths)
        assert series == (fate if int(high) > 64 else "kept")
    assert f"At 128, {sum(length <= 128 for length in lengths) / 39:.1%} would" in card.inner_text()


def test_part_files_are_one_teacher_and_no_teacher_is_left_out(site, cli, report):
    site.recipe('[domains.math]\nteacher = ["data/out"]')
    for number in range(60):
        site.write(f"data/out/part-{number:05}.jsonl", [{"prompt": f"问{number}", "response": "答"}])
    site.write("data/out/models.jsonl", [{"prompt": f"Q{n}", "response": "A", "model": f"m{n}"} for n in range(70)])
    assert re.search(r"data/out/part-\*\.jsonl +60 (?s:.*)The report has 59 more teachers", cli("build", site.root))
    names = report(site.root).locator(".teachers td:first-child").all_text_contents()
    assert names[0] == "data/out/part-*.jsonl" and sorted(names[1:]) == sorted(f"m{n}" for n in range(70))


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        ("a/train-00000-of-00002.parquet a/train-00001-of-00002.parquet", "a/train-*-of-00002.parquet"),
        ("a/1.jsonl.gz a/2.jsonl.gz b/1.jsonl.gz", "a/*.jsonl.gz b/1.jsonl.gz"),
        ("qwen2_part1.json qwen2_part2.json qwen3_part1.json qwen3_part2.json", "qwen2_part*.json qwen3_part*.json"),
        ("a/gpt-4.jsonl a/gpt-5.jsonl r1.jsonl r2.jsonl", "a/gpt-4.jsonl a/gpt-5.jsonl r1.jsonl r2.jsonl"),
        ("gpt-4-0613 gpt-4-0125", "gpt-4-0613 gpt-4-0125"),
    ],
)
def test_which_names_are_parts_of_one_teacher(names, shown):
    assert list(dict.fromkeys(shared_names(names.split()).values())) == shown.split()


def test_a_clip_plays_where_the_codec_decodes(site, report):
    framed(site, [{"audio": "long.wav", "text": "ab"}])
    player = report(site.root).locator("audio")
    samples, rate = soundfile.read(io.BytesIO(base64.b64decode(player.get_attribute("src").partition(",")[2])))
    assert len(samples) / rate == pytest.approx(5, abs=0.03) and abs(samples).max() > 0.1
    assert player.evaluate("audio => audio.play().then(() => audio.duration)") == pytest.approx(5, abs=0.1)


def test_every_reason_that_the_code_gives_has_a_meaning():
    package = Path(molecule_assets.__file__).parent
    code = "".join(path.read_text() for path in package.rglob("*.py") if path.parent.name != "exports")
    given = set(re.findall(r'\b(?:Drop|Unusable)\(\s*"(\w+)"', code)) - {"not_encoded", "redacted"}  # in no ledger
    known = {reason for reasons in REASONS.values() for reason in reasons}
    assert len(given) > 50 and given <= known
    assert [reason for reason in known if code.count(f'"{reason}"') < 2] == []


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A project with something in every section, and with long names."""
    site = Site(tmp_path_factory.mktemp("wide"))
    long = "a_domain_with_a_very_long_name_indeed"
    site.recipe(SELECTING + f'[domains.{long}]\nfilter = {{ quality = "web" }}\n[sft]\nmax_length = 150')
    site.write(TEACHER, [row | {"model": row["model"] * 9} for row in answers()])
    site.write(f"data/raw/{long}/{'long' * 30}.jsonl", [prose(ENGLISH, 1), "x" * 900, *sentences(9)])
    site.build()
    return site


@pytest.mark.parametrize("width", [390, 700, 1024, 1500])
def test_nothing_is_clipped_at_any_width_and_there_is_a_dark_style(wide, report, width):
    page = report(wide.root)
    page.set_viewport_size({"width": width, "height": 900})
    page.evaluate(OPEN_ALL)
    assert page.locator("h2").count() == 9
    clipped = """[...document.body.querySelectorAll(':not(svg *, .plot, .plot *)')]
        .filter(part => part.clientWidth && part.scrollWidth > part.clientWidth + 1).map(part => part.outerHTML)"""
    outside = """[...document.body.querySelectorAll('*')].map(part => part.getBoundingClientRect())
        .filter(box => box.left < 0 || box.right > innerWidth).length"""
    assert ([html[:200] for html in page.evaluate(clipped)], page.evaluate(outside)) == ([], 0)
    light = page.evaluate(background := "getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
