"""River on Quix Streams, with its default state store and guarantees. Arguments: brokers, name, data folder."""

import sys
from typing import Any

import quixstreams
import trees

brokers, name, folder = sys.argv[1:]


def on_message(body: dict[str, Any], key: bytes, _time: int, _headers: Any, waiting: Any) -> list[dict[str, Any]]:
    slot = str(body["id"])
    if "label" in body:
        trees.learn(key, waiting.get(slot), body["label"])
        waiting.delete(slot)
        return []
    waiting.set(slot, body["features"])
    return [trees.answer(key, body)]


application = quixstreams.Application(brokers, consumer_group=name, state_dir=folder, auto_offset_reset="earliest")
stream = application.dataframe(application.topic(f"{name}.records"))
stream = stream.apply(on_message, stateful=True, metadata=True, expand=True)
stream.to_topic(application.topic(f"{name}.predictions"))
application.run()
