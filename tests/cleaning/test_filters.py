import pytest

from molecule_assets import MoleculeError
from tests.speech.test_caching import changed
from tests.support import ONE_DOMAIN, sentences

TEACHER = "data/teacher_math.jsonl"


def test_filters_are_off_until_set(site):
    prose = " ".join(sentences(60))
    stuck = [{"prompt": "问", "response": start + "等等，让我再想一想。" * 60} for start in ("", prose)]
    site.write(TEACHER, ["短", "长" + " ".join(sentences(200)), *stuck, {"prompt": "好" * 300, "response": prose}])
    site.build()
    assert site.drops() == []
    site.append("molecule.toml", "[filter]\nmin_chars = 2\nmax_chars = 6000\nmax_repetition = 0.5")
    site.build()
    assert [drop[1:] for drop in site.drops()] == [
        (1, "too_short"),
        (2, "too_long"),
        (3, "repetitive"),
        (4, "repetitive"),
    ]


def test_editing_the_user_s_filter_rebuilds_what_it_affects(site):
    site.write(TEACHER, ["甲", "乙"])
    site.append("molecule.toml", '[filter]\nfunction = "rules:keep"')
    with pytest.raises(MoleculeError, match="there is no module rules"):
        site.build()
    for word, left in ("甲乙", "乙甲"):
        site.write("rules.py", f"def keep(text):\n    return {word!r} not in text\n")
        site.build()
        assert site.texts() == [left]
    merged = ["annotations", "teacher_merge", "held_out", "final_text", "fitted_answers"]
    assert site.rebuilt() == [*merged, "domain_bin", "release"]
    site.write("rules.py", "def keep(text):\n    return 1 / 0\n")
    assert changed(site) == ["rules.py"]
    with pytest.raises(MoleculeError, match="rules:keep failed on the text '甲': ZeroDivisionError"):
        site.build()


SECRET = "sk-live-7f3a9c1e55d0"
COUNTING_FILTER = """
def keep(text):
    with open(__file__ + ".calls", "a") as log:
        print(len(text), file=log)
    return "sk-live" not in text
"""


def use_filter(site, source, settings=""):
    site.write("rules.py", source)
    site.recipe(f'{ONE_DOMAIN}[filter]\nfunction = "rules:keep"\n{settings}\n')


def calls(site):
    """How many texts the counting filter has seen since this was last asked."""
    log = site.root / "rules.py.calls"
    count = len(log.read_text().splitlines())
    log.write_text("")
    return count


@pytest.mark.parametrize(
    "settings",
    ['function = "rules:keep"', "max_chars = 50", "max_repetition = 0.3", ""],
    ids=["function", "length", "repetition", "benchmark"],
)
def test_no_file_of_a_release_holds_a_filtered_record(site, cli, tmp_path, settings):
    text = f"The key to the billing server is {SECRET}, so keep it safe. " * 8
    site.write(TEACHER, ["before", text, {"prompt": "问", "response": text}, "after"])
    site.write("data/raw/math/note.md", text)
    site.write("data/eval/b.jsonl", [] if settings else [text])
    site.write("rules.py", COUNTING_FILTER)
    site.append("molecule.toml", f"[filter]\n{settings}\n")
    site.build()
    assert site.texts() == ["before", "after"]
    assert [name for name, data in site.files().items() if SECRET.encode() in data] == []
    assert "was dropped" in cli("trace", site.root, "--file", TEACHER, "--line", 2)
    assert "after" in cli("trace", site.root, "--file", TEACHER, "--line", 4)
    cli("export", site.root, "--format", "parquet", "--out", tmp_path / "out")


def test_a_record_is_no_duplicate_of_one_that_a_filter_drops(site):
    """As a document the text is repetitive. As a conversation only the short answer is judged."""
    prompt = "请把这句话抄写一百遍。" * 40
    site.write(TEACHER, [f"{prompt}\n好", {"prompt": prompt, "response": "好"}])
    site.append("molecule.toml", "[filter]\nmax_repetition = 0.5\n")
    site.build()
    assert (site.texts(), site.drops()) == ([f"{prompt}\n好"], [(TEACHER, 1, "repetitive")])


def test_a_threshold_runs_no_function_again_and_encodes_nothing(site):
    site.write(TEACHER, ["a", "bbb", "ccccc", SECRET])
    use_filter(site, COUNTING_FILTER, "min_chars = 4")
    site.build()
    assert site.texts() == ["ccccc"]
    calls(site)
    for least, kept in [(2, ["bbb", "ccccc"]), (0, ["a", "bbb", "ccccc"]), (5, ["ccccc"])]:
        use_filter(site, COUNTING_FILTER, f"min_chars = {least}\nmax_repetition = 0.9")
        site.build()
        assert (site.texts(), calls(site)) == (kept, 0)
        assert site.steps["domain_bin"]["math"].parts_made == 0


def test_going_back_to_a_recent_setting_reuses_its_work(site):
    site.write(TEACHER, ["a", "bbb", SECRET])
    use_filter(site, COUNTING_FILTER)
    first = site.build().id
    for other in ("", '[filter]\nmin_chars = 2\n[sft]\ntemplate = "human-assistant"'):
        site.recipe(ONE_DOMAIN + other)
        site.build()
        site.build()
    calls(site)
    use_filter(site, COUNTING_FILTER)
    assert (site.build().id, calls(site), site.rebuilt()) == (first, 0, [])


def test_the_function_may_fail_on_a_record_that_an_earlier_filter_drops(site):
    site.write(TEACHER, ["a", "long enough"])
    use_filter(site, "def keep(text):\n    return text[5] != '!'\n", "min_chars = 6")
    site.build()
    assert site.drops() == [(TEACHER, 1, "too_short")]
    use_filter(site, "def keep(text):\n    return text[5] != '!'\n")
    with pytest.raises(MoleculeError, match=r"teacher_math\.jsonl:1: rules:keep failed on the text 'a': IndexError"):
        site.build()


def test_a_passing_failure_is_not_cached(site, small_chunks):
    site.write(TEACHER, texts := sentences(300))
    use_filter(site, "def keep(text):\n    return bool(open(__file__ + '.server').read())\n")
    with pytest.raises(MoleculeError, match="FileNotFoundError"):
        site.build()
    site.write("rules.py.server", "up")
    site.build()
    assert site.texts() == texts


@pytest.mark.parametrize(
    "answer", ["'no'", "text", "0.2", "[False]", "None", "(x for x in text)", "__import__('sys').exit()"]
)
def test_a_function_that_answers_neither_true_nor_false_is_named(site, answer):
    site.write(TEACHER, ["甲"])
    use_filter(site, f"def keep(text):\n    return {answer}\n")
    with pytest.raises(MoleculeError, match="rules:keep failed on the text"):
        site.build()


@pytest.mark.parametrize("answer", ["int(text == '甲')", "__import__('numpy').array(text) == '甲'"])
def test_ones_zeros_and_numpy_s_truth_values_are_answers(site, answer):
    site.write(TEACHER, ["甲", "乙"])
    use_filter(site, f"def keep(text):\n    return {answer}\n")
    site.build()
    assert site.texts() == ["甲"]
