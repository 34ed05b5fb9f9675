"""Run tasks under a budget."""
