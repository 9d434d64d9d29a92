"""Speech corpora as they are published. Each layout is two functions, to find and to read it, and a line here.

A corpus that is only a file of rows, as NeMo's, WeNet's, Lhotse's cuts and an audio folder's are, needs no line:
`rows.py` knows the names that their keys have.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from molecule_assets.reading.discovery.passed_over import Reason, files_to_pass_over, is_audio
from molecule_assets.reading.files.layout import holds_records
from molecule_assets.reading.speech_corpora import containers, file_names, kaldi, lhotse, published
from molecule_assets.reading.speech_corpora.manifests import CorpusManifest, FoundManifest, ManifestFile, ManifestRows


class CorpusLayout(NamedTuple):
    find: Callable[[Path, bool], Iterator[FoundManifest]]  # given a file, and whether the recipe names that very file
    read: Callable[[ManifestFile], ManifestRows]


CORPORA = {
    "kaldi": CorpusLayout(kaldi.find_kaldi, kaldi.read_kaldi),
    "lhotse": CorpusLayout(lhotse.find_supervisions, lhotse.read_supervisions),
    "librispeech": CorpusLayout(published.find_librispeech, published.read_librispeech),
    "aishell": CorpusLayout(published.find_aishell, published.read_aishell),
    "ljspeech": CorpusLayout(published.find_ljspeech, published.read_ljspeech),
    "common voice": CorpusLayout(published.find_common_voice, published.read_common_voice),
    "webdataset": CorpusLayout(containers.find_tar, containers.read_tar),
    "table": CorpusLayout(containers.find_table, containers.read_table),
    file_names.FILE_NAMES: CorpusLayout(lambda path, is_named: iter(()), file_names.read_folder),  # by `pattern` alone
}


@dataclass(frozen=True)
class Manifests:
    found: list[tuple[str | None, FoundManifest]]  # each with its layout, or None for a file of rows
    passed_over: dict[Path, Reason]


def find_manifests(paths: Collection[Path], *, is_named: bool, has_format: bool) -> Manifests:
    """Divide the files that one entry of the recipe gives into manifests, and files that are passed over.

    `is_named` means that the entry is one file's own path, and `has_format` that it says its files are rows.
    """
    passed_over: dict[Path, Reason] = {}
    if not is_named:
        passed_over = {path: "audio" for path in paths if is_audio(path)}
    rest = [path for path in paths if path not in passed_over]
    if not (is_named or has_format):
        passed_over |= {path: why for path, why in files_to_pass_over(rest).items() if why != "not text"}
    known = {path: _recognise(path, is_named, has_format) for path in rest if path not in passed_over}
    corpora = [found for recognised in known.values() for _, found in recognised]
    roots = {found.root for found in corpora}
    companions = {path for found in corpora for path in found.companions}
    manifests: list[tuple[str | None, FoundManifest]] = []
    for path, recognised in known.items():
        is_rows = is_named or has_format or holds_records(path) or path.suffix in ("", ".list")
        if recognised and (recognised[0].found.root or roots.isdisjoint(path.parents)):
            manifests += recognised
        elif path in companions:
            continue
        elif is_rows and roots.isdisjoint(path.parents):
            manifests.append((None, FoundManifest(path)))
        else:
            passed_over[path] = "no manifest"
    return Manifests(manifests, passed_over)


def find_by_pattern(paths: Collection[Path], pattern: str) -> Manifests:
    folders = list(file_names.find_folders(paths, pattern))
    read = {found.path / Path(name).name for found in folders for name in found.facts[1:]}
    passed_over: dict[Path, Reason] = {
        path: "audio" if is_audio(path) else "no manifest" for path in paths if path not in read
    }
    passed_over |= files_to_pass_over([path for path, why in passed_over.items() if why != "audio"])
    return Manifests([(file_names.FILE_NAMES, found) for found in folders], passed_over)


def _recognise(path: Path, is_named: bool, has_format: bool) -> list[CorpusManifest]:
    """The manifests that a file gives in the first layout that knows it, each with that layout's name."""
    for name, corpus in CORPORA.items():
        if name == "table" or not has_format:
            manifests = list(corpus.find(path, is_named))
            if manifests:
                return [CorpusManifest(name, found) for found in manifests]
    return []
