"""What a row holds beside its record: columns, samples, and keys that were not read."""
