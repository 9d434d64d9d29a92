"""What a stage is, the build that it runs in, and what it hands to a release."""
