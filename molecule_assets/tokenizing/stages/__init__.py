"""The tokenizer: its sample, training or adopting it, and measuring it."""
