"""What the readers need of a schema registry."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

MAX_SCHEMAS = 1000  # That are kept in memory. Past it they are fetched again.


class Schema(NamedTuple):
    format: str  # AVRO, PROTOBUF or JSON.
    text: str
    references: Sequence[tuple[str, str]] = ()  # The name and text of all that it refers to, each after its own.


class Schemas(Protocol):
    def get(self, name: int | str) -> Schema:
        """By id or GUID. Raises RefusedError if there is none, and UnavailableError if that cannot be known now."""
        ...
