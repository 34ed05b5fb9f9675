"""Train a forecaster and issue its forecasts."""
