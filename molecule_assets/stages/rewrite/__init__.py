"""Rewrite: change records' text before anything is measured or compared. The rewriters are in `rewriters/`."""
