"""Fitting a snapshot to the deployment that it is restored into."""
