"""Reads the rows of the devices-state table, outside a worker."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ...serializers.activity import Activity, load_activity
from .rows import ACTIVITY_PREFIX, LEARNED_PREFIX, PARTITION_MODEL_KEY

if TYPE_CHECKING:
    from ...learning.device.explain import Explanation
    from ...learning.fleet.snapshots import SharedModels
    from ...learning.options import LearningOptions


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
