"""The blend of votes and ratings: VBPCA, and what neighbours say about its errors."""
