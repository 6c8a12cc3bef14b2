"""Show why a device answers as it does, or list the fleet, worst first. It reads the last checkpoint from Kafka.

For a device, use the workers' learning settings: they decide its weights and the ranges of its regions.
"""

from .command import add_arguments, run

__all__ = ["add_arguments", "run"]
