"""A file has a reading, and a doubt about it stops the build with the line that settles it."""

import json
import re

import pytest

from molecule_assets import MoleculeError
from tests.reading.test_cases import pair
from tests.support import CASES, ONE_DOMAIN, plain_bytes, sentences

TEACHER = "data/teacher_math.jsonl"
QUESTION = "How many legs has a spider that has lost two of them in a fight with a wasp?"


def case(site, name):
    return site.write(f"data/teacher_math/{name}", (CASES / "readings" / name).read_bytes())


def stop(site):
    """The message, and the recipe lines that it offers."""
    with pytest.raises(MoleculeError) as stopped:
        site.build()
    return str(stopped.value), re.findall(r"molecule.toml: (teacher = .*)", str(stopped.value))


def examples_under(site, line):
    site.recipe(ONE_DOMAIN + line)
    site.build()
    return site.examples()


def preview(cli, path, status=0):
    return cli("preview", path, status=status)


def test_an_answer_and_its_explanation_are_read_alike_whatever_their_lengths(site):
    case(site, "answer_and_explanation.jsonl")
    site.build()
    assert site.examples() == [
        pair("Why does ice form?", "Water freezes below zero.\nBecause it is cold."),
        pair("Why does frost form?", "Vapour freezes on cold leaves.\nBecause it is very cold outside."),
    ]


def test_numbers_among_numbers_stop_with_a_setting_for_each_meaning(site):
    case(site, "numbers_as_options.jsonl")
    message, lines = stop(site)
    assert "an option's place or its text" in message
    answers = [[re.search("⟦(.*)⟧", example)[1] for example in examples_under(site, line)] for line in lines]
    assert answers == [["B", "C"], ["A", "B"], ["1", "2"]]


def test_answers_that_count_from_one_stop_with_the_one_setting_that_reads_them(site):
    rows = [{"question": text, "choices": [*"wxyz"], "answer": 1 + n % 4} for n, text in enumerate(sentences(24))]
    site.write(TEACHER, rows)
    from_one = next(line for line in stop(site)[1] if "from-1" in line)
    assert not any("from-0" in line for line in stop(site)[1])
    assert [example[-2] for example in examples_under(site, from_one)[:4]] == [*"ABCD"]


def test_answers_that_are_never_the_first_or_the_last_option_could_count_from_either(site):
    rows = [{"question": text, "choices": [*"wxyz"], "answer": 1 + n % 3} for n, text in enumerate(sentences(24))]
    site.write(TEACHER, rows)
    answers = [[example[-2] for example in examples_under(site, line)[:3]] for line in stop(site)[1]]
    assert answers == [[*"BCD"], [*"ABC"], [*"123"]]


@pytest.mark.parametrize("key", ["gold", "ground_truth", "correct"])
def test_a_numbered_gold_is_its_option_s_letter_and_checks_the_answer(site, key):
    answers = {"Which is a fish?": "The answer is C.", "Which one swims?": "The answer is B."}
    rows = [{"query": q, "choices": ["cat", "dog", "cod"], "response": a, key: 2} for q, a in answers.items()]
    site.write(TEACHER, rows)
    site.append("molecule.toml", '[select]\nverify = "choice"\n')
    site.build()
    assert site.examples() == [pair("Which is a fish?\nA. cat\nB. dog\nC. cod", "The answer is C.")]


@pytest.mark.parametrize("label", [True, False])
def test_a_yes_or_no_beside_a_question_alone_may_be_its_answer(site, label):
    site.write(TEACHER, [{"passage": "Cats are mammals.", "question": "are cats fish", "label": label}])
    assert "the key label is not read" in stop(site)[0]


def test_a_prompt_that_has_an_error_in_place_of_its_answer_stops_nothing(site):
    failures = [{"prompt": "Why?", "error": "The request timed out."}, {"prompt": "How?", "error": {"code": 429}}]
    site.write(TEACHER, [{"prompt": QUESTION, "response": "Six."}, *failures])
    site.build()
    assert site.examples() == [pair(QUESTION, "Six.")]


def test_places_need_no_setting_where_other_rows_show_that_they_are_places(site):
    rows = [
        {"question": "甲?", "choices": [*"wxyz"], "answer": 0},
        {"question": "乙?", "choices": [*"1234"], "answer": 1},
    ]
    site.write(TEACHER, rows)
    site.build()
    assert [example[-2] for example in site.examples()] == ["A", "B"]


def test_a_prediction_beside_the_gold_is_shown_as_not_read(site, cli):
    printed = preview(cli, case(site, "prediction_beside_gold.jsonl"))
    went = dict(re.findall(r"(?m)^(answer|pred|category|generated_text) +(.*?) *$", printed))
    assert went == {"answer": "gold", "pred": "not read", "category": "not read", "generated_text": "response"}
    line = re.search(r"can be stated as: (.*)", printed)[1]
    site.build()
    guessed = site.examples()
    assert examples_under(site, f'teacher = [{{ path = "data/teacher_math", {line} }}]') == guessed


def test_a_longer_name_for_the_gold_is_the_gold(site):
    case(site, "gold_key.jsonl")
    site.append("molecule.toml", '[select]\nverify = "exact"\n')
    site.write("data/raw/math/a.txt", "so that a file of drops alone still builds")
    site.build()
    assert [drop[2] for drop in site.drops()] == ["wrong_answer"]


def test_a_log_s_header_is_no_doubt_and_its_key_is_nowhere(site, cli):
    case(site, "log_with_header.jsonl")
    printed = site.run("molecule-assets", "build") + preview(cli, site.root / "data/teacher_math/log_with_header.jsonl")
    cli("report", site.root, "--out", site.root / "report.html")
    assert len(site.examples()) == 3
    written = [
        plain_bytes(path) for path in [site.root / "report.html", *site.root.glob("build/**/*")] if path.is_file()
    ]
    assert not any(b"DUMMYHEADER" in data for data in [printed.encode(), *written])


def test_preview_says_to_list_a_speech_manifest_under_speech(site, cli):
    assert "List it under speech" in preview(cli, case(site, "wenet_data.list"), status=1)


@pytest.mark.parametrize(
    ("more", "examples"),
    [
        ({"text": "Bo swam all day."}, [pair("Bo swam all day.\nWho swam?", "Bo")]),
        ({"user_input": "today"}, [pair("Who swam?\ntoday", "Bo")]),
        ({"model_thinking": "The text names Bo."}, [pair("Who swam?", "<think>The text names Bo.</think>Bo")]),
        ({"hint": "Think of the lake."}, [pair("Who swam?\nThink of the lake.", "Bo")]),
        ({"completion": "It was Al who swam."}, [pair("Who swam?", "Bo")]),
    ],
)
def test_an_unread_key_stops_the_build_with_a_line_that_reads_it_and_one_that_leaves_it(site, more, examples):
    site.write(TEACHER, [{"question": "Who swam?", "response": "Bo", **more}])
    message, (*reading, ignoring) = stop(site)
    assert f"{TEACHER}: the key {next(iter(more))} is not read" in message
    assert [examples_under(site, line) for line in reading] == [examples]
    assert examples_under(site, ignoring) == [pair("Who swam?", "Bo")]


@pytest.mark.parametrize(
    "more",
    [
        {"code": "print(3+4)"},
        {"equation": "2*x + 3 = 7"},
        {"option1": "apple"},
        {"things": ["apple", "rock"]},
        {"task": "Translate to French"},
        {"source": "The cat sat on the mat"},
        {"file": "def f():\n    return 1"},
        {"evidence": "Who swam? Bo swam in May, long ago."},
        {"model_reply": "Who swam? It was Bo"},
        {"img": "a/b.png"},
        {"error": {"code": 500}},
        {"was_truncated": True},
        {"split": "test_sft"},
    ],
)
def test_whatever_is_more_than_a_label_stops_the_build(site, more):
    site.write(TEACHER, [{"question": "Who swam?", "answer": "Bo", **more}])
    assert f"the key {next(iter(more))} is not read" in stop(site)[0]


def test_a_line_may_name_a_key_of_each_item_of_a_list(site):
    site.write(TEACHER, [{"instruction": "Add.", "instances": [{"input": "1, 2", "output": "3"}]}])
    assert examples_under(site, stop(site)[1][0]) == [pair("Add.\n1, 2", "3")]


def test_a_response_s_instructions_that_its_prompt_lacks_stop_the_build(site):
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Oui."}]}]
    response = {"object": "response", "status": "completed", "instructions": "Answer in French.", "output": output}
    site.write(TEACHER, [{"prompt": "Yes?", "response": response}])
    assert "the key response.instructions is not read" in stop(site)[0]


def test_the_line_that_leaves_a_key_out_is_for_its_file_unless_others_have_the_same_doubt(site):
    site.write("data/teacher_math/a.jsonl", [{"question": "问", "answer": "答", "text": "A passage that it needs."}])
    site.write("data/teacher_math/b.jsonl", [{"text": "文"}])
    examples_under(site, stop(site)[1][-1])
    assert site.texts() == ["问\n答", "文"]


def test_a_key_of_fields_that_no_row_has_is_named(site):
    site.write(TEACHER, [{"q": "问", "r": "答"}])
    examples_under(
        site, f'teacher = [{{ path = "{TEACHER}", fields = {{ prompt = "q", response = "r", system = "sys" }} }}]'
    )
    assert site.warnings() == ["sys"]


def test_preview_drops_the_rows_that_a_build_cannot_decode(site, cli):
    path = site.write("a.csv", "prompt,response\nGröße?,Schön\n".encode("cp1252"))
    assert "encoding" in preview(cli, path, status=1)


def test_one_such_row_among_many_small_files_stops_it_too(site):
    for number, text in enumerate(sentences(80)):
        hint = {"hint": "Think of the lake."} if number == 50 else {}
        site.write(f"data/teacher_math/{number:02}.json", json.dumps({"prompt": text, "response": "好", **hint}))
    assert stop(site)[0].startswith("data/teacher_math/50.json: the key hint")


@pytest.mark.parametrize(
    "more",
    [
        {"text": "Below is an instruction.\n\n### Instruction:\nAdd.\n\n### Input:\n1, 2\n\n### Response:\nIt is 3."},
        {
            "id": "a b c d",
            "created": "2020-01-01 10:00:00Z",
            "ability": "math",
            "url": "https://example.org/a b",
            "date": "Tue, 3 Mar 2020",
            "score": 0.1,
            "rating": "2",
        },
        {"category": "Counting & Probability", "source": "high school european history", "meta": {"lang": "en"}},
        {"messages_copy": [{"role": "user", "content": "Add.\n1, 2"}, {"role": "assistant", "content": "It is 3."}]},
    ],
)
def test_labels_scores_and_rendered_copies_are_no_doubt_even_under_strict(site, more):
    site.write(TEACHER, [{"instruction": "Add.", "input": "1, 2", "output": "It is 3.", **more}])
    site.append("molecule.toml", "[read]\nstrict = true\n")
    site.build()
    assert site.examples() == [pair("Add.\n1, 2", "It is 3.")]


def test_verify_replaces_an_unread_verdict_and_where_reads_one(site):
    rows = [{"prompt": "1+1?", "response": answer, "gold": "2", "judged_correct": answer == "2"} for answer in "23"]
    site.write(TEACHER, rows)
    assert "judged_correct is not read, and seems to say that the answer is bad" in stop(site)[0]
    for setting in ('[select]\nverify = "exact"', "[filter]\nwhere = { judged_correct = true }"):
        assert examples_under(site, setting) == [pair("1+1?", "2")]


@pytest.mark.parametrize(
    ("row", "first_choice"),
    [
        ({"question": "问", "answer": "Since 2 and 2 make 4.", "solution": "4"}, "问\nSince 2 and 2 make 4."),
        ({"question": "问", "content": "一段材料", "answer": "答"}, "一段材料\n问\n答"),
        ({"text": "文", "code": "zh"}, "文"),
    ],
)
def test_two_possible_readings_stop_with_a_line_for_each(site, row, first_choice):
    site.write(TEACHER, [row] * 3)
    lines = stop(site)[1]
    texts = []
    for line in lines:
        examples_under(site, line + '\n[tokenizer]\nretrain = "on-change"')
        texts += site.texts()
    assert (len(set(texts)), texts[0]) == (2, first_choice)


def test_a_prompt_about_its_code_stops_the_build(site):
    site.write(TEACHER, [{"instruction": "Fix the bug.", "code": "def f(): retrun 1"}])
    assert "what the prompt asks about" in stop(site)[0]


def test_a_teacher_s_empty_answer_is_not_replaced_by_the_gold(site):
    site.write(
        TEACHER, [{"question": f"{n}?", "answer": "7", "response": text} for n, text in enumerate(["So 7.", ""])]
    )
    site.build()
    assert (site.texts(), site.drops()) == (["0?\nSo 7."], [(TEACHER, 2, "no_answer")])


def test_with_fields_only_a_stop_reason_and_a_named_verdict_drop_a_row(site):
    others = [{"status": "cancelled"}, {"label": False}, {"finish_reason": "length"}, {"is_correct": False}]
    site.write(TEACHER, [{"q": f"{n}?", "r": "好", **more} for n, more in enumerate(others)])
    line = f'teacher = [{{ path = "{TEACHER}", fields = {{ prompt = "q", response = "r" }} }}]'
    assert examples_under(site, line) == [pair("0?", "好"), pair("1?", "好")]
    assert [drop[2] for drop in site.drops()] == ["truncated", "marked_bad"]
    assert site.warnings() == ["label"]


def test_the_manifest_has_each_reading_and_an_append_changes_none(site):
    site.write(TEACHER, [{"problem": "1+1?", "solution": "Add.", "answer": "2", "id": 1}])
    first = {"shape": "pair", "keys": {"problem": "prompt", "solution": "response", "answer": "gold"}}
    assert site.build().manifest["domains"]["math"]["sources"][0]["readings"] == [first]
    site.append(
        TEACHER, [{"problem": "2+2?", "solution": "So.", "answer": "A sentence. " * 20, "id": 2}, {"text": "文"}]
    )
    readings = site.build().manifest["domains"]["math"]["sources"][0]["readings"]
    assert readings == [first, {"shape": "plain text", "keys": {"text": "text"}}]
    assert site.texts() == ["1+1?\nAdd.", "2+2?\nSo.", "文"]


def test_a_project_of_questions_alone_builds_and_lists_them_decontaminated(site):
    rows = [
        {"question": "甲?", "id": 1},
        {"prompt": "乙?", "ground_truth": "2"},
        {"messages": [{"role": "user", "content": "丙?"}]},
        {"question": "甲?", "id": 2},
        {"question": QUESTION},
    ]
    site.write(TEACHER, rows)
    site.write("data/eval/b.jsonl", [{"question": QUESTION, "answer": "6"}])
    site.build()
    listed = list(map(json.loads, (site.current / "math.unanswered.jsonl").read_text().splitlines()))
    assert [(row["messages"][0]["content"], row.get("gold")) for row in listed] == [
        ("甲?", None),
        ("乙?", "2"),
        ("丙?", None),
    ]
    assert [drop[2] for drop in site.drops()] == ["unanswered"] * 4 + ["benchmark"]
    assert not any(b"spider" in data for data in site.files().values())

    site.write("data/teacher_math/answers.jsonl", [{"prompt": "甲?", "response": " ".join(sentences(30))}])
    release = site.build()
    assert (release.domain("math").unanswered, len(site.texts())) == (2, 1)
    assert release.contents.tokenizer.corpus_bytes > 0, "the tokenizer that had no text is not kept"


@pytest.mark.parametrize(
    "answer",
    [{"reply": "好"}, {"result": 7}, {"label": "B"}, {"answers": ["问"]}, {"cop": 0, "opa": "甲", "opb": "乙"}],
)
def test_a_prompt_is_not_taken_as_alone_where_another_key_may_be_its_answer(site, answer):
    site.write(TEACHER, [{"question": "问", **answer}])
    assert f"the key {next(iter(answer))} is not read" in stop(site)[0]


def test_a_doubt_among_many_small_files_returns_when_the_recipe_no_longer_settles_it(site):
    for number in range(80):
        split = {"split": "test"} if number == 40 else {}
        site.write(f"qa/{number:03}.jsonl", [{"prompt": f"Question {number}?", "response": "Yes."} | split])
    site.recipe(ONE_DOMAIN + 'teacher = [{ path = "qa", use = "train" }]')
    site.build()
    site.recipe(ONE_DOMAIN + 'teacher = [{ path = "qa" }]')
    with pytest.raises(MoleculeError, match=r"qa/040\.jsonl: the key split is not read"):
        site.build()
