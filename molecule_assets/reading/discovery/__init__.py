"""Which files a project has, which domain each belongs to, and which have changed."""
