"""Rows, labels and feature columns."""
