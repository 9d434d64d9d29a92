"""Which of the files in a folder are not data. All but hidden files and editors' backups are named to the user."""

import json
import re
from collections.abc import Collection
from functools import cache
from os.path import splitext
from pathlib import Path
from typing import Literal

from molecule_assets.reading.files.layout import (
    ADVICE_FOR_SUFFIX,
    FORMAT_OF_SUFFIX,
    PAGE_SUFFIXES,
    holds_records,
    suffix_of,
)
from molecule_assets.store.lock_folder import LOCK_FOLDER

HIDDEN_NAMES = {"__pycache__", "__macosx", "thumbs.db", "desktop.ini", LOCK_FOLDER}
BACKUP_ENDINGS = ("~", ".bak", ".orig", ".swp", ".swo", ":zone.identifier")
UNFINISHED_ENDINGS = (".tmp", ".part", ".crdownload", ".incomplete")
AUDIO_SUFFIXES = frozenset(".wav .mp3 .flac .ogg .oga .opus .m4a .mp4 .aac .webm .aif .aiff .au .sph .wma".split())
NOT_TEXT = frozenset(
    ".png .jpg .jpeg .gif .webp .bmp .ico .icns .tif .tiff .avif .heic .psd .svg .ttf .otf .woff .woff2 .eot .wav .mp3 "
    ".flac .ogg .m4a .mp4 .mov .avi .mkv .webm .pyc .so .o .a .dll .dylib .exe .class .jar .wasm".split()
)
DATASET_FILES = {"dataset_info.json", "dataset_infos.json", "state.json"}
ABOUT_A_DATASET = re.compile(
    r"(?i)(readme|licen[cs]e|citation|dataset_?card)([._-][\w.-]*)?|metadata\.json|dataset_infos?\.json"
)
CARD_KEYS = re.compile(r"(?m)^(configs|dataset_info|task_categories|size_categories|pretty_name):")

Reason = Literal["not text", "unfinished", "about a data set", "audio", "no manifest", "no page"]


def is_hidden_folder(name: str) -> bool:
    return name.startswith(".") or name.lower() in HIDDEN_NAMES


def is_hidden_file(name: str) -> bool:
    is_backup = name.lower().endswith(BACKUP_ENDINGS) or name.startswith("~$") or (name[0] == name[-1] == "#")
    return is_backup or is_hidden_folder(name)


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def files_to_pass_over(paths: Collection[Path]) -> dict[Path, Reason]:
    """Among the files that one folder or glob of the recipe gives, those that are not data, each with the reason."""
    found: dict[Path, Reason] = {}
    saved_rows = cache(_saved_rows)
    about = []
    for path in paths:
        name = path.name.lower()
        suffix = splitext(name)[1]
        if name.endswith(UNFINISHED_ENDINGS):
            found[path] = "unfinished"
        elif suffix in NOT_TEXT:
            found[path] = "not text"
        elif name == "dataset_dict.json":
            found[path] = "about a data set"
        elif (name in DATASET_FILES or suffix == ".arrow") and saved_rows(path.parent) is not None:
            if path.name not in (saved_rows(path.parent) or ()):
                found[path] = "about a data set"
        elif ABOUT_A_DATASET.fullmatch(name) and (not holds_records(path) or name.endswith(".json")):
            about.append(path)
    if about:
        rest = set(paths) - found.keys() - set(about)
        for path in _describing_a_dataset(about, rest):
            found[path] = "about a data set"
    return found


def _describing_a_dataset(candidates: list[Path], other_files: set[Path]) -> list[Path]:
    """Of files named like a README or a licence, those beside a dataset card, or above records and no prose."""
    with_records: set[Path] = set()
    with_prose: set[Path] = set()
    for path in other_files:
        if holds_records(path) or _is_a_split(path):
            with_records.update(path.parents)
        else:
            with_prose.update(path.parents)
    with_a_card = {path.parent for path in candidates if _is_a_dataset_card(path)}
    dataset_folders = with_a_card | (with_records - with_prose)
    return [path for path in candidates if path.parent in dataset_folders]


def files_beside_pages(paths: Collection[Path]) -> dict[Path, Reason]:
    """A saved site's styles, scripts and pictures. A page may have any other ending, such as `.php?id=3`, or none."""
    others = {*FORMAT_OF_SUFFIX, *NOT_TEXT, *ADVICE_FOR_SUFFIX, *UNFINISHED_ENDINGS, ".map", ".inv"}
    others -= {*PAGE_SUFFIXES, ".php", ".warc", ".wet"}
    return {path: "no page" for path in paths if re.split("[?@]", suffix_of(path))[0] in others}


def _is_a_split(path: Path) -> bool:
    return bool(re.fullmatch(r"(?i)(train|test|val|valid|validation|dev)\.txt", path.name))


def _is_a_dataset_card(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            start = file.read(1 << 16)
    except OSError:
        return False
    return start.startswith("---") and bool(CARD_KEYS.search(start.partition("\n---")[0]))


def _saved_rows(folder: Path) -> list[str] | None:
    """The files that hold the rows, if `datasets.save_to_disk` wrote this folder."""
    try:
        return [entry["filename"] for entry in json.loads((folder / "state.json").read_bytes())["_data_files"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None
