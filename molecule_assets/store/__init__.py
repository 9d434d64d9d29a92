"""The `build/` folder: immutable objects, small refs to them, and releases. It has no database."""
