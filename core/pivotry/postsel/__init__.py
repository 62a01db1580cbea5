"""P-values and intervals that stay valid after the data chose the model."""
