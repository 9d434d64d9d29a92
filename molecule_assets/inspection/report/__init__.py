"""The report: one module for each question that it answers, and `page.py`, which puts them on a page."""
