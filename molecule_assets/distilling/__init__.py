"""Teachers' answers: checking them, choosing among them, and pairing them."""
