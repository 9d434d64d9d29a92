"""What a training script imports. docs/training.md shows each in use."""

from molecule_assets.core.errors import needs_extra

with needs_extra("torch", "molecule_assets.loaders"):
    import torch  # noqa: F401

from molecule_assets.loaders.collate import Collator
from molecule_assets.loaders.distillation import distillation_loss
from molecule_assets.loaders.examples import PackedDataset, SFTDataset
from molecule_assets.loaders.mixed import MixedTokenDataset
from molecule_assets.loaders.mixed_examples import MixedDataset
from molecule_assets.loaders.packing_check import check_packing
from molecule_assets.loaders.plain import (
    DocumentDataset,
    RandomWindowDataset,
    WindowDataset,
    make_loaders,
    validation_sets,
)
from molecule_assets.loaders.preference import PreferenceDataset
from molecule_assets.loaders.speech import SpeechDataset, decode_speech, speech_prompt
from molecule_assets.loaders.stream_loader import StreamLoader

__all__ = [
    "Collator",
    "DocumentDataset",
    "MixedDataset",
    "MixedTokenDataset",
    "PackedDataset",
    "PreferenceDataset",
    "RandomWindowDataset",
    "SFTDataset",
    "SpeechDataset",
    "StreamLoader",
    "WindowDataset",
    "check_packing",
    "decode_speech",
    "distillation_loss",
    "make_loaders",
    "speech_prompt",
    "validation_sets",
]
