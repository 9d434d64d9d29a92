"""Judge records by their text: near duplicates, benchmark leaks and filters. Each works on a whole chunk at once."""
