"""The speech stages: manifest, codec and codes. Rows pass through the same chunks, merge and shards as text."""
