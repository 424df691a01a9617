"""The base, signals and output of a blend of clicks, purchases or plays."""
