"""A file as bytes and as text: its compression, its encoding, and where it can be cut."""
