"""One device's learned state."""
