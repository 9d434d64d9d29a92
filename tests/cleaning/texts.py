"""Model-written prose in several languages, and the public texts as documents."""

import json
import random

from tests.support import shared

ENGLISH = [
    "The ferry left the harbour before dawn, with a handful of passengers and a load of timber.",
    "Nobody on board expected to see the island until the fog had lifted from the water.",
    "An old teacher spent the crossing in the cabin and marked the essays of her pupils.",
    "She believed that every child should learn to describe one ordinary thing with care.",
    "By noon the wind had turned, and the captain decided to shelter behind the northern cliffs.",
    "Farmers there have kept sheep for centuries, although few of their children stay.",
    "A baker who came aboard with two baskets sold all of his bread within an hour.",
    "When the engine started again, the gulls rose together and followed the boat to port.",
    "The museum near the pier shows how nets were mended in the days of sail.",
    "Visitors often say that the quiet is what they remember long after going home.",
]
CHINESE = [
    "渡船在天亮之前离开了码头，船上只有几位乘客和一批木材。",
    "雾还没有散，谁也不指望能很快看见那座小岛。",
    "一位退休的老师坐在船舱里，认真地批改学生的作文。",
    "她相信每个孩子都应该学会把一件平常的事情说清楚。",
    "到了中午风向变了，船长决定先在北边的山崖后面避一避。",
    "岛上的农民养了几百年的羊，可是愿意留下来的年轻人不多。",
    "带着两只篮子上船的面包师，不到一个小时就把面包卖完了。",
    "发动机重新响起来的时候，海鸥一齐飞起，跟着船回到港口。",
]
GERMAN = "Die Fähre verließ den Hafen noch vor dem Morgengrauen, und niemand an Bord erwartete gutes Wetter."
JAPANESE = "渡し船は夜明け前に港を出て、数人の乗客と木材を島へ運びました。"


def prose(sentences, seed, count=6):
    """Different for each seed, and with no sentence twice."""
    chosen = random.Random(seed).sample(sentences, count)
    return f"{seed}. " + (" " if sentences is ENGLISH else "").join(chosen)


def real(name):
    text = shared(f"real/{name}").read_text()
    return list(map(json.loads, text.splitlines())) if name.endswith(".jsonl") else json.loads(text)


def guwenguanzhi():
    return ["\n".join(one["paragraphs"]) for part in real("guwenguanzhi.json")["content"] for one in part["content"]]
