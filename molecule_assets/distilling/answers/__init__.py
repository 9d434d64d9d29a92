"""Check a teacher's answer: find its final result, and compare that with the gold one. No teacher's code is run."""
