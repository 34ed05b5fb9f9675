"""The ways to fit a model over many folds."""
