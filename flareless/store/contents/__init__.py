"""What the stages keep beside the tables."""
