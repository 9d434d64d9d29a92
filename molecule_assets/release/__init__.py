"""The on-disk format of a release, and reading it. docs/releases.md describes the format."""
