"""`featurize`: from images to feature rows."""
