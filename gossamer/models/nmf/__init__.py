"""The sparse NMF: Poisson factorization with a generalized gamma process on each side."""
