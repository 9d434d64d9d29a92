"""`molecule.toml`: its keys, their defaults, and loading it."""
