"""The rewrite `boilerplate`: find the lines that recur across a domain's documents, and remove them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec
import numpy as np

from molecule_assets.cleaning.rewriters.rewrite import Rewrite, Rewriter, Rewriting
from molecule_assets.cleaning.text.lines import candidate_lines, is_removable, line_hash, without_lines
from molecule_assets.core.ordering import is_among
from molecule_assets.core.terminal import one_line
from molecule_assets.engine.inputs import StoredFile, StoredSlice
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.stage import Metadata, Stage
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.reading.chunks import Chunk, Entry, RecordType, load_records
from molecule_assets.reading.stages.corpus import Corpus, ReadStage, chunks_in
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

LINES_FILE = "lines.bin"
LINE = np.dtype([("hash", "<u8"), ("document", "<u8"), ("bytes", "<u4")])  # a document is known by a hash of its text
FOUND = np.dtype([("hash", "<u8"), ("is_common", "?")])
COMMON_SHARE = 0.3  # of the documents
MIN_DOCUMENTS = 10
MIN_IN_A_SMALL_DOMAIN = 3
# A document has text of its own if this share of it, or this many bytes, does not recur.
OWN_SHARE = 0.1
OWN_BYTES = 200
LINES_IN_A_PASS = 1 << 22
LINES_SHOWN = 20  # in the UI
LINES_NAMED = 5  # in a notice


class HashLines(Task[int], frozen=True):
    """Hash each document's different lines. The summary is how many there are."""

    step, version, activity = "hash lines", 1, "Looking for boilerplate"
    records: StoredFile

    def run(self, store: Store, draft: Draft) -> int:
        rows = []
        texts = dict.fromkeys(record for record in load_records(store, self.records) if isinstance(record, str))
        for text in texts:
            document = line_hash(text.encode())
            lines = {line: None for _, line in candidate_lines(text.split("\n"))}
            rows += [(line_hash(line), document, len(line)) for line in lines]
        draft.write(LINES_FILE, np.array(rows, LINE))
        return len(rows)

    def load(self, store: Store) -> np.ndarray:
        return np.frombuffer(store.read(self.key, LINES_FILE), LINE)


class Boilerplate(msgspec.Struct, frozen=True):
    lines: dict[str, StoredSlice]  # the FOUND lines that each chunk has, by the digest of its records
    commonest: list[tuple[str, int]]  # with how many documents have each


class FindBoilerplate(Task[Boilerplate], frozen=True):
    """Find the lines that recur in at least `min_documents` documents.

    Only documents with text of their own count. Else ten near copies of an article would all lose the article.
    """

    step, version, activity = "find boilerplate", 1, "Looking for boilerplate"
    chunks: list[HashLines]
    min_documents: int
    common_documents: int

    def run(self, store: Store, draft: Draft) -> Boilerplate:
        suspects, _ = self._recurring(store, lambda lines: lines)
        hashes, counts = self._recurring(store, lambda lines: _of_documents_with_own_text(lines, suspects))
        commonest = np.argsort(-counts, kind="stable")[: 5 * LINES_SHOWN]
        wanted = dict(zip(hashes[commonest].tolist(), counts[commonest].tolist(), strict=True))
        slices = {}
        texts: dict[int, str] = {}
        start = 0
        with draft.open(LINES_FILE) as file:
            for chunk in self.chunks:
                lines = chunk.load(store)["hash"]
                recurring = np.unique(lines[is_among(lines, hashes)])
                if len(recurring) and chunk.records.digest not in slices:
                    is_common = counts[np.searchsorted(hashes, recurring)] >= self.common_documents
                    data = np.rec.fromarrays([recurring, is_common], FOUND).tobytes()
                    file.write(data)
                    slices[chunk.records.digest] = StoredSlice.of(self.key, LINES_FILE, start, data)
                    start += len(data)
                    texts |= _texts_of(store, chunk.records, (wanted.keys() - texts.keys()) & set(recurring.tolist()))
        return Boilerplate(
            slices, [(texts[line], count) for line, count in wanted.items() if is_removable(texts[line])]
        )

    def _recurring(self, store: Store, chosen: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Sorted hashes, and how many different documents have each. A pass holds only some of the hashes."""
        passes = sum(chunk.summary(store) for chunk in self.chunks) // LINES_IN_A_PASS + 1
        found = []
        for number in range(passes):
            parts = (chosen(chunk.load(store)) for chunk in self.chunks)
            lines = np.concatenate([part[part["hash"] % passes == number] for part in parts])
            frequent, _ = self._count_frequent(lines["hash"])
            lines = lines[is_among(lines["hash"], frequent)]  # few, so the next sort is quick
            _, once_for_each_document = np.unique(lines["hash"] ^ lines["document"], return_index=True)
            found.append(self._count_frequent(lines["hash"][once_for_each_document]))
        hashes, counts = map(np.concatenate, zip(*found, strict=True))
        return np.sort(hashes), counts[np.argsort(hashes)]

    def _count_frequent(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        different, counts = np.unique(hashes, return_counts=True)
        return different[counts >= self.min_documents], counts[counts >= self.min_documents]


class RemoveBoilerplate(Rewriter, frozen=True):
    step, version = "boilerplate", 1
    lines: StoredSlice  # only its own chunk's, so that a new line elsewhere rewrites nothing here

    @contextmanager
    def load(self, store: Store) -> Iterator[Rewrite]:
        recurring = dict(np.frombuffer(self.lines.read(store), FOUND).tolist())

        def rewrite(entry: Entry, changes: Counter[str]) -> Entry:
            if not isinstance(entry.record, str):
                return entry
            text, count = without_lines(entry.record, recurring)
            if not count:
                return entry
            changes["boilerplate"] += count
            return entry._replace(record=text)

        yield rewrite


@dataclass(frozen=True, kw_only=True)
class BoilerplateStage(Stage[Boilerplate]):
    """Finds the recurring lines, which the rewriter then removes."""

    def applies(self, build: Build, domain: str) -> bool:
        return bool(build.recipe.rewrite_of(domain).boilerplate and self._with_documents(build, domain))

    def plan(self, build: Build, domain: str) -> FindBoilerplate:
        settings = build.recipe.rewrite_of(domain).boilerplate
        chunks = self._with_documents(build, domain)
        documents = sum(chunk.count(RecordType.DOCUMENT) for chunk in chunks)
        if isinstance(settings, bool):
            least = max(MIN_IN_A_SMALL_DOMAIN, min(MIN_DOCUMENTS, (documents + 1) // 2))
        else:
            least = settings.min_documents
        hashed = [HashLines(chunk.records) for chunk in chunks]
        return FindBoilerplate(hashed, least, math.ceil(COMMON_SHARE * documents))

    def announce(self, build: Build, domain: str, summary: Boilerplate) -> None:
        named = "; ".join(
            f'"{one_line(build.preview(line), 50)}" in {count:,}' for line, count in summary.commonest[:LINES_NAMED]
        )
        if named:
            build.notice(f"{domain}: the commonest recurring lines, and how many documents have them: {named}.")

    def describe(self, build: Build, domain: str, result: Result[Boilerplate]) -> Metadata:
        commonest = result.summary.commonest[:LINES_SHOWN]
        return {"boilerplate": [{"line": build.preview(line), "documents": count} for line, count in commonest]}

    def _with_documents(self, build: Build, domain: str) -> list[Chunk]:
        corpora = [build.result(stage, domain).summary for stage in build.upstream(self, ReadStage)]
        return [chunk for chunk in chunks_in(corpora) if chunk.count(RecordType.DOCUMENT)]


def plan(build: Build, domain: str, corpora: list[Corpus]) -> Rewriting | None:
    if not build.stage(BoilerplateStage).applies(build, domain):
        return None
    lines = build.result(BoilerplateStage, domain).summary.lines
    return Rewriting(lambda chunk: RemoveBoilerplate(lines[chunk.digest]) if chunk.digest in lines else None)


def _of_documents_with_own_text(lines: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """The suspect ones among a chunk's lines, which stand document by document."""
    is_suspect = is_among(lines["hash"], suspects)
    documents = np.cumsum(lines["document"] != np.roll(lines["document"], 1))
    all_bytes = np.bincount(documents, lines["bytes"])
    own_bytes = np.bincount(documents, lines["bytes"] * ~is_suspect)
    has_own_text = own_bytes >= np.minimum(OWN_SHARE * all_bytes, OWN_BYTES)
    return lines[is_suspect & has_own_text[documents]]


def _texts_of(store: Store, records: StoredFile, hashes: set[int]) -> dict[int, str]:
    """The lines of a chunk's documents that have these hashes, by hash."""
    if not hashes:
        return {}
    texts = {}
    for record in load_records(store, records):
        if isinstance(record, str):
            for line in map(str.strip, record.split("\n")):
                hashed = line_hash(line.encode())
                if hashed in hashes:
                    texts[hashed] = line
    return texts
