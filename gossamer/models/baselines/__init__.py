"""The baselines that any model should beat."""
