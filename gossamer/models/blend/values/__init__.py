"""The base, signals and output of a blend of votes, ratings or a table."""
