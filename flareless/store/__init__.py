"""The only state: its layout, its tables and the sources of their rows."""
