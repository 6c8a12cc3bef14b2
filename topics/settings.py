"""The settings topic, which holds what belongs to the whole deployment and not to one worker."""

import logging
from dataclasses import dataclass, field

from ..errors import CorruptError
from ..serializers.settings import Variables, dump_variables, load_variables
from .admin import Admin
from .connection import Connection
from .deployment import Deployment
from .reader import Reader

log = logging.getLogger(__name__)

VARIABLES_KEY, CHANGE_PREFIX = b"variables", b"change/"
# A starting worker asks whether any other is running, and those that are answer.
ROLL_CALL_KEY, PRESENT_KEY = b"roll-call", b"present"


@dataclass
class StoredSettings:
    """The topic as it stands."""

    variables: Variables = field(default_factory=dict)  # Those of the workers that are running, or that ran last.
    changes: Variables = field(default_factory=dict)  # From `collstream settings set`. They override the variables.

    def receive(self, key: bytes | None, value: bytes | None) -> None:
        try:
            if key == VARIABLES_KEY:
                self.variables = load_variables(value) if value else {}
            elif key and key.startswith(CHANGE_PREFIX):
                others = {name: text for name, text in self.changes.items() if change_key(name) != key}
                self.changes = others | (load_variables(value) if value else {})
        except CorruptError as error:
            log.warning("Skipped a message of the settings topic: %s", error)


def change_key(variable: str) -> bytes:
    """The key of a change to one setting. Each has its own, so that changes to two do not undo each other."""
    return CHANGE_PREFIX + variable.encode()


def change_rows(changes: Variables) -> dict[bytes, bytes | None]:
    return {change_key(name): dump_variables({name: text}) for name, text in changes.items()}


def read_stored_settings(admin: Admin, connection: Connection, deployment: Deployment) -> StoredSettings:
    """Read the whole settings topic. Nothing is stored until a worker of release 0.2.0 or later has run."""
    stored, topic = StoredSettings(), deployment.topic("settings")
    if admin.describe([topic]):
        with Reader(connection, deployment, topic, [0]) as reader:
            for message in reader.to_end():
                stored.receive(message.key(), message.value())
    return stored


def differences(first: Variables, second: Variables) -> list[str]:
    """The variables that differ. One that only a later release has does not count."""
    return [name for name, text in first.items() if second.get(name, text) != text]
