"""River on stock Faust, with waiting records in a RocksDB table and trees in memory.

Arguments: brokers, name, data folder.
"""

import sys
from collections import defaultdict

import faust
from trees import answer, new_tree

brokers, name, folder = sys.argv[1:]
application = faust.App(name, broker=f"kafka://{brokers}", datadir=folder, store="rocksdb://", web_enabled=False)
waiting = application.Table("waiting", partitions=8)
trees = defaultdict(new_tree)
answers = application.topic(f"{name}.predictions")


@application.agent(application.topic(f"{name}.records"))
async def classify(messages: faust.StreamT) -> None:
    async for key, body in messages.items():
        slot = str(body["id"])
        if "label" in body:
            trees[key].learn_one(waiting.pop(slot), body["label"])
        else:
            waiting[slot] = body["features"]
            await answers.send(key=key, value=answer(trees[key], body))


faust.Worker(application, loglevel="warning", quiet=True).execute_from_commandline()
