"""Faust made safe and fast: batches, leases, checkpoints, broadcast and health."""
