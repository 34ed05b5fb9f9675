"""Commands that span stages."""
