"""A teacher's distribution at each token of a window: from a transformers model, or from a vLLM server."""
