"""A worker's copy of the models topic."""

import logging
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from ...errors import CollstreamError, CorruptError, NewerVersionError, quoted
from ...learning.fleet.snapshots import FleetSnapshot, PeerModel, SharedModels
from ...learning.models import registry
from ...learning.models.registry import FLEET_KEY, MAX_USER_MODELS, USER_PREFIX
from ...serializers.models import load_model
from ...serializers.user_models import USER_MODEL, load_user_model
from ..alarms.budget import BUDGET_PREFIX, FleetSpending
from ..stages.protocol import MAX_ROW_BYTES, Counters, Gauge
from ..user_models.base import UserModel
from ..user_models.in_onnx import OnnxModel

MAX_PEER_KEYS = 4096
_PEER_PREFIX, _LABELS_BEFORE_WARNING = "peer/", 20
_Model = TypeVar("_Model")
_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())  # A worker shows its log; a backtest has its report.


def peer_key(partition: int, number: int) -> bytes:
    """The key on the models topic of one of a partition's published peers."""
    return f"{_PEER_PREFIX}{partition}/{number}".encode()


def owner_of(key: bytes) -> int | None:
    """The partition of the devices agent that publishes under this key, if one does."""
    found = re.match(f"(?:{_PEER_PREFIX}|{BUDGET_PREFIX})([0-9]{{1,4}})".encode(), key)
    return int(found[1]) if found else None


class ModelCache:
    """The newest model under each key. One thread fills it while others read `shared`, which is replaced whole."""

    def __init__(self, counters: Counters) -> None:
        self.shared, self._counters = SharedModels(), counters
        self._received_seconds: dict[str, float] = {}
        self._warned = False
        self.spending = FleetSpending()  # The alarm budget's figures travel on the same topic.

    def receive(self, key: bytes | None, value: bytes | None) -> None:
        """Take a message of the topic. A bad model is counted and skipped, and its key keeps the model it had."""
        name, shared = (key or b"").decode(errors="replace"), self.shared
        if name.startswith(BUDGET_PREFIX):
            return self._receive_spending(name, value)
        if (kind := self._kind(name)) is None:
            return self._skip(name, "slot", "no model has such a key, or there are too many of its kind")
        if len(value or b"") > MAX_ROW_BYTES:
            return self._skip(name, "oversized", f"it is over {MAX_ROW_BYTES:,} bytes")
        try:
            if kind == "user" and value and value.startswith(USER_MODEL.tag):
                model = OnnxModel(name, load_user_model(value))
            else:
                model = None if value is None else load_model(value)
        except (CorruptError, NewerVersionError) as error:
            return self._skip(name, "corrupt" if isinstance(error, CorruptError) else "newer", str(error))
        if kind == FLEET_KEY and isinstance(model, FleetSnapshot | None):
            self.shared = replace(shared, fleet=model)
        elif kind == "peer" and isinstance(model, PeerModel | None):
            self.shared = replace(shared, peers=_with(shared.peers, name, model))
        elif kind not in (FLEET_KEY, "peer") and not isinstance(model, FleetSnapshot | PeerModel):
            self.shared = replace(shared, trained=_with(shared.trained, name, model))
        else:
            return self._skip(name, "slot", "it is of another kind")
        self._received_seconds = self._received_seconds | {kind: time.monotonic()}
        self._counters["models_received_total", kind] += 1
        return self._warn_of_one_class(model) if isinstance(model, FleetSnapshot) else None

    def use(self, model: UserModel) -> None:
        """Take a user's model that is already open."""
        if self._kind(model.name) is None:
            raise CollstreamError(f"a pool takes up to {MAX_USER_MODELS} models of yours")
        self.shared = replace(self.shared, trained=_with(self.shared.trained, model.name, model))

    def _receive_spending(self, key: str, value: bytes | None) -> None:
        try:
            self.spending.receive(key, value)
        except (CorruptError, NewerVersionError) as error:
            self._skip(key, "corrupt" if isinstance(error, CorruptError) else "newer", str(error))

    def _kind(self, key: str) -> str | None:
        """What the metrics call a model under this key, or None if there is no room for one."""
        peers, trained = self.shared.peers, self.shared.trained
        if key.startswith(_PEER_PREFIX):
            return "peer" if key in peers or len(peers) < MAX_PEER_KEYS else None
        if key.startswith(USER_PREFIX):
            users = sum(other.startswith(USER_PREFIX) for other in trained)
            return "user" if key in trained or users < MAX_USER_MODELS else None
        return key if key == FLEET_KEY or any(spec.key == key for spec in registry.MODELS) else None

    def _warn_of_one_class(self, fleet: FleetSnapshot) -> None:
        if not self._warned and len(fleet.classes) == 1 and fleet.counts[0] >= _LABELS_BEFORE_WARNING:
            self._warned = True
            _log.warning(
                "Only one class has been seen so far, %s, so it is every answer. If your labels name only the faults, "
                "set COLLSTREAM_ASSUME_LABEL to the other class.",
                quoted(fleet.classes[0]),
            )

    def _skip(self, key: str, reason: str, why: str) -> None:
        self._counters["models_skipped_total", reason] += 1
        _log.warning("Skipped the model under the key %s: %s", quoted(key), why)

    def gauges(self) -> Iterator[Gauge]:
        shared = self.shared
        yield ("classes",), len(shared.fleet.classes) if shared.fleet else 0
        yield (
            ("memory_bytes", "models"),
            sum(m.nbytes for m in (shared.fleet, *shared.trained.values(), *shared.peers.values()) if m),
        )
        for name, model in shared.trained.items():
            if isinstance(model, UserModel):
                yield ("user_model_answering", name), model.answering
        for kind, seconds in self._received_seconds.items():
            yield ("model_age_seconds", kind), time.monotonic() - seconds


def _with(models: Mapping[str, _Model], key: str, model: _Model | None) -> dict[str, _Model]:
    return {name: each for name, each in {**models, key: model}.items() if each is not None}
