"""River on Quix Streams, with its default state store and guarantees.

Arguments: `stored` or `in-memory`, brokers, name, data folder. Either way the trees stay in memory. `stored` also
writes one whenever it learns, so that a restart loses nothing.
"""

import pickle  # River has no other way to store a model, and these bytes are this process's own.
import sys
from typing import Any

import quixstreams
from trees import answer, new_tree

mode, brokers, name, folder = sys.argv[1:]
trees: dict[bytes, Any] = {}


def on_message(body: dict[str, Any], key: bytes, _time: int, _headers: Any, state: Any) -> list[dict[str, Any]]:
    if key not in trees:
        trees[key] = pickle.loads(stored) if (stored := state.get_bytes("tree")) else new_tree()
    tree = trees[key]
    slot = str(body["id"])
    if "label" not in body:
        state.set(slot, body["features"])
        return [answer(tree, body)]
    tree.learn_one(state.get(slot), body["label"])
    state.delete(slot)
    if mode == "stored":
        state.set_bytes("tree", pickle.dumps(tree))
    return []


application = quixstreams.Application(brokers, consumer_group=name, state_dir=folder, auto_offset_reset="earliest")
stream = application.dataframe(application.topic(f"{name}.records"))
stream = stream.apply(on_message, stateful=True, metadata=True, expand=True)
stream.to_topic(application.topic(f"{name}.predictions"))
application.run()
