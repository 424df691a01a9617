"""A package, so that none of this name among the dependencies can hide it."""
