"""The parts of the devices stage."""
