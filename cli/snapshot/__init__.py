"""Save all that a deployment has learned to one file, or restore it from one.

`save` runs beside the workers, and `schedule` does so again and again. `restore` needs them stopped.
"""

from .command import add_arguments, run

__all__ = ["add_arguments", "run"]
