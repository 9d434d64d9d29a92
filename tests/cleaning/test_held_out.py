"""What is held out in one domain is trained on in none."""

import json
import random

import pytest

from molecule_assets import MoleculeError
from tests.support import sentences

TWO = "[domains.math]\n{math}\n[domains.code]\n{code}\n"
VAL_FILE = 'teacher = [{ path = "val.jsonl", use = "val" }, "math.jsonl"]'
CODE_FILE = 'teacher = ["code.jsonl"]'


def two_domains(site, top="val_fraction = 0", math=VAL_FILE, code=CODE_FILE, more=""):
    site.recipe(f"{top}\n{TWO.format(math=math, code=code)}[tokenizer]\nvocab_size = 320\n{more}")


def talk(*texts, system=None):
    turns = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + turns}


def val_texts(site, domain="math"):
    return site.texts(domain, ".val.bin")


def ledger(site, domain):
    lines = (site.current / f"{domain}.dropped.jsonl").read_text().splitlines()
    return [(drop["line"], drop["reason"], drop["detail"]) for drop in map(json.loads, lines)]


def test_a_declared_record_is_trained_on_in_no_other_domain_in_any_shape(site):
    two_domains(site)
    site.write("val.jsonl", [talk("What is 6 times 7?", "42"), "A page that is held out."])
    site.write("math.jsonl", sentences(3))
    copies = ["What is 6 times 7?\n42", talk(" What is 6 times 7? ", "It is 42.", system="Be brief.")]
    site.write("code.jsonl", ["Its own.", *copies, "\nA page that is held out.\n", "Its own too."])
    release = site.build()
    assert site.texts("code") == ["Its own.", "Its own too."]
    assert len(release.shard("sft", "code")) == 0
    assert ledger(site, "code") == [
        (2, "held_out", "matches the validation record val.jsonl:1"),
        (3, "held_out", "matches the validation record val.jsonl:1"),
        (4, "held_out", "matches the validation record val.jsonl:2"),
    ]
    assert len(val_texts(site)) == 2


def test_under_near_dedup_a_near_copy_is_held_out_too(site):
    two_domains(site, more="[dedup]\nnear = true\n")
    page, other = sentences(2, words=200)
    site.write("val.jsonl", [page])
    site.write("math.jsonl", sentences(3, 1))
    site.write("code.jsonl", [f"{page} Shared by a reader.", other])
    site.build()
    assert site.texts("code") == [other]
    assert ledger(site, "code") == [(1, "held_out", "resembles the validation record val.jsonl:1")]


@pytest.mark.parametrize("has_answers", [True, False])
def test_the_rows_of_a_test_split_are_held_out_and_are_in_no_file_of_the_release(site, has_answers):
    site.append("molecule.toml", 'teacher = [{ path = "set", fields = { prompt = "q", response = "a" } }]')
    tested = [{"q": f"Secret question {number}?", "a": f"Secret {number}"} for number in range(50)]
    site.write("set/test.jsonl", tested if has_answers else [{"q": row["q"]} for row in tested])
    site.write("set/train.jsonl", [{"q": "Open question?", "a": "Open"}, *tested, tested[0]])
    release = site.build()
    assert site.texts() == ["Open question?\nOpen"]
    assert release.manifest["domains"]["math"]["dropped"] == {"held_out": 51, "test_split": 50}
    assert ledger(site, "math")[50] == (2, "held_out", "matches the test record set/test.jsonl:1")
    assert not [name for name, data in site.files().items() if b"Secret" in data]


def test_a_test_sheet_is_held_out(site):
    from openpyxl import Workbook

    book = Workbook()
    book.active.title = "train"
    for sheet, rows in ((book.active, ["Open?", "Secret?"]), (book.create_sheet("test"), ["Secret?"])):
        sheet.append(["question", "answer"])
        for question in rows:
            sheet.append([question, "Yes"])
    book.save(site.write("data/teacher_math.xlsx", b""))
    site.build()
    assert site.texts() == ["Open?\nYes"]


def test_texts_that_differ_only_in_the_space_around_them_share_a_split(site):
    site.recipe("val_fraction = 0.1\n[domains.math]\n")
    texts = sentences(300)
    site.write("data/teacher_math.jsonl", texts)
    site.build()
    held_alone = set(val_texts(site))
    site.append("data/teacher_math.jsonl", [f" {text}\n" for text in texts] + [talk(f"{t} ", "Yes") for t in texts])
    site.build()

    def sources(texts):
        return {text.strip().removesuffix("\nYes").strip() for text in texts}

    assert held_alone
    assert held_alone <= set(val_texts(site))
    assert sources(val_texts(site)).isdisjoint(sources(site.texts()))
    assert len(val_texts(site)) + len(site.texts()) == 900


@pytest.mark.parametrize("variants", [3, 60])
def test_prompts_that_become_equal_by_rewriting_share_a_split(site, variants):
    site.recipe("val_fraction = 0.2\n[domains.math]\n[rewrite]\npii = true\n")
    questions = [f"Write letter {number} to" for number in range(30)]
    rows = [talk(f"{asked} user{n}@example.com", f"Letter {n}") for asked in questions for n in range(variants)]
    site.write("data/teacher_math.jsonl", rows)
    site.build()
    held, trained = ({text.partition(" to ")[0] for text in texts} for texts in (val_texts(site), site.texts()))
    assert held
    assert trained
    assert held.isdisjoint(trained)
    assert len(val_texts(site)) + len(site.texts()) == len(rows)


def test_a_copy_is_held_out_in_a_domain_that_rewrites_it_otherwise(site):
    two_domains(site, math=f"{VAL_FILE}\nrewrite = {{ pii = true }}")
    page = "Write to bo@example.com about the mill."
    site.write("val.jsonl", [page, talk("Who?", page)])
    site.write("math.jsonl", sentences(3))
    site.write("code.jsonl", [page, f"Who?\n{page}", "Its own."])
    site.build()
    assert site.texts("code") == ["Its own."]


SHARED_OPENINGS = {
    "greeting": lambda question, answer: talk("Hello", "Hi!", question, answer),
    "two greetings": lambda question, answer: talk("你好", "你好！", "在吗？", "在。", question, answer),
    "instruction": lambda question, answer: talk("Sum up the text above.", answer, system=question),
    "two instructions": lambda question, answer: talk("Solve it.", answer, "Now be brief.", "7", system=question),
}


@pytest.mark.parametrize("opening", SHARED_OPENINGS)
def test_a_shared_opening_decides_nothing_and_answers_to_one_question_stay_together(site, opening):
    site.recipe("val_fraction = 0.1\n[domains.math]\n")
    rows = [SHARED_OPENINGS[opening](f"<{n}>", answer) for n in range(400) for answer in ("One.", "Other.")]
    site.write("data/teacher_math.jsonl", rows)
    site.build()
    held, trained = ({text.partition("<")[2][:4] for text in texts} for texts in (val_texts(site), site.texts()))
    assert 40 < len(val_texts(site)) < 130
    assert held.isdisjoint(trained)


def test_a_declared_conversation_holds_out_its_question_and_not_its_greeting(site):
    two_domains(site)
    site.write("val.jsonl", [talk("Hi", "Hello!", "Question 7?", "Seven.")])
    rows = [talk("Hi", "Hi there.", f"Question {number}?", "A number.") for number in range(150)]
    site.write("math.jsonl", rows)
    site.write("code.jsonl", rows)
    site.build()
    for domain in ("math", "code"):
        assert ledger(site, domain) == [(8, "held_out", "matches the validation record val.jsonl:1")]


def test_a_question_under_many_personas_keeps_one_split(site):
    site.recipe("val_fraction = 0.3\n[domains.math]\n")
    rows = [talk(f"<{n}>", "Yes.", system=f"You are tutor {tutor}.") for n in range(70) for tutor in range(70)]
    site.write("data/teacher_math.jsonl", rows)
    site.build()
    held, trained = ({text.partition("<")[2] for text in texts} for texts in (val_texts(site), site.texts()))
    assert held
    assert held.isdisjoint(trained)


def test_a_line_added_at_the_top_of_a_text_file_moves_only_its_neighbours(site):
    site.recipe("val_fraction = 0.2\n[domains.math]\n")
    lines = sentences(2000, words=20)
    documents = []
    for first in ([], ["A new first line, which is long enough to push every later cut along. " * 4]):
        site.write("data/raw/math/book.txt", "\n".join([*first, *lines]))
        site.build()
        documents.append({(text, split) for split in (".bin", ".val.bin") for text in site.texts(suffix=split)})
    assert len(documents[0]) > 20
    assert len(documents[0] - documents[1]) <= 2


@pytest.mark.parametrize("name", ["wiki.test.txt", "wiki.valid.txt"])
def test_no_line_of_a_declared_text_file_is_trained_on(site, name):
    two_domains(site, math="")
    lines, asked = sentences(3000, words=12), sentences(1, 1, words=12)[0]
    footer = "This page was copied from the village's notice board."
    held = [lines[500], lines[2500], asked, *sentences(20, 2, words=12)]
    licence = "Anyone may copy this, if they keep this line."
    licensed = [f"{licence}\nPage {number}." for number in range(11)]
    site.write("data/raw/math/wiki.train.txt", "".join(f"= History =\n{line}\n{footer}\n" for line in lines))
    site.write(f"data/raw/math/{name}", f"= History =\n{licence}\n" + "".join(f"{line}\n{footer}\n" for line in held))
    site.write("code.jsonl", [talk(asked, "Yes."), f"Quoted:\n {lines[500]}", talk("Say?", lines[2500]), *licensed])
    site.build()
    trained = set("\n".join(site.texts()).split("\n"))
    assert trained.isdisjoint(held)
    assert len(trained) > 2500
    assert site.texts("code") == licensed
    assert all(detail.startswith("has a line of the ") and name in detail for *_, detail in ledger(site, "code"))


def test_a_pair_follows_its_prompt_and_a_held_out_prompt_is_not_sent_to_a_teacher(site):
    two_domains(site)
    site.write("val.jsonl", [talk("Held?", "Yes."), talk("Asked?", "Yes."), "Open?\nA held-out answer."])
    site.write("math.jsonl", sentences(3))
    pairs = [{"prompt": prompt, "chosen": "Good.", "rejected": "Bad."} for prompt in ("Held?", "Free?")]
    rejecting = {"prompt": "Open?", "chosen": "Good.", "rejected": "A held-out answer."}
    site.write("code.jsonl", [*pairs, rejecting, {"prompt": "Asked?"}, {"prompt": "New?"}])
    release = site.build()
    assert site.texts("code") == ["Free?\nGood."]
    assert [len(release.shard("preference", "code", split)) for split in ("train", "val")] == [1, 0]
    unanswered = (site.current / "code.unanswered.jsonl").read_text().splitlines()
    assert [json.loads(line)["messages"][0]["content"] for line in unanswered] == ["New?"]


def test_a_declared_training_record_gives_way_to_another_domain_s_validation(site):
    two_domains(
        site, "val_fraction = 0.3", 'teacher = ["math.jsonl"]', 'teacher = [{ path = "math.jsonl", use = "train" }]'
    )
    site.write("math.jsonl", sentences(40))
    site.build()
    assert val_texts(site)
    assert (site.texts("code"), val_texts(site, "code")) == (site.texts(), [])


def test_shared_texts_are_counted_and_can_be_kept_in_their_first_domain(site, cli):
    texts = sentences(30)
    site.write("math.jsonl", texts[:20])
    site.write("code.jsonl", random.Random(0).sample(texts[13:], 17))
    two_domains(site, math='teacher = ["math.jsonl"]')
    assert site.build().manifest["domains"]["code"]["shared_texts"] == {"math": 7}
    assert "math code 7" in " ".join(cli("show", site.root).split())
    site.append("molecule.toml", "[dedup]\nacross_domains = true\n")
    assert site.build().manifest["domains"]["code"]["shared_texts"] == {}
    assert (site.texts(), sorted(site.texts("code"))) == (texts[:20], sorted(texts[20:]))
    assert {reason for _, reason, _ in ledger(site, "code")} == {"duplicate"}
    assert "shared texts" not in cli("show", site.root)


def test_an_append_rewrites_another_domain_only_if_it_holds_out_one_of_its_records(site):
    two_domains(site)
    site.write("val.jsonl", ["Held out."])
    site.write("math.jsonl", sentences(3))
    site.write("code.jsonl", ["Held out.", *sentences(5, 1)])
    site.build()
    for file, text in (("math.jsonl", "More to train on."), ("val.jsonl", "More to hold out.")):
        site.append(file, [text])
        site.build()
        assert site.steps["domain_bin"]["code"].reused
    site.append("val.jsonl", sentences(1, 1))
    site.build()
    assert site.texts("code") == sentences(5, 1)[1:]
    assert site.steps["domain_bin"]["code"].parts_made == 0


def test_building_one_domain_alone_releases_no_leak(site):
    two_domains(site)
    site.write("val.jsonl", ["Held out."])
    site.write("math.jsonl", sentences(3))
    site.write("code.jsonl", ["Soon held out.", "Its own."])
    site.build()

    def build_math():
        with site.open() as build:
            for name, stage in build.stages.items():
                build.run(name, ["math"] if build.asset_of(stage).per_domain else None)

    site.append("val.jsonl", ["Nowhere else."])
    build_math()
    assert "Nowhere else." in val_texts(site)
    site.append("val.jsonl", ["Soon held out."])
    with pytest.raises(MoleculeError, match=r"out of date: sft_shards\[code\], domain_bin\[code\]"):
        build_math()
    assert "Soon held out." not in val_texts(site)


@pytest.mark.parametrize("name", ["test", "dev"])
def test_a_declared_row_whose_answer_is_blank_or_cut_off_holds_out_its_question(site, name):
    site.append("molecule.toml", 'teacher = ["set"]')
    site.write("set/train.jsonl", [{"question": f"Question {number}?", "answer": "Yes."} for number in range(5)])
    failures = [{"answer": ""}, {"answer": None}, {"answer": "It was", "finish_reason": "length"}]
    rows = [{"question": f"Question {number}?", **failure} for number, failure in enumerate(failures)]
    site.write(f"set/{name}.jsonl", [*rows, talk("Question 3?", "")])
    site.build()
    assert site.texts() == ["Question 4?\nYes."]


def test_a_declared_question_is_held_out_under_dozens_of_system_prompts_but_a_greeting_of_a_few_is_not(site):
    two_domains(site)
    site.write("val.jsonl", [talk("How many legs has a spider?", "Eight."), talk("Hello", "Hi.", "Why?", "So.")])
    site.write("math.jsonl", sentences(3))
    asked = [talk("How many legs has a spider?", "8", system=f"You are tutor {number}.") for number in range(40)]
    site.write("code.jsonl", asked + [talk("Hello", "Hi.", f"And {number}?", "Yes.") for number in range(3)])
    site.build()
    assert site.texts("code") == [f"Hello\nHi.\nAnd {number}?\nYes." for number in range(3)]
