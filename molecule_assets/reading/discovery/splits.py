"""The user's own splits, told from the names of files, folders and sheets as Hugging Face's `datasets` tells them."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple

from molecule_assets.reading.files.layout import holds_records, suffix_of
from molecule_assets.reading.files.split_names import SPLIT_WORD, USE_OF_WORD, Use, split_named

LINE_SUFFIXES = {".txt", ".raw", ".tokens"}  # of files that may have a record on each line


class NamedSplit(NamedTuple):
    use: Use
    place: Path  # the file or folder whose name says so

    @property
    def rest_of_name(self) -> str:
        """What `wiki.train.raw` and `wiki.test.raw` have in common."""
        return re.sub(r"[\W\d_]", "", SPLIT_WORD.sub("", self.place.name))


def uses_by_name(paths: Collection[Path], *, are_manifests: bool = False) -> dict[Path, Use | Literal["in doubt"]]:
    """The split that its name gives each of one list's files. Those left out are split by `val_fraction`.

    Names count only if some file is named `train`; without one, a test file is in doubt. A train file is all training
    data only beside a validation one.
    """
    all_names = "\n".join(map(str, paths)).lower()
    if not any(word in all_names for word in USE_OF_WORD):  # a quick test, for folders of many files
        return {}
    # The names of source code and of documents say nothing of splits.
    data_files = [path for path in paths if are_manifests or holds_records(path) or suffix_of(path) in LINE_SUFFIXES]
    if not data_files:
        return {}
    root = Path(os.path.commonpath({os.path.dirname(path) for path in paths}))
    named: dict[Path, NamedSplit] = {}
    for path in data_files:
        split = _nearest_split(path, root)
        if split:
            named[path] = split

    train_names = {split.rest_of_name for split in named.values() if split.use == "train"}
    has_train = bool(train_names) or (root / "dataset_dict.json").is_file()
    uses: dict[Path, Use | Literal["in doubt"]] = {}
    for path, split in named.items():
        is_prose = not (are_manifests or holds_records(path))
        if is_prose and split.rest_of_name not in train_names and path.stem.lower() not in USE_OF_WORD:
            continue  # such as blood_test.txt
        if split.use == "test":
            uses[path] = "test" if has_train else "in doubt"
        elif split.use == "val" and has_train:
            uses[path] = "val"
    with_validation = {named[path].place.parent for path, use in uses.items() if use == "val"}
    for path, split in named.items():
        if split.use == "train" and split.place.parent in with_validation:
            uses[path] = "train"
    return uses


def is_in_a_test_split(name: str) -> bool:
    split = _nearest_split(Path(name), Path())
    return split is not None and split.use == "test"


def _nearest_split(path: Path, root: Path) -> NamedSplit | None:
    """The split in a file's name, or else in the nearest folder's below `root`, which holds all the files.

    `root` may be anyone's `~/dev` or `test_run`, so it counts only if it is called just `test`.
    """
    for place in (path, *path.parents):
        if place == root:
            return NamedSplit("test", root) if root.name == "test" and path.parent == root else None
        use = split_named(place.name)
        if use:
            return NamedSplit(use, place)
    return None
