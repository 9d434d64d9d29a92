"""A domain as its own merge left it, and the fingerprints of its records.

A Table of fingerprints has a row for each hash by which a record is known:

    record      the record's number in its domain
    key         the hash. For a clip it is that of the whole recording
    is_own      false for a rejected answer, a target or a reference voice, which never bring a record into validation
    is_trained  false for a reference voice, so that a validation row's is not held out
    is_line     true for one line of its text. Speech has no such column
    begin, end, channel     where in its recording a clip lies. Text has none of these
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from xxhash import xxh3_64_intdigest

from molecule_assets.cleaning.deciding.lookup import Lookup
from molecule_assets.cleaning.deciding.verdicts import (
    KEPT,
    QUESTIONS_FILE,
    SIDES_FILE,
    Merge,
    Verdict,
    load_pairs,
    load_standings,
    load_verdicts,
)
from molecule_assets.core.columns import unpack_columns
from molecule_assets.core.records import Conversation, Utterance, text_of
from molecule_assets.engine.exchange import Table, joined
from molecule_assets.engine.inputs import Stored
from molecule_assets.reading import fingerprints
from molecule_assets.reading.chunks import Chunk, load_records, load_table
from molecule_assets.reading.discovery.splits import LINE_SUFFIXES
from molecule_assets.store.objects import Store

ANY_CHANNEL = -1
SHORTEST_LINE = 32  # bytes. A shorter one is a heading or a phrase, which any text may have


def load_verdicts_and_sides(store: Store, merge: Stored) -> tuple[np.ndarray, np.ndarray]:
    """Each record's Verdict and its Side."""
    verdicts = load_verdicts(store, merge)
    sides = np.frombuffer(store.read(merge.key, SIDES_FILE), np.uint8)
    return verdicts, sides


@dataclass(frozen=True)
class MergedDomain:
    store: Store
    merge: Merge
    is_speech: bool
    verdicts: np.ndarray
    sides: np.ndarray  # a Side for each record
    pairs: np.ndarray
    standings: np.ndarray
    questions: Table  # the `record`s whose `question` the merge chose, in order

    @classmethod
    def load(cls, store: Store, stored: Stored, *, is_speech: bool) -> "MergedDomain":
        merge = store.summary(stored.key, Merge)
        verdicts, sides = load_verdicts_and_sides(store, stored)
        pairs = load_pairs(store, stored, merge)
        standings = load_standings(store, stored, merge)
        columns = unpack_columns(store.read(stored.key, QUESTIONS_FILE))
        questions = {name: np.asarray(column) for name, column in columns.items()}
        return cls(store, merge, is_speech, verdicts, sides, pairs, standings, questions)

    @property
    def lookup(self) -> Lookup:
        return Lookup(self.store, self.merge.chunks, self.merge.signatures)

    def is_in_a_shard(self, splits: tuple[Verdict, ...] = KEPT) -> np.ndarray:
        """Whether each record is kept in one of these splits, is a side of a pair there, or may stand in for either."""
        found = np.isin(self.verdicts, np.array(splits, np.uint8))
        found[self.standings["record"]] |= found[self.standings["best"]]
        pairs = self.pairs[np.isin(self.pairs["verdict"], splits)]
        found[pairs["chosen"]] = found[pairs["rejected"]] = True
        return found

    def fingerprints(self, is_wanted: np.ndarray) -> Iterator[Table]:
        """The fingerprints of these records, a chunk's at a time."""
        for chunk, rows, start in self._by_chunk(is_wanted):
            found = self._of_clips(chunk, rows) if self.is_speech else self._of_texts(chunk, rows, start)
            yield found | {"record": found["record"] + start}

    def line_fingerprints(self, is_wanted: np.ndarray) -> Iterator[Table]:
        """Those of each line of these records. They are not stored, so this reads the text."""
        for chunk, rows, start in self._by_chunk(is_wanted):
            records = load_records(self.store, chunk.records)
            numbers, keys = [], []
            for row in rows.tolist():
                record = records[row]
                text = text_of(record) if isinstance(record, str | Conversation) else ""
                for line in map(str.strip, text.split("\n")):
                    if len(line.encode()) >= SHORTEST_LINE and any(map(str.isalpha, line)):
                        numbers.append(start + row)
                        keys.append(fingerprints.short_hash(line))
            flags = dict.fromkeys(("is_own", "is_trained", "is_line"), np.ones(len(keys), bool))
            yield {"record": np.array(numbers, np.int64), "key": np.array(keys, np.uint64), **flags}

    def made_records(self, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of these records that a teacher made from a document, and each one's document's id."""
        records, documents = [np.empty(0, np.int64)], [np.empty(0, np.uint64)]
        for chunk, rows, start in self._by_chunk(is_wanted):
            if fingerprints.MADE_FROM in chunk.fingerprints:
                columns = fingerprints.load_fingerprints(self.store, chunk, load_table(self.store, chunk))
                made = rows[columns[fingerprints.MADE_FROM][rows] != 0]
                records.append(start + made)
                documents.append(columns[fingerprints.MADE_FROM][made])
        return np.concatenate(records), np.concatenate(documents)

    def is_from_a_file_of_lines(self) -> np.ndarray:
        found = [np.zeros(0, bool)]
        for chunk in self.merge.chunks:
            has_lines = [not LINE_SUFFIXES.isdisjoint(PurePath(name.lower()).suffixes) for name in chunk.files]
            found.append(np.array(has_lines, bool)[chunk.file_numbers()])
        return np.concatenate(found)

    def _by_chunk(self, is_wanted: np.ndarray) -> Iterator[tuple[Chunk, np.ndarray, int]]:
        """Each chunk that has some of these records, their rows in it, and the number of its first record."""
        start = 0
        for chunk in self.merge.chunks:
            rows = np.flatnonzero(is_wanted[start : start + chunk.rows])
            if len(rows):
                yield chunk, rows, start
            start += chunk.rows

    def _of_texts(self, chunk: Chunk, rows: np.ndarray, start: int) -> Table:
        table = load_table(self.store, chunk)
        columns = fingerprints.load_fingerprints(self.store, chunk, table)
        first, last = np.searchsorted(self.questions["record"], [start, start + chunk.rows])
        question = columns[fingerprints.OPENING].copy()
        question[self.questions["record"][first:last] - start] = self.questions["question"][first:last]
        opens_with_it = question == columns[fingerprints.OPENING]  # and not with a greeting that many share
        others = {  # a key of 0 is none
            fingerprints.TEXT: columns[fingerprints.TEXT],
            fingerprints.TEXT_AS_READ: columns[fingerprints.TEXT_AS_READ],
            fingerprints.QUESTIONS: columns[fingerprints.QUESTIONS] * (question != columns[fingerprints.SYSTEM]),
            fingerprints.REJECTED_TEXT: columns[fingerprints.REJECTED_TEXT],
            "opening as read": table["opening"] * opens_with_it,
        }
        keys = {fingerprints.OPENING: question} | {name: key * (key != question) for name, key in others.items()}
        tables = []
        for name, key in keys.items():
            having = rows[key[rows] != 0]
            is_own = np.full(len(having), name != fingerprints.REJECTED_TEXT)
            flags = {"is_own": is_own, "is_trained": np.ones(len(having), bool), "is_line": np.zeros(len(having), bool)}
            tables.append({"record": having, "key": key[having], **flags})
        return joined(tables)

    def _of_clips(self, chunk: Chunk, rows: np.ndarray) -> Table:
        records = load_records(self.store, chunk.records)
        utterances = ((row, records[row]) for row in rows.tolist())
        clips = [
            (row, role, clip)
            for row, record in utterances
            if isinstance(record, Utterance)
            for role, clip in record.clips.items()
        ]
        begins = np.array([clip.begin or 0 for _, _, clip in clips], float)
        return {
            "record": np.array([row for row, _, _ in clips], np.int64),
            "key": np.array([xxh3_64_intdigest(clip.digest.encode()) for _, _, clip in clips], np.uint64),
            "is_own": np.array([role == "audio" for _, role, _ in clips], bool),
            "is_trained": np.array([role != "ref_audio" for _, role, _ in clips], bool),
            "begin": begins,
            "end": begins + [clip.seconds for _, _, clip in clips],
            "channel": np.array([ANY_CHANNEL if clip.channel is None else clip.channel for _, _, clip in clips], int),
        }
