"""Measuring text, in Chinese and English alike. Nothing here knows of records or stages."""
