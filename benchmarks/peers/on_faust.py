"""River on stock Faust, with a RocksDB table. Arguments: brokers, name, data folder."""

import sys

import faust
import trees

brokers, name, folder = sys.argv[1:]
application = faust.App(name, broker=f"kafka://{brokers}", datadir=folder, store="rocksdb://", web_enabled=False)
waiting = application.Table("waiting", partitions=8)
answers = application.topic(f"{name}.predictions")


@application.agent(application.topic(f"{name}.records"))
async def classify(messages: faust.StreamT) -> None:
    async for key, body in messages.items():
        slot = str(body["id"])
        if "label" in body:
            trees.learn(key, waiting.pop(slot), body["label"])
        else:
            waiting[slot] = body["features"]
            await answers.send(key=key, value=trees.answer(key, body))


faust.Worker(application, loglevel="warning", quiet=True).execute_from_commandline()
