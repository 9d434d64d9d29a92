"""Make a codec ready: fit its codebook or take a given one, and try it on one clip."""

import io
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from molecule_assets.cleaning.deciding.verdicts import KEPT, kept_records
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import Clip, Drop
from molecule_assets.core.speech_tasks import FRAMES, STREAMS, has_codebooks
from molecule_assets.core.urls import locate
from molecule_assets.engine.inputs import Hint, Stored, UserFile
from molecule_assets.engine.tasks import Task
from molecule_assets.release.manifest import CodecEntry
from molecule_assets.speech.audio import load_clips
from molecule_assets.speech.codec import Codec
from molecule_assets.speech.codecs import (
    PRECISION_FILE,
    CodecPlan,
    CodecSource,
    codec_kind,
    load_codec,
    load_features,
    read_codebook,
)
from molecule_assets.speech.decoders import FORMATS
from molecule_assets.speech.stages.manifest import utterances
from molecule_assets.speech.units import Codebook, fit_codebook
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store


class PrepareCodec(Task[CodecEntry], frozen=True):
    step, version, activity = "codec", 4, "Preparing the speech codec"
    entry: CodecEntry  # all that is known of it beforehand
    source: CodecSource
    given_codebook: list[UserFile]
    manifests: list[Stored]  # to fit a codebook to, where none is given
    units: int
    precision: str
    root: Hint[Path]

    def run(self, store: Store, draft: Draft) -> CodecEntry:
        entry = replace(self.entry, key=self.key)
        codebook = Codebook()
        if self.given_codebook:
            codebook = read_codebook(self.given_codebook[0].path.parent)
        elif codec_kind(self.source.name).features:
            clips = training_clips(store, self.manifests)
            entry = replace(entry, corpus_seconds=sum(clip.seconds for clip in clips))
            codebook = fit_codebook(self._sample(clips), load_features(self.source), self.units)
            if not codebook:
                raise MoleculeError(f"No audio file can be decoded, such as {clips[0].file}. {FORMATS}.")
        for part, values in codebook.items():
            buffer = io.BytesIO()
            np.save(buffer, values)
            draft.write(f"{part}.npy", buffer.getvalue())
        if self.precision != "float32":
            draft.write(PRECISION_FILE, self.precision.encode())
        codec = load_codec(CodecPlan(self.source, draft.path))
        _try_on_one_clip(self.source.name, codec)
        declared = {"sample_rate": codec.sample_rate, "frame_rate": codec.frame_rate, "decodes": codec.decodes}
        return replace(entry, sizes=dict(codec.sizes), **declared)

    def _sample(self, clips: list[Clip]) -> Iterator[np.ndarray]:
        """The first clips that can be decoded, up to the budget. speech_codes will drop the others' rows by name."""
        waiting = deque(clips)
        seconds = 0.0
        while waiting and seconds < self.entry.budget_seconds:
            chosen = []
            planned = seconds
            while waiting and planned < self.entry.budget_seconds:
                chosen.append(waiting.popleft())
                planned += chosen[-1].seconds
            loaded = self._load(chosen)
            for clip in chosen:
                samples = loaded.pop(clip)
                if not isinstance(samples, Drop):
                    seconds += clip.seconds
                    yield samples

    def _load(self, clips: list[Clip]) -> dict[Clip, np.ndarray | Drop]:
        recordings = defaultdict(list)
        for clip in clips:
            recordings[clip.file, clip.place].append(clip)
        loaded = {}
        for (name, _), in_recording in sorted(recordings.items()):
            for number, samples in load_clips(locate(self.root.value, name), in_recording):
                loaded[in_recording[number]] = samples
        return loaded


def _try_on_one_clip(name: str, codec: Codec) -> None:
    """So that a checkpoint or a codebook that does not fit stops the build here, by name."""
    second = np.sin(np.arange(codec.sample_rate, dtype=np.float32)) / 2
    try:
        codes = codec.encode(second, [FRAMES] if has_codebooks(codec.sizes) else list(STREAMS))
    except ValueError as error:
        raise MoleculeError(f"The codec {name} failed on a clip ({error}). Check its files under [speech].") from None
    frames = len(codes[FRAMES]) // len(codec.sizes) if FRAMES in codes else None
    if frames and codec.frame_rate and not codec.frame_rate - 2 <= frames <= codec.frame_rate + 2:
        raise MoleculeError(
            f"The codec {name} gives {frames} frames for one second, but its frame_rate is {codec.frame_rate:g}. "
            "Correct its declared_rates."
        )


def training_clips(store: Store, manifests: Sequence[Stored]) -> list[Clip]:
    """The training split's distinct clips, by hash. The validation split is used only if there is nothing else."""
    for verdict in KEPT:
        rows = (row for manifest in manifests for row in utterances(kept_records(store, manifest, [verdict])))
        clips = {key_of(clip.identity): clip for row in rows for clip in row.clips.values()}
        if clips:
            break
    return [clips[key] for key in sorted(clips)]
