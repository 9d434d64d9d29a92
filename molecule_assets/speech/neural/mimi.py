"""Kyutai's Mimi. Its weights are CC BY 4.0."""

from molecule_assets.speech.codebook_model import CodebookModel

MODEL = CodebookModel(
    hub_id="kyutai/mimi",
    model_type="mimi",
    sample_rate=24_000,
    frame_samples=1920,
    codebooks=8,
    most_codebooks=32,
    is_causal=True,
    encode=lambda model, rows, codebooks: model.encode(rows, num_quantizers=codebooks).audio_codes,
    decode=lambda model, codes: model.decode(codes).audio_values,
)
