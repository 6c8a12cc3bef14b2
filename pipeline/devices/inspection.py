"""What `inspect` shows of a device, and how the rows of the devices-state table are read outside a worker."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ...serializers.activity import Activity, load_activity
from .rows import ACTIVITY_PREFIX, LEARNED_PREFIX, PARTITION_MODEL_KEY

if TYPE_CHECKING:
    from ...learning.device.explain import Explanation
    from ...learning.fleet.snapshots import SharedModels
    from ...learning.options import LearningOptions

_LAST_SECOND = 253_402_300_799  # Of the year 9999, where datetime ends.


def summary(device: str, activity: Activity) -> dict[str, Any]:
    seen = datetime.fromtimestamp(min(max(activity.seen_ms // 1000, 0), _LAST_SECOND), UTC)
    return {
        "device": device,
        "records": activity.records,
        "labels": activity.labels,
        "recent_accuracy": activity.recent_accuracy,
        "last_record": seen.isoformat().replace("+00:00", "Z"),
    }


def details(explanation: "Explanation") -> dict[str, Any]:
    """A region's scores are in the order of the models."""
    return {
        "drift": explanation.drift,
        "window": explanation.window,
        "models": [model._asdict() for model in explanation.models],
        "regions": [region._asdict() for region in explanation.regions],
        "history": [number._asdict() for number in explanation.history],
        "importances": [each._asdict() for each in explanation.importances],
    }


def device_in(key: bytes) -> str | None:
    """The device whose activity has this key. Any other row gives None."""
    return key[1:].decode() if key.startswith(ACTIVITY_PREFIX) else None


def activity_in(row: bytes) -> Activity:
    return load_activity(row)[0]


def keys_of(device: str) -> tuple[bytes, bytes, bytes]:
    """The rows of its partition that explain a device. It exists if the first does."""
    return ACTIVITY_PREFIX + device.encode(), LEARNED_PREFIX + device.encode(), PARTITION_MODEL_KEY


def explain_device(
    device: str, partition: int, rows: Mapping[bytes, bytes], shared: "SharedModels", options: "LearningOptions"
) -> "Explanation":
    # Listing a fleet needs none of these, and should not wait for the compiler to load.
    from ...learning.device.explain import explain
    from ...serializers.devices import load_device, load_partition_model

    activity, learned, partition_model = keys_of(device)
    restored = load_partition_model(rows[partition_model], options, partition)
    restored.use(shared)
    return explain(restored, load_device(restored, device, rows.get(learned), load_activity(rows[activity])[1]))
