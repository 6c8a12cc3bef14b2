"""How a sample of a partition's devices usually send each feature."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .frames import Format

PROFILES = Format("a partition's input profiles", b"CSip", 1, compressed=True)
MAX_SAMPLED_DEVICES, MAX_PROFILED_FEATURES = 32, 128

# Of a sampled device. Its arrival and silence are counted in the partition's records.
DEVICE_ID, RECORDS, ARRIVED, LONGEST_SILENCE, ARRIVED_MS, DEVICE_FIELDS = range(6)
# Of one of its features, counted in the device's records. A gap is a run of records without the feature, and a
# flatline a run that repeats one value. Each SECOND_* follows its LONGEST_*.
FIRST, LAST, LAST_MS, SEEN, LONGEST_GAP, SECOND_GAP = range(6)
VALUE, CHANGES, CHANGED_MS, FLATLINE, LONGEST_FLATLINE, SECOND_FLATLINE, RESTING_VALUE, FEATURE_FIELDS = range(6, 14)


class Profiles(NamedTuple):
    """No number here is an index, so a kernel is safe with any."""

    devices: NDArray[np.int64]  # [place, field]
    keys: NDArray[np.int64]  # [place, feature]: of its name and type, or 0.
    features: NDArray[np.int64]  # [place, feature, field]


def new_profiles() -> Profiles:
    shape = MAX_SAMPLED_DEVICES, MAX_PROFILED_FEATURES
    devices = np.zeros((MAX_SAMPLED_DEVICES, DEVICE_FIELDS), np.int64)
    return Profiles(devices, np.zeros(shape, np.int64), np.zeros((*shape, FEATURE_FIELDS), np.int64))


def dump_profiles(profiles: Profiles, names: list[str]) -> bytes:
    devices, keys, features = profiles
    return PROFILES.pack({"names": names}, devices=devices, keys=keys, features=features[keys != 0])


def load_profiles(data: bytes) -> tuple[Profiles, list[str]]:
    frame, (devices, keys, features) = PROFILES.unpack(data), new_profiles()
    devices = frame.array("devices", np.int64, *devices.shape, least=0)
    keys = frame.array("keys", np.int64, *keys.shape, least=0)
    features[keys != 0] = frame.array("features", np.int64, int(np.count_nonzero(keys)), FEATURE_FIELDS)
    return Profiles(devices, keys, features), frame.texts("names")
