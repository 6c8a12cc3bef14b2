"""Avro, by fastavro. A union is its value, and logical types become times and numbers."""

import io
import json
from collections.abc import Callable
from typing import Any

import fastavro

from .schemas import Schema


def avro_reader(schema: Schema) -> Callable[[bytes], Any]:
    """A function that decodes one payload written with this schema."""
    named: dict[str, Any] = {}
    for _, text in schema.references:
        fastavro.parse_schema(json.loads(text), named, _ignore_default_error=True)
    parsed = fastavro.parse_schema(json.loads(schema.text), named, _ignore_default_error=True)
    for part in (parsed, *named.values()):
        _check_arrays(part, named)

    def read(payload: bytes) -> Any:
        body = fastavro.schemaless_reader(stream := io.BytesIO(payload), parsed, None)
        if stream.tell() != len(payload):
            raise ValueError("bytes are left over")
        return body

    return read


def _check_arrays(part: Any, named: dict[str, Any]) -> None:
    """Refuse arrays whose items take no bytes, since a few bytes could then count out an array without end."""
    if isinstance(part, dict):
        if part["type"] == "array" and _takes_no_bytes(part["items"], named):
            raise ValueError("it has an array of empty items")
        part = [part.get("items"), part.get("values"), *(field["type"] for field in part.get("fields", ()))]
    for inner in part if isinstance(part, list) else ():
        _check_arrays(inner, named)


def _takes_no_bytes(part: Any, named: dict[str, Any]) -> bool:
    if isinstance(part, str):
        return _takes_no_bytes(named[part], named) if part in named else part == "null"
    if isinstance(part, list):
        return False
    if "fields" in part:
        return all(_takes_no_bytes(field["type"], named) for field in part["fields"])
    return part["type"] == "null" or (part["type"] == "fixed" and not part["size"])
