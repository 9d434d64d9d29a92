"""The special tokens of a tokenizer that we train. They take the first ids, in this order."""

ROLES = {
    "pad_token": "[PAD]",
    "eos_token": "[EOS]",
    "sep_token": "[SEP]",
    "bos_token": "[BOS]",
    "cls_token": "[CLS]",
    "mask_token": "[MASK]",
    "unk_token": "[UNK]",
}
IM_START, IM_END = "<|im_start|>", "<|im_end|>"
SPEECH_MARKERS = tuple(
    f"<|{side}_{name}|>"
    for name in ("glm_token", "semantic_token", "global_token", "content")
    for side in ("start", "end")
)
SPECIAL_TOKENS = (*ROLES.values(), IM_START, IM_END, *SPEECH_MARKERS)
