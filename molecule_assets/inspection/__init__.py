"""Questions about a release, answered from the release alone: `trace`, `diff` and `report`."""
