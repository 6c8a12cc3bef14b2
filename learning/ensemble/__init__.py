"""Coll-Stream: from the models' probabilities to one prediction."""
