"""Meta's EnCodec, at 24 kHz. Fewer codebooks are the first of those at its highest bandwidth."""

from molecule_assets.speech.codebook_model import CodebookModel

MODEL = CodebookModel(
    hub_id="facebook/encodec_24khz",
    model_type="encodec",
    sample_rate=24_000,
    frame_samples=320,
    codebooks=4,
    most_codebooks=32,
    is_causal=True,
    encode=lambda model, rows, codebooks: model.encode(rows, bandwidth=24.0).audio_codes[0, :, :codebooks],
    decode=lambda model, codes: model.decode(codes[None], [None]).audio_values,
)
