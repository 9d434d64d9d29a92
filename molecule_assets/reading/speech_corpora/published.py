"""Corpora that have a layout of their own: LibriSpeech, AISHELL-1, LJSpeech and Common Voice."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from molecule_assets.core.records import Drop
from molecule_assets.reading.files.split_names import Use
from molecule_assets.reading.speech_corpora.manifests import FoundManifest, ManifestFile, ManifestRows, first_line

AISHELL_SPLITS: dict[str, Use] = {"train": "train", "dev": "val", "test": "test"}
COMMON_VOICE_SPLITS = ("train.tsv", "dev.tsv", "test.tsv")
SPEAKER_NAME = re.compile(r"[\w-]{1,30}", re.ASCII)


def find_librispeech(path: Path, is_named: bool) -> Iterator[FoundManifest]:
    if path.name.endswith(".trans.txt"):
        is_converted = not any(path.parent.glob("*.flac")) and any(path.parent.glob("*.wav"))
        yield FoundManifest(path, root=path.parent, facts=(".wav" if is_converted else ".flac",))


def read_librispeech(manifest: ManifestFile) -> ManifestRows:
    for number, line in manifest.keyed_lines():
        if isinstance(line, Drop):
            yield number, line
        else:
            name, text = line
            yield number, {"id": name, "audio": name + manifest.facts[0], "text": text, "speaker": name.split("-")[0]}


def find_aishell(path: Path, is_named: bool) -> Iterator[FoundManifest]:
    """A manifest for each split. One transcript serves them all, and each reads its own speakers' lines.

    A manifest's facts are its speakers' folders, and then the names of the speakers that it leaves to the others. Only
    the first reports the lines that belong to no split, so the others leave all the rest, which is written `*`.
    """
    if not path.name.startswith("aishell_transcript"):
        return
    wav = path.parent.parent / "wav"
    if not wav.is_dir():
        return
    folders = sorted(folder.relative_to(wav) for folder in [*wav.glob("S*"), *wav.glob("*/S*")] if folder.is_dir())
    splits = sorted({str(folder.parent) for folder in folders} or {"."}, key=lambda split: split != "train")
    for split in splits:
        speakers = [f"../wav/{folder}/" for folder in folders if str(folder.parent) == split]
        others = [folder.name for folder in folders if str(folder.parent) != split] if split == splits[0] else ["*"]
        use = AISHELL_SPLITS.get(split) if split != "train" or "dev" in splits else None
        yield FoundManifest(path, root=wav.parent, facts=(*speakers, *others), use=use)


def read_aishell(manifest: ManifestFile) -> ManifestRows:
    folders = {Path(fact).name: fact for fact in manifest.facts if fact.endswith("/")}
    takes_the_rest = "*" not in manifest.facts
    for number, line in manifest.keyed_lines():
        if isinstance(line, Drop):
            if takes_the_rest:
                yield number, line
            continue
        name, text = line
        found = re.search(r"S\d{4}", name)
        speaker = found[0] if found else ""
        if speaker in folders:
            yield number, {"id": name, "audio": f"{folders[speaker]}{name}.wav", "text": text, "speaker": speaker}
        elif takes_the_rest and speaker not in manifest.facts:
            missing = Drop("audio_missing", f"wav/ has no folder for the speaker {speaker}. Unpack the archives in it")
            yield number, missing


def find_ljspeech(path: Path, is_named: bool) -> Iterator[FoundManifest]:
    if path.suffix in (".csv", ".txt") and (is_named or path.stem == "metadata") and (path.parent / "wavs").is_dir():
        name, bar, _ = first_line(path).partition("|")
        if bar and "," not in name and name.lower() not in ("audio", "audio_file", "file_name", "path", "wav"):
            yield FoundManifest(path, root=path.parent, facts=(path.parent.name,))


def read_ljspeech(manifest: ManifestFile) -> ManifestRows:
    """The rows of lines that are id|text or id|text|normalised text, never quoted.

    In corpora modelled on LJSpeech one of the last two cells may be a speaker. It is taken for one if it alone looks
    like a name throughout the first lines.
    """
    sample = [
        line.split("|") for _, line in islice(manifest.lines(), 200) if isinstance(line, str) and line.count("|") == 2
    ]
    name_columns = [column for column in (1, 2) if all(SPEAKER_NAME.fullmatch(row[column]) for row in sample)]
    for number, line in manifest.lines():
        if isinstance(line, Drop):
            yield number, line
            continue
        cells = line.split("|")
        if len(cells) not in (2, 3):
            yield number, Drop("bad_row", "is not an id and one or two texts, with |")
            continue
        speaker = cells.pop(name_columns[0]) if len(name_columns) == 1 and len(cells) == 3 else manifest.facts[0]
        audio = cells[0] if "/" in cells[0] else f"wavs/{cells[0].removesuffix('.wav')}.wav"
        yield number, {"id": cells[0], "audio": audio, "text": cells[-1] or cells[1], "speaker": speaker}


def find_common_voice(path: Path, is_named: bool) -> Iterator[FoundManifest]:
    """The lists of the three splits, or else `validated.tsv`.

    The other lists repeat the splits' clips, or hold clips that listeners have rejected or not yet heard.
    """
    if path.suffix == ".tsv" and {"client_id", "path", "sentence"} <= set(first_line(path).split("\t")):
        wanted = COMMON_VOICE_SPLITS if path.with_name("train.tsv").exists() else ("validated.tsv",)
        if is_named or path.name in wanted:
            clips = "clips/" if (path.parent / "clips").is_dir() else ""
            yield FoundManifest(path, root=path.parent, facts=(clips,))


def read_common_voice(manifest: ManifestFile) -> ManifestRows:
    names: list[str] = []
    for number, line in manifest.lines():
        if isinstance(line, Drop):
            yield number, line
            continue
        cells = line.split("\t")
        if not names:
            names = cells
        elif len(cells) > len(names) or len(cells) <= names.index("sentence"):
            yield number, Drop("bad_row", f"has {len(cells)} cells where the header has {len(names)}")
        else:
            row = dict(zip(names, map(_unescaped, cells), strict=False))
            yield number, row | {"path": manifest.facts[0] + row.get("path", "")}


def _unescaped(cell: str) -> str:
    """A cell without CSV's quoting, if it has that.

    Some versions quote the cells that have a quotation mark, and double it. In others the marks are all text.
    """
    inner = cell[1:-1]
    is_escaped = cell.startswith('"') and cell.endswith('"') and '""' in inner and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if is_escaped else cell
