"""A smooth filter on the graph of users and items."""
