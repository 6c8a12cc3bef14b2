"""Messages that hold a list of records or labels."""

from typing import Any

from ...errors import RefusedError
from ...learning.features.hashing import embedded_json
from ..layout import Layout, getter
from ..packets import MAX_ITEMS


def items_of(body: Any, layout: Layout) -> tuple[list[Any], bool]:
    """A body for each record or label of a message, and whether they came in a list."""
    if not layout.each_field and type(body) is not list:
        return [body], False
    items, is_list = [], type(body) is list
    for message in body if is_list else [body]:
        listed = _listed(message, layout) if layout.each_field and type(message) is dict else None
        items += [message] if listed is None else listed
        is_list |= listed is not None
        check_count(items)
    return items, is_list


def check_count(items: list[Any]) -> None:
    if len(items) > MAX_ITEMS:
        raise RefusedError("size", f"the message holds over {MAX_ITEMS:,} records and labels")


def _listed(message: dict[str, Any], layout: Layout) -> list[Any] | None:
    """The items of the message's list, if it has one, each with the named fields that only the message has."""
    if (items := getter(layout.each_field)(message)) is None:
        return None
    if type(items := embedded_json(items) if type(items) is str else items) is dict:
        items = [items]  # As XML converters write a list of one.
    if type(items) is not list:
        raise RefusedError("shape", f"{layout.each_field} must be a list")
    check_count(items)
    of_all = [layout.device_field, layout.id_field, layout.label_field, layout.time_field, layout.features_field]
    of_all += [layout.sensor_field, layout.value_field] * bool(layout.sensor_field)
    # In a record whose features are all its other fields, these would become features.
    of_labels = [layout.label_device_field, layout.label_id_field, layout.label_time_field]
    of_labels += [layout.from_field, layout.to_field, "withdraw"]
    shared, shared_by_labels = _found(message, of_all), _found(message, of_all + of_labels)
    label = getter(layout.label_field)
    all_labels = layout.label_field in shared or message.get("withdraw") is True
    return [
        _completed(item, shared_by_labels if all_labels or label(item) is not None else shared)
        if type(item) is dict
        else item
        for item in items
    ]


def _found(message: dict[str, Any], paths: list[str]) -> dict[str, Any]:
    return {path: value for path in paths if path not in ("", ".") and (value := getter(path)(message)) is not None}


def _completed(item: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """The item with those of its message's fields that it lacks.

    Each is added under its whole dotted path, which `getter` also tries as a name.
    """
    return item | {path: value for path, value in shared.items() if getter(path)(item) is None}
