"""Decide, from tables and columns alone, what a domain keeps and in which split."""
