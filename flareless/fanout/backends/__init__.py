"""The places where functions run."""
