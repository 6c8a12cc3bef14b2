"""The register of classes, as fields of another format's frame."""

from typing import Any

from ..learning.fleet.classes import MAX_CLASSES, Classes
from .frames import Frame
from .models import read_classes


def class_fields(classes: Classes) -> dict[str, Any]:
    return {
        "classes": classes.names,
        "owners": classes.owners,
        "repeated": classes.repeated,
        "deferred": list(classes.deferred),
        "deferred_by": list(classes.deferred.values()),
        "first_devices": classes.devices,
    }


def read_register(frame: Frame) -> Classes:
    names = read_classes(frame, MAX_CLASSES)
    owners, deferred, senders, devices = (
        _all_of(frame, name, int) for name in ("owners", "deferred", "deferred_by", "first_devices")
    )
    repeated = _all_of(frame, "repeated", bool)
    frame.require(
        len(names) == len(owners) == len(repeated) and len(deferred) == len(senders), "its classes do not match"
    )
    return Classes(names, owners, repeated, dict(zip(deferred, senders, strict=True)), devices)


def _all_of(frame: Frame, name: str, kind: type) -> list[Any]:
    items = frame.field(name, list)
    frame.require({*map(type, items)} <= {kind}, f"{name} are not all of type {kind.__name__}")
    return items
