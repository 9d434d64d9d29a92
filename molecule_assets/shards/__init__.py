"""From kept records to a release: encoding, assembling, checking and publishing."""
