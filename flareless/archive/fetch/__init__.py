"""`fetch`: the services' data into the store."""
