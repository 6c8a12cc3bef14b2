"""Thin Faust agents that run the stages, and their metrics."""
