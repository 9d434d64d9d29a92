"""From users' files to chunks of records: finding files, decoding their formats, and recognising record shapes."""
