"""How models are fitted: arrays in, arrays out, and no ids."""
