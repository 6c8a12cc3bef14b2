"""The messages of the settings topic."""

from collections.abc import Mapping

from .frames import Format

SETTINGS = Format("a message of settings", b"CSst", 1, most_bytes=900_000)

Variables = Mapping[str, str]  # Settings as in the environment: COLLSTREAM_WINDOW is "100".


def dump_variables(variables: Variables) -> bytes:
    return SETTINGS.pack(dict(variables))


def load_variables(data: bytes) -> dict[str, str]:
    frame = SETTINGS.unpack(data)
    return {name: frame.field(name, str) for name in frame.fields}
