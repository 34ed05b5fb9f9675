"""Show what a store holds and what was found."""
