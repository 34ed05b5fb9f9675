"""What was known at each issue time, as the numbers that a forecaster takes."""
