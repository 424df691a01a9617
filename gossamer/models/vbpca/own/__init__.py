"""A changed likelihood, with the sites and parameters that it adds, in the compiled solvers."""
