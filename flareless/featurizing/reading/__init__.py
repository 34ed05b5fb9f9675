"""One record's pixels, each read when it is first asked for and then shared."""
