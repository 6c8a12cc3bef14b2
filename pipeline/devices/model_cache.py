"""A worker's copy of the models topic."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace

from ...errors import CorruptError, NewerVersionError, quoted
from ...learning.fleet.snapshots import FleetSnapshot, PeerModel, Shared
from ...learning.models.forest import Forest
from ...serializers.models import load_model
from ..stages.protocol import MAX_ROW_BYTES, Counters, Gauge

MAX_PEER_SLOTS = 4096
_KINDS = {"fleet": FleetSnapshot, "forest": Forest, "peer": PeerModel}
_LABELS_BEFORE_WARNING = 20
_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())  # A worker shows its log; a backtest has its report.


def peer_slot(partition: int, number: int) -> bytes:
    return f"peer/{partition}/{number}".encode()


class ModelCache:
    """One thread fills it while others read `shared`, which is only ever replaced whole."""

    def __init__(self, counters: Counters) -> None:
        self.shared, self._counters = Shared(), counters
        self._received_seconds: dict[str, float] = {}
        self._warned = False

    def receive(self, key: bytes | None, value: bytes | None) -> None:
        """A bad model is counted and skipped, and its slot keeps the model it had."""
        slot = (key or b"").decode(errors="replace")
        kind, peers = "peer" if slot.startswith("peer/") else slot, dict(self.shared.peers)
        if kind not in _KINDS or (kind == "peer" and slot not in peers and len(peers) >= MAX_PEER_SLOTS):
            return self._skip(slot, "slot", "there is no such slot")
        if len(value or b"") > MAX_ROW_BYTES:
            return self._skip(slot, "oversized", f"it is over {MAX_ROW_BYTES:,} bytes")
        try:
            model = None if value is None else load_model(value)
        except (CorruptError, NewerVersionError) as error:
            return self._skip(slot, "corrupt" if isinstance(error, CorruptError) else "newer", str(error))
        if model is not None and not isinstance(model, _KINDS[kind]):
            return self._skip(slot, "slot", "it is of another kind")
        if isinstance(model, PeerModel):
            peers[slot] = model
        else:
            peers.pop(slot, None)
        self.shared = replace(self.shared, **({"peers": peers} if kind == "peer" else {kind: model}))
        self._received_seconds = self._received_seconds | {kind: time.monotonic()}
        self._counters["models_received_total", kind] += 1
        return self._warn_of_one_class(model) if isinstance(model, FleetSnapshot) else None

    def _warn_of_one_class(self, fleet: FleetSnapshot) -> None:
        if not self._warned and len(fleet.classes) == 1 and fleet.counts[0] >= _LABELS_BEFORE_WARNING:
            self._warned = True
            _log.warning(
                "Only one class has been seen so far, %s, so it is every answer. If your labels name only the faults, "
                "set COLLSTREAM_ASSUME_LABEL to the other class.",
                quoted(fleet.classes[0]),
            )

    def _skip(self, slot: str, reason: str, why: str) -> None:
        self._counters["models_skipped_total", reason] += 1
        _log.warning("Skipped the model in slot %s: %s", quoted(slot), why)

    def gauges(self) -> Iterator[Gauge]:
        shared = self.shared
        yield ("classes",), len(shared.fleet.classes) if shared.fleet else 0
        yield (
            ("memory_bytes", "models"),
            sum(m.nbytes for m in (shared.fleet, shared.forest, *shared.peers.values()) if m),
        )
        for kind, seconds in self._received_seconds.items():
            yield ("model_age_seconds", kind), time.monotonic() - seconds
