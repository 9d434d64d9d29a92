"""Rewriting, measuring and filtering records, and deciding on duplicates and splits."""
