"""FITS images, read by range."""
