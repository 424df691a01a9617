"""The plots. Each takes a result, and returns a matplotlib figure."""
