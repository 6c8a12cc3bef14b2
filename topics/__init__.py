"""Topic names, their configs and creation, and how to reach the cluster."""
