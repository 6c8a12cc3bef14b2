"""The register of classes: which labels are classes, how they are spelled, and their numbers.

1. A label is *proven* once it keeps coming: from a second device, in three separate runs, or twenty times. It is then a
   class. An order number never is proven.
2. An unproven label is a class too, at once or, if there are many such classes, when it comes again. That does not hold
   for a device with many unproven labels. Its unproven classes are also kept from the other devices.
3. When the classes are full, the stalest gives way.
"""

import zlib
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from ..labels import class_key

MAX_CLASSES = 250
PROVING_RUNS, PROVING_LABELS = 3, 20
MAX_UNPROVEN_OF_A_DEVICE, MAX_UNPROVEN_OF_A_LONE_DEVICE, MAX_CLASSES_AT_FIRST_SIGHT = 16, 128, 32
MAX_CANDIDATES, MAX_CANDIDATES_OF_A_DEVICE = 1024, 256
SEVERAL, NOBODY = 0, -1  # In place of a device's id.


def device_id(device: str) -> int:
    """A stable hash of a device's name, from 1 up."""
    return zlib.crc32(device.encode(errors="replace")) + 1


@dataclass(slots=True)
class Usage:
    """How a label has been used. The counts stop once it is proven."""

    sender: int  # The one device that has sent it, or SEVERAL.
    labels: int = 0
    runs: int = 0  # Another unproven label from its device ends a run.
    last_used: int = 0  # By the register's clock.
    generation: int = 0  # Of the register, when the class got its number.

    @property
    def proven(self) -> bool:
        return self.sender == SEVERAL or self.runs >= PROVING_RUNS or self.labels >= PROVING_LABELS


class Classes:
    """The classes of one partition, or of the fleet learner. Each numbers them in its own way.

    A class that gives way leaves its number to the newcomer, and that starts a new `generation`. Whatever stores class
    numbers must store the generation too, and ask `recycled_since` before it trusts them.
    """

    def __init__(
        self,
        exact: bool = False,
        usage: dict[str, Usage] | None = None,
        candidates: dict[int, Usage] | None = None,
        sole_sender: int = NOBODY,
    ) -> None:
        self.exact = exact  # Whether letter case tells classes apart.
        self.names, self.usage = list(usage or {}), list((usage or {}).values())
        self.candidates = candidates or {}  # Labels that are no classes yet, by their hash, the stalest first.
        self.sole_sender = sole_sender  # The only device that has sent labels, or SEVERAL.
        self.clock = max((each.last_used for each in (*self.usage, *self.candidates.values())), default=0)
        self.generation = max((each.generation for each in self.usage), default=0)
        self.protected: Container[int] = ()  # Classes that do not give way: at most half of them.
        self.prefer([0] * len(self.names))

    def prefer(self, counts: Sequence[float]) -> None:
        """Where stored classes differ only in spelling, send new labels to the one with the highest count."""
        order = sorted(range(len(self.names)), key=lambda number: (counts[number], -number))
        self._by_key = {class_key(self.names[number], self.exact): number for number in order}
        self._by_name = {name: number for number, name in enumerate(self.names)}

    def find(self, label: str) -> int:
        """The class that a label means, or -1."""
        return self._by_key.get(class_key(label, self.exact), -1)

    def number_of(self, name: str) -> int:
        """The class that a model or another register calls by this name, or -1."""
        return self._by_name[name] if name in self._by_name else self.find(name)

    def spelling(self, name: str) -> str:
        """What the class that once had this name is called now, since it may have taken the fleet's spelling."""
        return name if name in self._by_name or (number := self.find(name)) < 0 else self.names[number]

    def recycled_since(self, generation: int) -> list[int]:
        """The numbers that have gone to another class since then."""
        return [number for number, usage in enumerate(self.usage) if usage.generation > generation]

    def admit(self, sender: int, label: str) -> int:
        """Count a label from a device. Returns its class, which may be new, or -1 if it is no class yet."""
        self.clock += 1
        if sender != self.sole_sender:
            self.sole_sender = sender if self.sole_sender == NOBODY else SEVERAL
        if (number := self.find(label)) < 0:
            return self._consider(sender, label)
        if (usage := self.usage[number]).sender != SEVERAL:
            self._count(usage, sender)
        usage.last_used = self.clock
        return number

    def admit_all(self, senders: Sequence[int], labels: Sequence[str | None]) -> list[int]:
        """The same for a batch. None is no class, and neither is one that gives way before the batch ends."""
        generation, pairs = self.generation, zip(senders, labels, strict=True)
        numbers = [-1 if label is None else self.admit(sender, label) for sender, label in pairs]
        if self.generation == generation:
            return numbers
        return [n if n >= 0 and n == self.find(label or "") else -1 for n, label in zip(numbers, labels, strict=True)]

    def _count(self, usage: Usage, sender: int) -> None:
        if usage.sender != sender:
            usage.sender = SEVERAL
        elif not usage.proven:
            interrupted = any(other.last_used > usage.last_used for other in self._unproven(sender))
            usage.labels, usage.runs = usage.labels + 1, usage.runs + (interrupted or not usage.labels)

    def _consider(self, sender: int, label: str) -> int:
        """Make a class of a label that is none, or keep it as a candidate."""
        key = self._hash(label)
        self._count(usage := self.candidates.pop(key, None) or Usage(sender), sender)
        usage.last_used = self.clock
        on_trust = usage.labels > 1 or sum(not each.proven for each in self.usage) < MAX_CLASSES_AT_FIRST_SIGHT
        if usage.proven or (on_trust and len(self._unproven(sender)) < self._max_unproven()):
            # A device that fills the register makes room among its own classes.
            own = [number for number, each in enumerate(self.usage) if each.sender == sender]
            return self._add(label.strip(), usage, own if 2 * len(own) > MAX_CLASSES else range(MAX_CLASSES))
        self._keep_candidate(key, usage)
        return -1

    def _keep_candidate(self, key: int, usage: Usage) -> None:
        own = [other for other, each in self.candidates.items() if each.sender == usage.sender]
        if len(own) >= MAX_CANDIDATES_OF_A_DEVICE:
            del self.candidates[own[0]]
        elif len(self.candidates) >= MAX_CANDIDATES:
            del self.candidates[next(iter(self.candidates))]
        self.candidates[key] = usage

    def _add(self, name: str, usage: Usage, may_give_way: Iterable[int]) -> int:
        if (number := len(self.names)) < MAX_CLASSES:
            self.names.append(name)
            self.usage.append(usage)
        else:
            number = min(may_give_way, key=lambda each: (each in self.protected, self.usage[each].last_used))
            self._keep_candidate(self._hash(self.names[number]), self.usage[number])  # Its next label brings it back.
            self.generation = usage.generation = self.generation + 1
            self.usage[number] = usage
        self._name(number, name)
        return number

    def _name(self, number: int, name: str) -> None:
        old, self.names[number] = self.names[number], name
        self._by_name.pop(old, None)
        self._by_name[name] = number
        if self.find(old) == number:
            del self._by_key[class_key(old, self.exact)]
        for other, each in enumerate(self.names):  # The old name may have had another spelling among the classes.
            self._by_key.setdefault(class_key(each, self.exact), other)

    def adopt(self, names: Sequence[str], make_room: bool = True) -> None:
        """Take the classes of the fleet or of another register, as it spells them. Others give way if `make_room`."""
        theirs = set(names)
        for name in names:
            if name in self._by_name:
                continue
            if (number := self.find(name)) >= 0 and self.names[number] not in theirs:
                self._name(number, name)
            elif make_room or len(self.names) < MAX_CLASSES:
                self.candidates.pop(self._hash(name), None)
                others = (number for number, own in enumerate(self.names) if own not in theirs)
                self._add(name, Usage(SEVERAL, last_used=self.clock), others)

    def doubtful(self) -> list[int]:
        """The unproven classes of devices that have too many unproven labels. No other device is given these."""
        unproven = Counter(each.sender for each in (*self.usage, *self.candidates.values()) if not each.proven)
        return [
            number
            for number, each in enumerate(self.usage)
            if not each.proven and unproven[each.sender] > self._max_unproven()
        ]

    def _unproven(self, sender: int) -> list[Usage]:
        return [each for each in (*self.usage, *self.candidates.values()) if each.sender == sender and not each.proven]

    def _max_unproven(self) -> int:
        return MAX_UNPROVEN_OF_A_DEVICE if self.sole_sender == SEVERAL else MAX_UNPROVEN_OF_A_LONE_DEVICE

    def _hash(self, label: str) -> int:
        return zlib.crc32(class_key(label, self.exact).encode(errors="replace"))
