"""Read: source files become chunks of records."""
