"""Every byte format. Each stored one carries a version."""
