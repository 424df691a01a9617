"""What is believed: the Pyro models and guides, their priors, and simulators."""
