"""`show --speech --audio DIR`: examples as WAV files, decoded from their ids, beside their transcripts."""

import io
from argparse import Namespace
from pathlib import Path

import numpy as np
import soundfile

from molecule_assets.core.errors import MoleculeError
from molecule_assets.release.manifest import shard_stem
from molecule_assets.release.reader import Release
from molecule_assets.speech.generated import codes_in
from molecule_assets.speech.layouts import task_of
from molecule_assets.speech.released import decode_audio, speech_of, text_in
from molecule_assets.store.outputs import require_own_place


def write_examples(release: Release, arguments: Namespace) -> list[Path]:
    """The files, in the order in which `show` has the examples."""
    codec = speech_of(release).codec
    if not codec.decodes:
        raise MoleculeError(
            f'The codec {codec.name} has no decoder here, so its codes cannot be heard. Build with codec = "mimi" '
            "under [speech], or give a codec of your own a decode method."
        )
    folder = Path(arguments.audio).expanduser().resolve()
    require_own_place(folder / "example.wav", release.path, release.inputs(), "--audio")
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for domain in [arguments.domain] if arguments.domain else release.domains:
        shard = release.shard("speech", domain, arguments.split)
        for row in range(min(len(shard), arguments.limit)):
            stem = folder / f"{shard_stem(domain, arguments.split)}.{row}"
            paths.append(_write(release, stem, np.asarray(shard[row], np.int64)))
    return paths


def as_audio_file(release: Release, ids: np.ndarray, file_format: str, most_seconds: int | None = None) -> bytes:
    """An example's codes, decoded, in one of libsndfile's formats."""
    speech = speech_of(release)
    samples = decode_audio(release, codes_in(speech.vocabulary, ids), project=None)
    if most_seconds:
        samples = samples[: most_seconds * speech.codec.sample_rate]
    file = io.BytesIO()
    soundfile.write(file, samples.clip(-1, 1), speech.codec.sample_rate, format=file_format)
    return file.getvalue()


def _write(release: Release, stem: Path, ids: np.ndarray) -> Path:
    """For stt the audio is what the model hears, and for the other tasks what it must say."""
    path = stem.with_name(f"{stem.name}.{task_of(speech_of(release).vocabulary, ids)}.wav")
    path.write_bytes(as_audio_file(release, ids, "WAV"))
    path.with_suffix(".txt").write_text(f"{text_in(release, ids)}\n", "utf-8")
    return path
