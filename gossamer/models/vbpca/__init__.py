"""Variational Bayesian PCA with automatic relevance determination."""
