"""The generalized gamma process, and the law of the degrees that it gives."""
