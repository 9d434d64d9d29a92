"""Tokenizers: training them, adopting existing ones, and encoding with them."""
