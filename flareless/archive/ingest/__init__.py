"""`ingest`: users' tables into the store."""
