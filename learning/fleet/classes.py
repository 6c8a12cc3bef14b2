"""The classes that labels have named, and who may name more."""

import zlib
from dataclasses import dataclass, field

from ...errors import RefusedError, quoted

MAX_CLASSES = 250
# Classes that only one device uses. A device that is alone may have half of all.
MAX_CLASSES_OF_ONE_DEVICE, _CLASSES_OF_A_LONE_DEVICE = 16, 128
# Past these, a new label becomes a class only when it comes again, which an order number never does.
_UNREPEATED_OF_ONE_DEVICE, _UNREPEATED = 8, 32
MAX_DEFERRED_OF_ONE_DEVICE, _MAX_DEFERRED = 64, 1024
_DEFERRED_OF_A_SUSPECT = 32
SHARED = 0


def device_id(device: str) -> int:
    """Stable, and never SHARED."""
    return zlib.crc32(device.encode(errors="replace")) + 1


@dataclass
class Classes:
    """A class keeps its number for good, so numbers can be stored."""

    names: list[str] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)  # The one device that has used each, or SHARED.
    repeated: list[bool] = field(default_factory=list)
    deferred: dict[int, int] = field(default_factory=dict)  # The hash of a label seen once, and its device.
    devices: list[int] = field(default_factory=list)  # The first few to send a label.

    def __post_init__(self) -> None:
        self.numbers = {name: number for number, name in enumerate(self.names)}

    def admit(self, device: str, label: str) -> int:
        """The label's class, or -1 if it must come once more to be one. Raises RefusedError past a limit."""
        number = self.numbers.get(label)
        crowded = len(self.devices) * MAX_CLASSES_OF_ONE_DEVICE >= _CLASSES_OF_A_LONE_DEVICE
        if number is not None and self.owners[number] == SHARED and crowded:
            return number
        sender = device_id(device)
        if number is None:
            number = self._introduce(sender, device, label)
        else:
            self.repeated[number] = True
            if self.owners[number] != sender:
                self.owners[number] = SHARED
        if not crowded and sender not in self.devices:
            self.devices.append(sender)
        return number

    def _introduce(self, sender: int, device: str, label: str) -> int:
        if len(self.names) >= MAX_CLASSES:
            raise RefusedError("classes", f"label {quoted(label)} is past the limit of {MAX_CLASSES} classes")
        key = device_id(label)
        first_sender = self.deferred.get(key)
        owned = [repeated for owner, repeated in zip(self.owners, self.repeated, strict=True) if owner == sender]
        if first_sender in (None, sender) and len(owned) >= self._allowance():
            reason = f"{quoted(device)} already has {len(owned)} classes that no other device uses"
            raise RefusedError("classes", f"label {quoted(label)} would be a new class, but {reason}")
        if first_sender is not None:
            del self.deferred[key]
            return self._append(label, sender if first_sender == sender else SHARED, True)
        if owned.count(False) < _UNREPEATED_OF_ONE_DEVICE and self.repeated.count(False) < _UNREPEATED:
            return self._append(label, sender, False)
        if self._deferred_of(sender) >= MAX_DEFERRED_OF_ONE_DEVICE:
            reason = f"{quoted(device)} has sent over {MAX_DEFERRED_OF_ONE_DEVICE} labels that never came again"
            raise RefusedError("classes", f"label {quoted(label)} would be a new class, but {reason}")
        if len(self.deferred) >= _MAX_DEFERRED:
            del self.deferred[next(iter(self.deferred))]
        self.deferred[key] = sender
        return -1

    def adopt(self, label: str) -> int:
        """The number of a class that the fleet knows, or -1 if there is no room for it."""
        if label not in self.numbers and len(self.names) < MAX_CLASSES:
            self._append(label, SHARED, True)
        return self.numbers.get(label, -1)

    def doubtful(self) -> list[int]:
        """The classes of devices that keep inventing them. Other devices are never given these as answers."""
        suspects = {
            owner
            for owner in set(self.owners) - {SHARED}
            if self._deferred_of(owner) >= _DEFERRED_OF_A_SUSPECT or self.owners.count(owner) >= self._allowance()
        }
        alone = len(self.devices) == 1
        return [] if alone else [number for number, owner in enumerate(self.owners) if owner in suspects]

    def _append(self, label: str, owner: int, repeated: bool) -> int:
        self.numbers[label] = len(self.names)
        self.names.append(label)
        self.owners.append(owner)
        self.repeated.append(repeated)
        return self.numbers[label]

    def _allowance(self) -> int:
        return max(MAX_CLASSES_OF_ONE_DEVICE, _CLASSES_OF_A_LONE_DEVICE // max(1, len(self.devices)))

    def _deferred_of(self, sender: int) -> int:
        return list(self.deferred.values()).count(sender)
