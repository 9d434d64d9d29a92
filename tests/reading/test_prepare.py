"""`prepare`: the user's function turns a row into a row, several, or none."""

import pytest

from molecule_assets import MoleculeError
from tests.speech.test_caching import changed
from tests.support import ONE_DOMAIN, sentences

UNPACK = """
def unpack(row):
    for question, answer in zip(row["Asked"].split("/"), row["Said"].split("/")):
        if answer != "skip":
            yield {"prompt": question, "response": answer}
"""
ROWS = [{"Asked": "一/二", "Said": "1/2"}, {"Asked": "三", "Said": "skip"}, {"Asked": "四/五", "Said": "/5"}]


def use(site, name, source=UNPACK):
    site.write("rules.py", source)
    site.recipe(ONE_DOMAIN + f'teacher = [{{ path = "{name}", prepare = "rules:unpack" }}]')


@pytest.mark.parametrize(("name", "first"), [("a.jsonl", 1), ("a.csv", 2)])
def test_records_keep_their_line_and_the_ledger_balances(site, cli, name, first):
    site.write(name, ROWS if first == 1 else "Asked,Said\n" + "".join(",".join(row.values()) + "\n" for row in ROWS))
    use(site, name)
    release = site.build()
    assert site.texts() == ["一\n1", "二\n2", "五\n5"]
    assert release.documents("math").index["line"].tolist() == [first, first, first + 2]
    assert site.drops() == [(name, first + 1, "user_filter"), (name, first + 2, "no_answer")]
    assert release.manifest["domains"]["math"]["read"] == 5
    cli("verify", site.root)


def test_the_function_is_watched_and_may_return_messages(site):
    site.write("a.jsonl", ROWS[:1])
    use(site, "a.jsonl")
    site.build()
    turns = '[{"role": "user", "content": row["Asked"]}, {"role": "assistant", "content": row["Said"]}]'
    site.write("rules.py", f"def unpack(row):\n    return {turns}\n")
    assert changed(site) == ["rules.py"]
    site.build()
    assert site.texts() == ["一/二\n1/2"]


@pytest.mark.parametrize("answer", ["row['lost']", "True"])
def test_a_failure_on_one_row_names_the_function_and_the_line(site, small_chunks, answer):
    site.write("a.jsonl", [*sentences(300), "odd"])
    use(site, "a.jsonl", f"def unpack(row):\n    return {answer} if row['text'] == 'odd' else row\n")
    with pytest.raises(MoleculeError, match=r"(?s)a\.jsonl: .*Line 301: rules:unpack failed on this row"):
        site.build()


def test_a_passing_failure_is_not_cached(site):
    site.write("a.jsonl", ["甲"])
    use(site, "a.jsonl", "def unpack(row):\n    return open(__file__ + '.server').read() and row\n")
    with pytest.raises(MoleculeError, match="FileNotFoundError"):
        site.build()
    site.write("rules.py.server", "up")
    site.build()
    assert site.texts() == ["甲"]
