"""Splits, metrics, model comparison, the sparsity test and predictive checks."""
