"""What runs around each call."""
