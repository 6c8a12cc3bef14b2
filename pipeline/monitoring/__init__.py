"""Notices when a feature vanishes, changes type or sticks across the fleet."""
