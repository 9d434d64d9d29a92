"""The speech steps: manifest, codec, codes, shards. Rows pass through the same chunks, merge and shards as text."""
