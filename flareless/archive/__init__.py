"""Outside data into the store."""
