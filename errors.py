"""The errors that a user can act on. Any other exception is a bug."""


class CollstreamError(Exception):
    """Its text is one line that names the cause; a command prints it and exits 1."""


class RefusedError(CollstreamError, ValueError):
    """A message is wrong or past a limit.

    `code` is one of a few fixed words, so that it can label a metric. The text names the field.
    """

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code

    def to_keep(self) -> "RefusedError":
        """A copy without the traceback, which would hold a whole batch in a cycle."""
        return RefusedError(self.code, str(self))


class CorruptError(CollstreamError, ValueError):
    """Bytes are not what their format says."""


class UnavailableError(CollstreamError):
    """A service that is needed to read a message, such as the schema registry, is away. Trying again may work."""


class NewerVersionError(CollstreamError):
    """Bytes were written by a later release. They must not be overwritten."""


class MissingMigrationError(CollstreamError):
    """Bytes are of an earlier version that this release has no reader for. They must not be overwritten."""


def quoted(text: str) -> str:
    """A user's text as it may stand in an error or a log: short, and on one line."""
    return repr(text if len(text) <= 60 else text[:60] + "…")
