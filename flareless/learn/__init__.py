"""`evaluate`: from feature rows to skill."""
