"""`verify`: score anyone's forecasts."""
