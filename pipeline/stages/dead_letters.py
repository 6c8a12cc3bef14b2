"""Dead letters."""

from ...errors import RefusedError
from ...serializers.waiting import Origin
from .protocol import MAX_ROW_BYTES, Counters, Output

_MAX_KEY_BYTES = 1 << 20


class DeadLetters:
    """Gathers refused messages, as they were received, until they are sent."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._letters: list[tuple[bytes | None, bytes | None, dict[str, str]]] = []

    def add(self, origin: Origin, refusal: RefusedError) -> None:
        key, value, reason = origin.key, origin.value, str(refusal)
        if len(key or b"") + len(value or b"") > MAX_ROW_BYTES:
            key, value = key and key[:_MAX_KEY_BYTES], value and value[: MAX_ROW_BYTES - _MAX_KEY_BYTES]
            reason += "; this copy is cut short"
        place = {"topic": origin.topic, "partition": str(origin.partition), "offset": str(origin.offset)}
        self._letters.append((key, value, {"reason": reason, **place}))
        self._counters["dead_letters_total", refusal.code] += 1

    def drain(self) -> list[Output]:
        if not self._letters:
            return []
        (keys, values, headers), self._letters = zip(*self._letters, strict=True), []
        return [Output("dead-letters", keys, values, headers)]
