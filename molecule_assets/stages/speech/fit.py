"""Make a codec ready: fit its codebook or take a given one, and try it on one clip."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from molecule_assets.engine.inputs import Hint, Stored, UserFile
from molecule_assets.engine.tasks import Task
from molecule_assets.errors import MoleculeError
from molecule_assets.records import Clip
from molecule_assets.release.manifest import CodecEntry
from molecule_assets.sources.shapes.values import Unusable
from molecule_assets.speech.audio import SAMPLE_RATE, load_clip
from molecule_assets.speech.codecs import CodecPlan, CodecSource, codec_kind, encode_clip, load_codec, read_codebook
from molecule_assets.speech.layouts import STREAMS
from molecule_assets.speech.units import Codebook, fit_codebook
from molecule_assets.stages.speech.manifest import utterances
from molecule_assets.stages.verdicts import KEPT, kept_records
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store


class PrepareCodec(Task[CodecEntry], frozen=True):
    step, version, activity = "codec", 2, "Preparing the speech codec"
    entry: CodecEntry  # all that is known of it beforehand
    source: CodecSource
    given_codebook: list[UserFile]
    manifests: list[Stored]  # to fit a codebook to, where none is given
    units: int
    root: Hint[Path]

    def run(self, store: Store, draft: Draft) -> CodecEntry:
        entry, codebook = replace(self.entry, key=self.key), Codebook()
        if self.given_codebook:
            codebook = read_codebook(self.given_codebook[0].path.parent)
        elif features := codec_kind(self.source.name).features:
            clips = training_clips(store, self.manifests)
            entry = replace(entry, corpus_seconds=sum(clip.seconds for clip in clips))
            if not (codebook := fit_codebook(self._sample(clips), features(self.source.paths), self.units)):
                raise MoleculeError(
                    f"No audio file can be decoded, such as {clips[0].file}. Use WAV, FLAC, Ogg or MP3."
                )
        for part, values in codebook.items():
            np.save(buffer := io.BytesIO(), values)
            draft.write(f"{part}.npy", buffer.getvalue())
        # One trial clip, so that a checkpoint that does not fit stops the build here, by name.
        trial = CodecPlan(self.source, draft.path)
        encode_clip(trial, np.sin(np.arange(SAMPLE_RATE, dtype=np.float32)) / 2, list(STREAMS))
        return replace(entry, sizes={stream: int(load_codec(trial).sizes[stream]) for stream in STREAMS})

    def _sample(self, clips: list[Clip]) -> Iterator[np.ndarray]:
        seconds = 0.0
        for clip in clips:
            with suppress(Unusable):  # speech_codes will drop its rows by name
                yield load_clip(self.root.value / clip.file, clip)
                if (seconds := seconds + clip.seconds) >= self.entry.budget_seconds:
                    return


def training_clips(store: Store, manifests: Sequence[Stored]) -> list[Clip]:
    """In the order of their content's hashes. The validation split is used only if there is nothing else."""
    for verdict in KEPT:
        rows = (row for manifest in manifests for row in utterances(kept_records(store, manifest, [verdict])))
        if clips := {key_of(clip.identity): clip for row in rows for clip in row.clips.values()}:
            break
    return [clips[key] for key in sorted(clips)]
