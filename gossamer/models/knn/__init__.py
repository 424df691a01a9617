"""Exact sparse k-NN."""
