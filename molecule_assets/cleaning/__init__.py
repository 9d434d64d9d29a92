"""Measuring and rewriting text, in Chinese and English alike. Nothing here knows of records or the store."""
