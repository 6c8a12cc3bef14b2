"""Faust made safe and fast: batches, tasks, checkpoints, broadcast and health."""
