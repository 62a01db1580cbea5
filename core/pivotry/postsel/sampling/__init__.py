"""Draws from a quasi-affine set, and the Monte Carlo test. numba loads when a chain first runs."""
