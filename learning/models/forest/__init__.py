"""A random forest that reads records with no schema."""

from .model import Forest
from .training import train

__all__ = ["Forest", "train"]
