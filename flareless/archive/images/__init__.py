"""Register FITS files from their headers."""
