"""Computes metrics, and their dependence on the sample of rows, from what evaluation returns."""
