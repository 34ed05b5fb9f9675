"""A user's own function of a record: its code, the calling of it, and its first trial."""
