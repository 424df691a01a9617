"""Compiled kernels. Numba is used here and nowhere else.

Numba's cache notices a change to a kernel's own file only. After editing `simd.py`,
`elementary.py` or `edges.py`, delete this folder's `__pycache__`.
"""
