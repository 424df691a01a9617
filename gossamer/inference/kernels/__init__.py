"""Compiled kernels. Numba is used here and nowhere else."""
