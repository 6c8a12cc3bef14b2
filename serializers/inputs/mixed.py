"""Telling labels from records in a dump that holds both."""

import contextlib
import functools
from typing import Any

from ...errors import RefusedError
from ...learning.features.hashing import MAX_FEATURES
from ..layout import Layout, getter
from ..messages import REWRITTEN, Message, Parser

MAX_REMEMBERED_DEVICES = 1_000_000  # Further ones are judged by the fleet's features.


class MixedDump:
    """Reads the messages of record and label topics together, with no topic to say which is which.

    A labelled message is a label, whatever else it carries, if it follows the labels' own paths or shares no feature
    with its device's records.
    """

    def __init__(self, layout: Layout) -> None:
        self._records, self._labels = Parser(layout, "records"), Parser(layout, "labels")
        self._label = getter(layout.label_field)
        self.compares_features = layout.features_field == "." and not layout.sensor_field
        pairs = (layout.label_device_field, layout.device_field), (layout.label_id_field, layout.id_field)
        self._own_paths = [(getter(own), getter(usual)) for own, usual in pairs if own and own != usual]
        self._of_device: dict[str, frozenset[str]] = {}
        self._of_fleet = frozenset[str]()  # Of records without labels, which are surely records.

    def read(self, body: dict[str, Any]) -> tuple[str, Message]:
        """The device and the message."""
        labelled = self._label(body) not in (None, "") or body.get("withdraw") is True
        if labelled and any(own(body) is not None and usual(body) is None for own, usual in self._own_paths):
            return self._labels.device_in(body), self._labels.read(body)
        device, message = self._records.device_in(body), self._records.read(body)
        if REWRITTEN in body:
            return device, message
        if message.features is None:
            return device, self._labels.read(body)
        if self.compares_features:
            names, known = _names(message.features), self._of_device.get(device) or self._of_fleet
            if labelled and known and known.isdisjoint(names):
                with contextlib.suppress(RefusedError):  # With neither an id nor a span, it can only be a record.
                    return device, self._labels.read(body)
            self._remember(device, names, labelled)
        return device, message

    def forget_devices(self) -> None:
        """Forget each device's features, but not the fleet's.

        Call it after looking ahead, when a label that came before any record may have been taken for a record.
        """
        self._of_device.clear()

    def _remember(self, device: str, names: frozenset[str], labelled: bool) -> None:
        if device in self._of_device or len(self._of_device) < MAX_REMEMBERED_DEVICES:
            self._of_device[device] = _union(self._of_device.get(device, frozenset()), names)
        if not labelled:
            self._of_fleet = _union(self._of_fleet, names)


def _names(features: dict[str, Any], prefix: str = "") -> frozenset[str]:
    """Dotted, since a label and a record may share an envelope such as `data`. A null counts as absent."""
    nested = (_names(value, f"{prefix}{name}.") for name, value in features.items() if type(value) is dict)
    flat = (prefix + name for name, value in features.items() if type(value) is not dict and value not in (None, ""))
    return frozenset(flat).union(*nested)


@functools.lru_cache(maxsize=256)  # Devices with the same features then share one set.
def _union(known: frozenset[str], names: frozenset[str]) -> frozenset[str]:
    return known if names <= known or len(known) >= MAX_FEATURES else known | names
