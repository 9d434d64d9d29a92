"""The kinds of shard. Each is a file here that defines `KIND`, and one line in graph.py."""
