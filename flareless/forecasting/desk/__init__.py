"""A forecast for a person to read: as a page, and as a table in the terminal."""
