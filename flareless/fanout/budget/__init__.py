"""What calls cost, and the cap on it."""
