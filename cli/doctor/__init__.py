"""Sample the newest messages of your topics, and show what workers with these settings would make of them.

It proposes better ones where it can. It writes nothing, joins no group, and exits 1 if the settings cannot work.
"""

from .command import add_arguments, run

__all__ = ["add_arguments", "run"]
