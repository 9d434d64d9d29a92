"""What a trainer must know of speech rows beside their ids: each row's task, and where the codes lie."""

import pyarrow as pa

from molecule_assets.release.manifest import SpeechVocabulary
from molecule_assets.release.reader import Release
from molecule_assets.release.shard import Shard
from molecule_assets.release.totals import SPEECH
from molecule_assets.speech.layouts import task_of


def describe_vocabulary(release: Release, *, has_speech_rows: bool) -> dict[str, object]:
    """The vocabulary's part of `export.json`.

    Every id in the export is below its `vocab_size`, and every id in the release below its `embedding_size`.
    """
    described: dict[str, object] = {
        "vocab_size": release.embedding_size if has_speech_rows else release.vocab_size,
        "embedding_size": release.embedding_size,
        "eos_id": release.eos_id,
    }
    if release.contents.speech:
        vocabulary = release.contents.speech.vocabulary
        described[SPEECH] = {
            "text_vocab_size": release.vocab_size,
            "ranges": vocabulary.ranges,
            "markers": vocabulary.markers,
            "codec": release.contents.speech.codec.name,
            "frame_rate": release.contents.speech.codec.frame_rate,
        }
    return described


def task_column(vocabulary: SpeechVocabulary, shard: Shard, rows: range) -> pa.Array:
    return pa.array([task_of(vocabulary, shard[row]) for row in rows], pa.string())
