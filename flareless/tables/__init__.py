"""Users' files as tables of named columns."""
