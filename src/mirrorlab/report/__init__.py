"""Figures, tables and the page, made from result files alone."""
