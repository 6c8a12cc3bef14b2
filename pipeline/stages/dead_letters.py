"""Dead letters."""

from ...errors import RefusedError
from ...serializers.inputs.framing import SCHEMA_HEADERS, Headers
from ...serializers.labels import Origin
from .protocol import MAX_ROW_BYTES, Counters, Output

_MAX_KEY_BYTES = 1 << 20


class DeadLetters:
    """Gathers refused messages, as they were received, until they are sent."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._letters: list[tuple[bytes | None, bytes | None, dict[str, str]]] = []

    def add(self, origin: Origin, refusal: RefusedError, headers: Headers = None) -> None:
        """Of the message's `headers`, those that name its schemas are kept, since it cannot be read without them."""
        key, value, reason = origin.key, origin.value, str(refusal)
        if len(key or b"") + len(value or b"") > MAX_ROW_BYTES:
            key, value = key and key[:_MAX_KEY_BYTES], value and value[: MAX_ROW_BYTES - _MAX_KEY_BYTES]
            reason += "; this copy is cut short"
        place = {"topic": origin.topic, "partition": str(origin.partition), "offset": str(origin.offset)}
        schemas = {name: text for name, text in headers or () if name in SCHEMA_HEADERS and len(text or b"") <= 100}
        self._letters.append((key, value, {"reason": reason, **place, **schemas}))
        self._counters["dead_letters_total", refusal.code] += 1

    def drain(self) -> list[Output]:
        if not self._letters:
            return []
        (keys, values, headers), self._letters = zip(*self._letters, strict=True), []
        return [Output("dead-letters", keys, values, headers)]
