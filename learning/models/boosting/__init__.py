"""Gradient-boosted trees on a record and its derived features: LightGBM trains them, and a kernel serves them."""
