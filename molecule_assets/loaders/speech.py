"""Speech examples for training, and the prompts that a trained model takes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import Clip
from molecule_assets.core.speech_tasks import LAYOUTS, TEXT, ClipStream, layouts_for, streams_in
from molecule_assets.loaders.examples import ExampleDataset
from molecule_assets.loaders.tensors import Tensors, as_tensor
from molecule_assets.reading.shapes.values import Unusable
from molecule_assets.release.manifest import Split
from molecule_assets.release.reader import Release, ReleaseLike, open_release
from molecule_assets.release.shard import Shard
from molecule_assets.speech.audio import clip_seconds, load_clip
from molecule_assets.speech.generated import codes_in, up_to_its_end
from molecule_assets.speech.layouts import lay_out, task_of
from molecule_assets.speech.released import decode_audio, released_codec, speech_of, text_in
from molecule_assets.tokenizing.encoder import load_encoder

AudioPath = str | os.PathLike[str]


class SpeechDataset(ExampleDataset):
    """Recognition, synthesis and conversion examples, with -100 on each prompt. Ids lie below `embedding_size`."""

    _kind = "speech"

    def __init__(
        self,
        release: ReleaseLike,
        split: Split = "train",
        *,
        domains: str | Sequence[str] | None = None,
        seed: int | None = None,
        tasks: str | Sequence[str] | None = None,
    ) -> None:
        """With `tasks`, it has only the examples of those."""
        if tasks is not None:
            self._tasks = sorted(map(_known, {tasks} if isinstance(tasks, str) else set(tasks)))
        super().__init__(release, split, domains=domains, seed=seed)

    def _chosen_in(self, shard: Shard) -> Sequence[int]:
        if self._tasks is None or not len(shard):
            return range(len(shard))
        vocabulary = speech_of(self._release).vocabulary
        return [row for row in range(len(shard)) if task_of(vocabulary, shard[row]) in self._tasks]

    def _places_in(self, shard: int, task: str | None) -> Sequence[int]:
        chosen, examples = self._chosen[shard], self._shards[shard]
        if task is None or not chosen:
            return range(len(chosen))
        vocabulary = speech_of(self._release).vocabulary
        return [place for place, row in enumerate(chosen) if task_of(vocabulary, examples[row]) == task]


def _known(task: str) -> str:
    if task not in LAYOUTS:
        raise MoleculeError(f'There is no task "{task}". Choose from: {", ".join(LAYOUTS)}.')
    return task


def speech_prompt(
    release: ReleaseLike,
    task: str = "stt",
    *,
    audio: AudioPath | None = None,
    text: str | None = None,
    ref_audio: AudioPath | None = None,
    begin_time: float | None = None,
    end_time: float | None = None,
    project: AudioPath | None = None,
) -> Tensors:
    """`input_ids` and `attention_mask`, `[1, length]`: exactly the unlabelled start of a training example.

    stt takes `audio`; tts-a takes `text` and `ref_audio`; vc takes `audio` and `ref_audio`. The times cut `audio`,
    or for tts-a `ref_audio`. For a copied release, `project` is the folder whose recipe names its codec's files.
    """
    opened = open_release(release)
    speech = speech_of(opened)
    prompt, _ = layouts_for(speech.vocabulary.ranges)[_known(task)]
    needed = streams_in(*prompt)
    given = {"audio": audio, "ref_audio": ref_audio, TEXT: text}
    missing = [name for name in given if not given[name] and (name in needed or name in prompt)]
    if missing:
        raise MoleculeError(f"A prompt for {task} needs {' and '.join(missing)}.")

    codec = released_codec(opened, project)
    begin, end = (None if time == -1 else time for time in (begin_time, end_time))
    codes: dict[ClipStream, np.ndarray] = {}
    for role, streams in needed.items():
        path = Path(given[role] or "")
        clip = Clip(str(path), begin, end) if path == Path(audio or path) else Clip(str(path))
        try:
            clip_seconds(path, clip, speech.max_seconds)
            samples = load_clip(path, clip, codec.sample_rate)
        except Unusable as unusable:
            raise MoleculeError(f"{role}: {unusable.drop.detail}.") from None
        encoded = codec.encode(samples, streams)
        codes |= {(role, stream): encoded[stream] for stream in streams}
    text_ids = np.array(load_encoder(opened.tokenizer_path, fast=False).encode_one(text or ""))
    ids = as_tensor(lay_out(prompt, speech.vocabulary, text_ids, codes))[None]
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


@dataclass(frozen=True, eq=False)
class DecodedSpeech:
    text: str
    codes: dict[str, torch.Tensor]  # for each stream or codebook, counting from 0 as its decoder takes them
    sample_rate: int | None  # of `audio`
    _release: Release = field(repr=False)
    _project: AudioPath | None = field(repr=False)

    @cached_property
    def audio(self) -> np.ndarray | None:
        """Mono float32 samples, or None if the codec cannot decode. The codec is loaded when this is first read."""
        if self.sample_rate is None:
            return None
        return decode_audio(self._release, {name: codes.numpy() for name, codes in self.codes.items()}, self._project)


def decode_speech(
    release: ReleaseLike, ids: Sequence[int] | np.ndarray | torch.Tensor, *, project: AudioPath | None = None
) -> DecodedSpeech:
    """One generated sequence, with its prompt or without, as its text, codes and audio, up to the token that ends it.

    Of a tts-a or vc prompt, only the global codes are taken, which a three-stream decoder needs. `project` is as for
    `speech_prompt`.
    """
    opened = open_release(release)
    speech = speech_of(opened)
    given = torch.as_tensor(np.array(ids) if isinstance(ids, np.ndarray) else ids)
    if given.numel() != max(given.shape, default=1):
        raise MoleculeError(f"ids has the shape {list(given.shape)}. Give one sequence at a time.")
    sequence = up_to_its_end(speech.vocabulary, given.cpu().long().ravel().numpy())
    codes = {name: torch.from_numpy(values) for name, values in codes_in(speech.vocabulary, sequence).items()}
    sample_rate = speech.codec.sample_rate if speech.codec.decodes else None
    return DecodedSpeech(text_in(opened, sequence), codes, sample_rate, opened, project)
