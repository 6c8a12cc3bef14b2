"""The speed benchmarks' fleet as Avro, with its schemas in the real registry that the tests use."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import orjson
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from load import SENSORS, Messages


def _record(name: str, **fields: object) -> dict[str, object]:
    return {"type": "record", "name": name, "fields": [{"name": field, "type": of} for field, of in fields.items()]}


_FEATURES = _record("Features", **dict.fromkeys(SENSORS, "double"), shift="string", line="string")
_SCHEMAS = {
    "features": _record("Reading", id="long", features=_FEATURES),
    "label": _record("Label", id="long", label="string"),
}


@contextlib.contextmanager
def avro_registry() -> Iterator[tuple[str, Callable[[Messages], Messages]]]:
    """The registry's URL, and a function that turns messages of JSON into Avro."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.registry import Apicurio

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        registry = Apicurio(Path(folder))
        stack.callback(registry.kill)
        registry.start()
        registry.wait_ready()
        writers = {kind: AvroSerializer(registry.client, json.dumps(schema)) for kind, schema in _SCHEMAS.items()}

        def as_avro(value: bytes) -> bytes:
            kind = "label" if "label" in (body := orjson.loads(value)) else "features"
            return writers[kind](body, SerializationContext(kind, MessageField.VALUE))

        yield registry.url, lambda messages: [(key, as_avro(value)) for key, value in messages]
