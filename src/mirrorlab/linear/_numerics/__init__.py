"""Numerical methods that the solvers share."""
