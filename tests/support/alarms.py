"""A devices stage whose alarms see the probability that a test writes in each record."""

from dataclasses import replace

import numpy as np
import orjson

from collstream.pipeline.devices.model_cache import ModelCache
from collstream.pipeline.options import AlarmOptions
from collstream.pipeline.stages.devices import DevicesStage
from collstream.tests.support.stages import Bench, record


class AlarmBench(Bench):
    """It has had enough labels to raise alarms. A reading's feature `p` is the probability of `fault`."""

    def __init__(self, rule=None, partition=0, partitions=1, cache=None, taught=True, **join):
        self.rule, self.place, self.cache = rule or AlarmOptions(("fault",)), (partition, partitions), cache
        self.alarms, self.open, self.shared, self.now, self.serial = [], {}, {}, 0, 0
        super().__init__(**join)
        if taught:
            self.send(*(record(-1000, f"t{n}", "teacher", "ok" if n % 40 else "fault", heat=n) for n in range(200)))

    def start(self):
        self.options, self.cache = replace(self.options, alarms=self.rule), self.cache or ModelCache(self.counters)
        tables = self.scratch.table("state"), self.scratch.table("waiting")
        self.stage = DevicesStage(self.options, *self.place, *tables, self.cache, self.counters, self.trace)
        run, classes = self.stage.alarms.run, self.stage._model.classes

        def scripted(answered, verdicts):
            if answered:
                given = [answered.arrivals.features(row).get("p", 0.001) for row in range(len(answered.probabilities))]
                table = [[{"fault": p, "ok": 1 - p}.get(name, 0) for name in classes.names] for p in given]
                answered = answered._replace(probabilities=np.array(table, np.float32), reasons=lambda *_: ())
            run(answered, verdicts)

        self.stage.alarms.run = scripted

    def readings(self, *probabilities, device="pump", every=1):
        """Each has its serial as its id, and comes `every` seconds after the one before."""
        messages = []
        for probability in probabilities:
            self.now, self.serial = self.now + every, self.serial + 1
            messages.append(record(self.now, self.serial, device, p=probability))
        return messages

    def read(self, *probabilities, **how):
        self.send(*self.readings(*probabilities, **how))
        return self.news()

    def tell(self, *messages):
        self.send(*messages)
        self.catch_up()
        return self.news()

    def news(self):
        """Take a checkpoint, and return its alarms as ("open" or the cause of closing, the record's id)."""
        before = len(self.alarms)
        for topic, keys, values, *_ in self.stage.publish(0):
            if topic == "alarms":
                self.alarms += map(orjson.loads, values)
            elif topic in ("open-alarms", "models"):
                (self.open if topic == "open-alarms" else self.shared).update(zip(keys, values, strict=True))
        self.stage.save()
        assert still_open(self.alarms) == {k.decode(): orjson.loads(v) for k, v in self.open.items() if v}
        return [(alarm.get("cause", "open"), alarm["id"]) for alarm in self.alarms[before:]]

    def rows(self):
        return [key for prefix in (b"w", b"o") for key, _ in self.scratch.table("state").scan(prefix)]


def still_open(messages):
    """By device. It checks that each id opens once, and that a device's alarms open and close in turn."""
    found, ids = {}, set()
    for message in messages:
        if message["state"] == "open":
            assert message["device"] not in found and message["alarm"] not in ids, message
            found[message["device"]] = message
            ids.add(message["alarm"])
        else:
            assert found.pop(message["device"])["alarm"] == message["alarm"]
    return found
