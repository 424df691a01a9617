"""Multiple imputation of a table, by a sequence of Bayesian regressions."""
