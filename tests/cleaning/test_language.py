import gettext
import random
from pathlib import Path

import pytest

from molecule_assets import MoleculeError
from molecule_assets.cleaning.text.language import language_of
from molecule_assets.inspection.trace import trace_line
from tests.cleaning.texts import CHINESE, ENGLISH, GERMAN, JAPANESE, real
from tests.support import ONE_DOMAIN, unavailable

LOCALES = "zh_CN zh_TW ja ko de fr es it pt_BR ru pl nl sv tr".split()
RAW = "data/raw/math/a.jsonl"


def share_labelled(texts, code):
    return sum(language_of(text).code == code for text in texts) / len(texts)


def messages(locale):
    """Translations of a line or more."""
    found = set()
    for name in ("apt", "bash", "coreutils", "dpkg", "findutils", "grep", "sed", "tar"):
        if (path := Path(f"/usr/share/locale/{locale}/LC_MESSAGES/{name}.mo")).exists():
            with path.open("rb") as file:
                catalogue = gettext.GNUTranslations(file)._catalog
            found |= {text for key, text in catalogue.items() if key and text != key and len(text.encode()) >= 60}
    if len(found) < 300:
        unavailable(f"Debian's message catalogues for {locale} are not installed")
    return random.Random(0).sample(sorted(found), 300)


def test_debian_s_message_catalogues():
    assert sum(share_labelled(messages(locale), locale[:2]) for locale in LOCALES) / len(LOCALES) >= 0.97


def test_classical_chinese_and_maths():
    assert share_labelled(["\n".join(poem["content"]) for poem in real("shijing.json")], "zh") >= 0.97
    assert share_labelled([one["question"] for one in real("gaokao_math_I_mcqs.json")["example"]], "zh") >= 0.97
    assert share_labelled([f"{one['question']}\n{one['answer']}" for one in real("gsm8k_test.jsonl")], "en") >= 0.97


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("用下面的函数排序：\n```python\n" + "# sort the items of the list in place\nitems.sort()\n" * 9 + "```", "zh"),
        ("用 Docker Compose 部署 Redis Cluster 和 PostgreSQL", "zh"),
        ("求 sin x + cos x 的最大值, 其中 f(x) = log x - exp x", "zh"),
        (f"{ENGLISH[0]} Its name, 海鸥, means gull. {ENGLISH[1]}", "en"),
        ("It costs $5 for the first of the tickets and only $3 for each of the others.", "en"),
        (ENGLISH[0].upper(), "en"),
        ("写一个快速排序\n// sort the items of the slice in place\nfunc q(a []int) {\n\t// pick the last one\n}", "zh"),
        ("这是什么错？\nTraceback (most recent call last):\nValueError: could not convert string to float", "zh"),
        ("He was born in Shaoshan (韶山), Hunan (湖南), and she in Huai'an (淮安), Jiangsu (江苏省).", "en"),
        ("进击的巨人（進撃の巨人、しんげきのきょじん）是一部漫画。", "zh"),
        (f"```\n{GERMAN}", "de"),
        (JAPANESE, "ja"),
        ("나룻배는 날이 밝기 전에 항구를 떠났다.", "ko"),
        ("เรือข้ามฟากออกจากท่าก่อนรุ่งสาง พร้อมผู้โดยสารไม่กี่คน", "th"),
        ("12 + 30 = 42", None),
    ],
)
def test_code_terms_and_quotations_do_not_decide(text, code):
    assert language_of(text).code == code


def test_other_languages_are_dropped_and_what_cannot_be_told_is_kept(site):
    site.recipe(ONE_DOMAIN + '[filter]\nlanguages = ["zh", "en"]')
    kept = [CHINESE[0], ENGLISH[0], "OK", "Ciao!", "Hello world", "x = 42", "はい"]
    site.write(RAW, [GERMAN, JAPANESE, *kept])
    system = {"role": "system", "content": GERMAN * 3}
    turns = [system, {"role": "user", "content": CHINESE[1]}, {"role": "assistant", "content": CHINESE[2]}]
    site.write("data/teacher_math.jsonl", [{"messages": turns}])
    release = site.build()
    assert site.texts()[1:] == kept
    assert [drop.detail[:8] for drop in release.dropped("math")] == ["it is de", "it is ja"]
    columns = trace_line(release, RAW, 4)[0].columns
    assert columns["language"] == "en" and 0.8 < columns["language_confidence"] <= 1


def test_a_row_s_own_language_serves_where_until_ours_is_asked_for(site):
    site.write(RAW, [{"text": ENGLISH[0], "language": "zh"}, {"text": CHINESE[0], "language": "en"}])
    site.recipe(ONE_DOMAIN + '[filter]\nwhere = { language = "zh" }')
    site.build()
    assert site.texts() == [ENGLISH[0]]
    site.recipe(ONE_DOMAIN + '[filter]\nwhere = { language = "zh" }\nlanguages = "any"')
    site.build()
    assert site.texts() == [CHINESE[0]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('[filter]\nlanguages = ["zh-CN"]', "Write zh"),
        ('[filter]\nlanguages = ["chinese"]', "ISO 639-1"),
        ('[filter]\nwhere = { language = "zh" }', 'set languages = "any"'),
        (f'raw = [{{ path = "{RAW}", columns = ["language"] }}]\n[filter]\nlanguages = "de"', "has a column language"),
    ],
)
def test_mistakes_are_explained(site, settings, message):
    site.write(RAW, CHINESE)
    site.recipe(ONE_DOMAIN + settings)
    with pytest.raises(MoleculeError, match=message):
        site.build()
