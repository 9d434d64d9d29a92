"""The user's code: all that it depends on is watched, and a result is stored only under the code that made it."""

import shutil

import pytest

from molecule_assets import MoleculeError
from molecule_assets.loaders import speech_prompt
from tests.speech.clips import COUNTING_CODEC, stored_codes, use_counting_codec
from tests.speech.test_caching import add_clips, changed
from tests.support import ONE_DOMAIN, Site, sentences

TEACHER = "data/teacher_math.jsonl"
FILTER = ONE_DOMAIN + '[filter]\nfunction = "rules:keep"\n'
KEEP = "def keep(text):\n    return WORD not in text\n"
READS_A_LIST = "WORD = open('lists/words.txt').read()\n" + KEEP
IMPORTS = {
    "plain": ("words.py", "from words import WORD\n" + KEEP, {}),
    "in the function": ("words.py", "def keep(text):\n    import words\n    return words.WORD not in text\n", {}),
    "through another": ("words.py", "from helper import *\n" + KEEP, {"helper.py": "from words import WORD"}),
    "package": ("lib/words.py", "from lib import WORD\n" + KEEP, {"lib/__init__.py": "from .words import WORD"}),
    "bare folder": ("lib/words.py", "from lib import words\nWORD = words.WORD\n" + KEEP, {}),
    "computed": ("words.py", "import importlib\nWORD = importlib.import_module('wor' + 'ds').WORD\n" + KEEP, {}),
    "by a like name": ("molecule_assets_words.py", "from molecule_assets_words import WORD\n" + KEEP, {}),
    "by file": (
        "a/b/words.py",
        "import runpy\nWORD = runpy.run_path(__file__[:-8] + 'a/b/words.py')['WORD']\n" + KEEP,
        {},
    ),
    "by sys.path": (
        "src/lib/words.py",
        "import sys\nsys.path.insert(0, __file__[:-8] + 'src/lib')\nfrom words import WORD\ndel sys.path[0]\n" + KEEP,
        {},
    ),
}


@pytest.mark.parametrize("how", IMPORTS)
def test_a_module_that_the_filter_imports_is_watched(site, how):
    module, rules, others = IMPORTS[how]
    site.recipe(FILTER)
    site.write(TEACHER, ["甲", "乙"])
    for name, source in {"rules.py": rules, module: "WORD = '甲'", **others}.items():
        site.write(name, source)
    site.build()
    assert (site.texts(), changed(site)) == (["乙"], [])
    site.write(module, "WORD = '乙'")  # the same size, within the same second: a .pyc would hide this
    assert changed(site) == [module]
    site.build()
    assert site.texts() == ["甲"]


def test_two_projects_with_modules_of_one_name_do_not_share_them(site, tmp_path):
    site.recipe(FILTER)
    site.write(TEACHER, ["甲", "乙"])
    site.write("rules.py", "from words import WORD\n" + KEEP)
    other = Site(shutil.copytree(site.root, tmp_path / "other"))
    for project, word in ((site, "甲"), (other, "乙")):
        project.write("words.py", f"WORD = {word!r}")
        project.build()
    assert (site.texts(), other.texts()) == (["乙"], ["甲"])


@pytest.mark.parametrize("files", ['["lists/words.txt"]', '"lists"', '["lists/*.txt"]'])
def test_a_filter_s_word_list_is_watched(site, files):
    site.recipe(f"{FILTER}files = {files}")
    site.write(TEACHER, ["甲", "乙"])
    site.write("rules.py", READS_A_LIST)
    site.write("lists/words.txt", "甲")
    site.build()
    site.write("lists/words.txt", "乙")
    assert changed(site) == ["lists/words.txt"]
    site.build()
    assert (site.texts(), changed(site)) == (["甲"], [])
    site.write("lists/more.txt", "丙")
    assert changed(site) == ([] if "words" in files else ["lists/more.txt"])


def test_a_codec_s_weights_and_modules_are_watched_and_a_prompt_checks_them(site):
    use_counting_codec(site, 'files = ["weights.txt"]')
    shifted = '"coarse": [tenths + SHIFT + int(open(__file__[:-11] + "weights.txt").read())]'
    site.write("my_codec.py", "from shift import SHIFT\n" + COUNTING_CODEC.replace('"coarse": [tenths]', shifted))
    site.write("shift.py", "SHIFT = 0")
    site.write("weights.txt", "0")
    add_clips(site, [1])
    assert stored_codes(site.build(), "coarse") == [[1]]
    for name, content, code in [("weights.txt", "10", 11), ("shift.py", "SHIFT = 20", 31)]:
        site.write(name, content)
        assert changed(site) == [name]
        release = site.build()
        assert stored_codes(release, "coarse") == [[code]]
    site.write("weights.txt", "11")
    with pytest.raises(MoleculeError, match=r"weights\.txt: is not the file that this release was encoded with"):
        speech_prompt(release, audio=site.root / "data/1.wav")


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (FILTER + 'files = ["lost.txt"]', 'filter.files: "lost.txt" matches no file'),
        (ONE_DOMAIN + '[filter]\nfiles = ["rules.py"]', "no function is set"),
        (ONE_DOMAIN + '[speech]\nfiles = ["rules.py"]', "only to a codec of your own"),
    ],
)
def test_files_that_cannot_be_watched_are_an_error(site, recipe, message):
    site.write(TEACHER, ["甲"])
    site.write("rules.py", KEEP)
    site.recipe(recipe)
    with pytest.raises(MoleculeError, match=message):
        site.build()


EDITS_ONCE = """
import os, pathlib
def edit_once(name, text):
    if os.path.exists(flag := __file__ + ".edit"):
        os.remove(flag)
        pathlib.Path(__file__).with_name(name).write_text(text)
"""


def test_a_filter_edited_during_a_build_leaves_nothing_of_the_new_code_under_the_old(site, small_chunks):
    original = EDITS_ONCE + "def keep(text):\n    edit_once('rules.py', 'keep = lambda text: False')\n    return True\n"
    site.recipe(FILTER)
    site.write(TEACHER, texts := sentences(300))
    site.write("rules.py", original)
    site.write("rules.py.edit", "")
    site.build()
    assert changed(site) == ["rules.py"]
    site.write("rules.py", original)
    site.build(repair=True)
    assert site.texts() == texts


def test_a_word_list_edited_during_a_build_stops_it_and_poisons_nothing(site, small_chunks):
    reads_each_time = "def keep(text):\n    edit_once('words.txt', '-')\n    return open(WORDS).read() not in text\n"
    site.recipe(FILTER + 'files = ["words.txt"]')
    site.write(TEACHER, texts := sentences(300))
    site.write("rules.py", f"{EDITS_ONCE}WORDS = __file__[:-8] + 'words.txt'\n{reads_each_time}")
    site.write("words.txt", "!")
    site.write("rules.py.edit", "")
    with pytest.raises(MoleculeError, match=r"words\.txt: changed while the build was running"):
        site.build()
    site.write("words.txt", "!")
    site.build()
    assert site.texts() == texts


def test_a_package_of_the_project_that_is_on_python_s_path_is_watched(site, monkeypatch):
    site.recipe(FILTER)
    site.write(TEACHER, ["甲", "乙"])
    site.write("rules.py", "from mylib.words import WORD\n" + KEEP)
    site.write("src/mylib/__init__.py", "")
    monkeypatch.syspath_prepend(site.root / "src")
    for word, left in ("甲乙", "乙甲"):
        site.write("src/mylib/words.py", f"WORD = {word!r}")
        site.build()
        assert site.texts() == [left]


def test_a_file_that_joins_a_watched_folder_during_a_build_stops_it(site):
    site.recipe(FILTER + 'files = ["lists"]')
    site.write(TEACHER, ["甲"])
    site.write("lists/a.txt", "")
    site.write("rules.py", "def keep(text):\n    return open('lists/b.txt', 'w').close() is None\n")
    with pytest.raises(MoleculeError, match=r"b\.txt: appeared while the build was running"):
        site.build()
