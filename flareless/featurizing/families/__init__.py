"""The feature families that are computed from images. `registry` lists them."""
