"""Speech corpora as they are published. Each layout is two functions, to find and to read it, and a line here.

A corpus that is only a file of rows, as NeMo's, WeNet's, Lhotse's cuts and an audio folder's are, needs no line:
`rows.py` knows the names that their keys have.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from molecule_assets.reading.discovery.passed_over import AUDIO_SUFFIXES, Reason, files_to_pass_over, holds_records
from molecule_assets.reading.speech_corpora import containers, kaldi, lhotse, published
from molecule_assets.reading.speech_corpora.manifests import Found, ManifestRows, Reading


class CorpusLayout(NamedTuple):
    find: Callable[[Path, bool], Iterator[Found]]  # given a file, and whether the recipe names that very file
    read: Callable[[Reading], ManifestRows]


CORPORA = {
    "kaldi": CorpusLayout(kaldi.find_kaldi, kaldi.read_kaldi),
    "lhotse": CorpusLayout(lhotse.find_supervisions, lhotse.read_supervisions),
    "librispeech": CorpusLayout(published.find_librispeech, published.read_librispeech),
    "aishell": CorpusLayout(published.find_aishell, published.read_aishell),
    "ljspeech": CorpusLayout(published.find_ljspeech, published.read_ljspeech),
    "common voice": CorpusLayout(published.find_common_voice, published.read_common_voice),
    "webdataset": CorpusLayout(containers.find_tar, containers.read_tar),
    "table": CorpusLayout(containers.find_table, containers.read_table),
}


@dataclass(frozen=True)
class Manifests:
    found: list[tuple[str | None, Found]]  # each with its layout, or None for a file of rows
    passed_over: dict[Path, Reason]


def find_manifests(paths: Collection[Path], *, is_named: bool, has_format: bool) -> Manifests:
    """Among the files that one entry of the recipe gives. With `has_format`, the entry says that they are rows."""
    passed_over: dict[Path, Reason] = (
        {} if is_named else {p: "audio" for p in paths if p.suffix.lower() in AUDIO_SUFFIXES}
    )
    rest = [path for path in paths if path not in passed_over]
    if not (is_named or has_format):
        passed_over |= {path: why for path, why in files_to_pass_over(rest).items() if why != "not text"}
    known = {path: _recognise(path, is_named, has_format) for path in rest if path not in passed_over}
    roots = {found.root for own in known.values() for _, found in own}
    companions = {path for own in known.values() for _, found in own for path in found.companions}
    manifests: list[tuple[str | None, Found]] = []
    for path, own in known.items():
        is_rows = is_named or has_format or holds_records(path) or path.suffix in ("", ".list")
        if own and (own[0][1].root or roots.isdisjoint(path.parents)):
            manifests += own
        elif path in companions:
            continue
        elif is_rows and roots.isdisjoint(path.parents):
            manifests.append((None, Found(path)))
        else:
            passed_over[path] = "no manifest"
    return Manifests(manifests, passed_over)


def _recognise(path: Path, is_named: bool, has_format: bool) -> list[tuple[str | None, Found]]:
    for name, corpus in CORPORA.items():
        if (name == "table" or not has_format) and (found := list(corpus.find(path, is_named))):
            return [(name, one) for one in found]
    return []
