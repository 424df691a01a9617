"""What all compiled kernels share. A model keeps its own in its folder."""
