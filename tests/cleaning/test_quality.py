import html
import random
import shutil

import pytest

from molecule_assets import MoleculeError, open_release
from molecule_assets.cleaning.annotators.quality import QualitySignals
from molecule_assets.cleaning.text.quality_signals import signals_of
from molecule_assets.inspection.report.contents import report_of
from molecule_assets.inspection.report.page import render_report
from molecule_assets.recipe.cleaning import QUALITY_THRESHOLDS
from tests.cleaning.texts import CHINESE, ENGLISH, guwenguanzhi, prose, real
from tests.support import ONE_DOMAIN

RAW = "data/raw/math/a.jsonl"
WEB_RECIPE = ONE_DOMAIN + '[filter]\nquality = "web"\n'
MENU = (
    "首页 关于我们 新闻中心 产品展示 在线客服 我的订单 招贤纳士 联系我们 网站地图 会员登录 免费注册 帮助中心 "
    "下载专区 合作伙伴 友情链接 法律声明"
).split()
KEYWORDS = [
    place + topic
    for place in ("北京", "杭州", "成都", "西安")
    for topic in ("旅游", "酒店预订", "景点门票", "美食攻略")
]


def failed_rules(release):
    return {drop.line: drop.detail.split()[0] for drop in release.dropped("math") if drop.reason == "quality"}


def test_signals_counted_by_hand():
    english, chinese = "- the cat sat\n\n- the cat sat\nand #1 waits...", "他说：“好的。”\n然后走了……"
    found = {name: values.tolist() for name, values in signals_of([english, chinese]).items()}
    assert found.keys() == QUALITY_THRESHOLDS.keys()
    expected = {
        "words": [9, 8],
        "word_length": [3, 1],
        "letter_share": [round(8 / 13, 4), 1],
        "hash_signs": [round(1 / 13, 4), 0],
        "ellipses": [round(1 / 13, 4), 1 / 8],
        "bullet_lines": [round(2 / 3, 4), 0],
        "ellipsis_lines": [round(1 / 3, 4), 0.5],
        "unfinished_lines": [1, 0.5],
        "stop_words": [2, 2],
        "sentences": [0, 1],
        "repeated_lines": [round(1 / 3, 4), 0],
        "repeated_line_chars": [round(13 / len(english), 4), 0],
        "repeated_paragraphs": [0, 0],
        "top_2_gram": [round(14 / len(english), 4), 0],
        "chinese_share": [0, 1],
    }
    assert {name: found[name] for name in expected} == expected


def test_a_text_s_signals_do_not_depend_on_its_neighbours():
    rng = random.Random(0)
    pieces = ["the", "cat", "山", "水", "。", ".", "...", "\n", "\n\n", " ", " ", "-", "”", "😀", "a.b"]
    texts = ["".join(rng.choices(pieces[: rng.randint(1, 15)], k=rng.choice([0, 1, 3, 30, 200]))) for _ in range(300)]
    together = signals_of(texts)
    for number, text in enumerate(texts):
        assert {n: v[0] for n, v in signals_of([text]).items()} == {n: v[number] for n, v in together.items()}, text


def test_verdicts_on_english_agree_with_datatrove_s(site):
    from datatrove.data import Document
    from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter

    rows = real("llamafactory_kto.json")
    texts = [turn["content"] for row in rows for turn in row["messages"] if turn["role"] == "assistant"]
    texts = list(dict.fromkeys(text for text in texts if text.strip()))
    filters = GopherRepetitionFilter(), GopherQualityFilter()
    theirs = [all(one.filter(Document(text, "")) is True for one in filters) for text in texts]
    site.write(RAW, texts)
    site.recipe(WEB_RECIPE + "[tokenizer]\nvocab_size = 300")
    failed = failed_rules(site.build())
    assert 0.2 <= sum(theirs) / len(texts) <= 0.8
    assert sum((line not in failed) == keeps for line, keeps in enumerate(theirs, 1)) >= 0.95 * len(texts)


def test_classical_chinese_is_kept(site):
    site.write(RAW, texts := guwenguanzhi())
    site.recipe(WEB_RECIPE + "[tokenizer]\nvocab_size = 300")
    assert site.build().domain("math").kept >= 0.95 * len(texts)


def test_chinese_junk_is_dropped_by_name_and_conversations_are_not_judged(site):
    junk = {
        " | ".join(MENU): "prose_share",
        "\n".join([*MENU, "版权所有。"]): "prose_share",
        "，".join(KEYWORDS) + "。": "stop_words",
        "、".join(KEYWORDS): "prose_share",
        "\n".join([CHINESE[0], CHINESE[1]] * 4): "repeated_lines",
        "".join(CHINESE[:4]) + CHINESE[4] * 4: "repeated_5_grams",
        CHINESE[0]: "words",
    }
    site.write(RAW, [*junk, prose(CHINESE, 1), prose(ENGLISH, 2)])
    site.write("data/teacher_math.jsonl", [{"prompt": "一加一？", "response": "二"}])
    site.recipe(WEB_RECIPE)
    release = site.build()
    found = failed_rules(release)
    assert found.pop(6).startswith(("top_", "repeated_")) and release.domain("math").kept == 3
    assert found == {line: rule for line, rule in enumerate(junk.values(), 1) if line != 6}
    assert list(release.dropped("math"))[-1].detail == "words is 25, under 50"


def test_a_language_with_no_stop_words_on_our_list_is_not_asked_for_them(site):
    words = (
        "나룻배는 새벽에 항구를 떠났고 승객들은 조용히 바다를 바라보며 섬으로 가는 동안 이야기를 나누었습니다".split()
    )
    site.write(RAW, [" ".join(random.Random(0).choices(words, k=70)), prose(ENGLISH, 1)])
    site.recipe(ONE_DOMAIN + '[filter]\nquality = true\nlanguages = ["ko", "en"]')
    assert failed_rules(site.build()) == {}


def test_thresholds_are_overridden_without_annotating_again(site, monkeypatch):
    site.write(RAW, [CHINESE[0], ENGLISH[0], prose(ENGLISH, 1), prose(ENGLISH, 2) + " {}"])
    site.recipe(WEB_RECIPE)
    assert failed_rules(site.build()) == {1: "words", 2: "words"}
    monkeypatch.setattr(QualitySignals, "__call__", lambda *given: pytest.fail("annotated again"))
    own = "[domains.math.filter.quality]\ncurly_brackets = { max = 0 }\n"
    site.recipe(ONE_DOMAIN + own + "[filter.quality]\nwords = { min = 20 }")
    assert failed_rules(site.build()) == {2: "words", 4: "curly_brackets"}
    site.recipe(ONE_DOMAIN + "[filter]\nquality = { words = false }")
    assert failed_rules(site.build()) == {}
    site.recipe(ONE_DOMAIN + '[filter]\nquality = "measure"\nwhere = { chinese_share = { min = 0.5 } }')
    site.build()
    assert site.texts() == [CHINESE[0]]


@pytest.mark.parametrize(
    ("quality", "message"),
    [("{ word = { min = 1 } }", "Did you mean words"), ("{ words = { max = 9 } }", "min of 50"), ('"wiki"', "web")],
)
def test_mistakes_are_explained(site, quality, message):
    site.recipe(f"[filter]\nquality = {quality}")
    with pytest.raises(MoleculeError, match=message):
        site.build()


def test_the_report_shows_both_sides_though_the_release_holds_one(site, tmp_path):
    short, secret, good = "<b>Too short</b> to be of use.", "The password is swordfish.", prose(ENGLISH, 1)
    site.write(RAW, [short, secret, good])
    site.write("rules.py", "def keep(text):\n    return 'swordfish' not in text\n")
    site.recipe(WEB_RECIPE + 'function = "rules:keep"')
    release = site.build()
    page = render_report(release, report_of(release))
    assert html.escape(short) in page and good[:50] in page and "swordfish" not in page
    assert not any(b"Too short" in data for data in site.files().values())
    copy = open_release(shutil.copytree(release.path, tmp_path / "copy"))
    page = render_report(copy, report_of(copy))
    assert f"</span> {RAW}:1" in page and "Too short" not in page
