"""Prediction intervals and sets with finite-sample coverage."""
