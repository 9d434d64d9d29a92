"""From users' files to records: finding files, decoding their formats, and recognising record shapes."""
