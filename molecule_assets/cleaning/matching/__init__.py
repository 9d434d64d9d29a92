"""Compare texts in bulk: MinHash for near duplicates, and shared windows for benchmark overlap."""
