"""Simulated data with known parameters. Time and memory are linear in the events."""

from gossamer.models.simulate.graphs import GraphTruth, SideTruth, graphex, graphon
from gossamer.models.simulate.values import ValueTruth, ratings, votes

__all__ = ["GraphTruth", "SideTruth", "ValueTruth", "graphex", "graphon", "ratings", "votes"]
