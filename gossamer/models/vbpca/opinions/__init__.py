"""What a fit says about the people who vote: ideal points, groups, and what to ask them."""
