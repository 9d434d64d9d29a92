"""Audio, the codecs that turn it into codes, and the sequences that mix codes with text."""
