"""Feeds a real deployment, and checks from Kafka alone that each of its agents has taken everything once."""

import json
import random
import threading
from collections import Counter

from collstream.learning.fleet.learner import FleetLearner
from collstream.learning.options import LearningOptions
from collstream.serializers.chunker import load_chunker
from collstream.serializers.examples import load_examples
from collstream.serializers.training_set import load_counts
from collstream.tests.support.kafka import wait_for


class Audit(threading.Thread):
    """Within `with`, records flow, each followed a little later by its label, and now and then junk."""

    def __init__(self, site, per_second=200):
        super().__init__(daemon=True)
        self.site, self.per_second, self.records, self.junk = site, per_second, Counter(), 0
        self._stopping, self._errors = threading.Event(), []

    def __enter__(self):
        self._producer = self.site.producer()
        self.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.join()
        assert (self._producer.flush(120), self._errors) == (0, [])

    def run(self):
        rng, late, topic = random.Random(0), [], self.site.topic("records")

        def send(device, value):
            self._producer.produce(topic, value, device, on_delivery=lambda e, _: e and self._errors.append(e))

        while not self._stopping.wait(20 / self.per_second):
            for number in range(self.records.total(), self.records.total() + 20):
                device, heat = f"d{rng.randrange(30)}", rng.random()
                send(device, json.dumps({"id": number, "features": {"heat": heat, "serial": number}}))
                late.append((device, json.dumps({"id": number, "label": "fault" if heat > 0.7 else "ok"})))
                self.records[device] += 1
            while len(late) > 100:
                send(*late.pop(0))
            send("d0", "junk")
            self.junk += 1
            self._producer.poll(0)
        for label in late:
            send(*label)

    def rows(self, kind):
        return {key: value for key, value in {m.key(): m.value() for m in self.site.read(kind)}.items() if value}

    def check(self):
        """Waits for each agent in turn to catch up. One that has counted anything twice never matches."""
        chunks = self.check_iusds(self.check_devices())
        counts = lambda: load_counts(row) if (row := self.rows("trainer-state").get(b"counts")) else None  # noqa: E731
        wait_for("the trainer", lambda: counts() == (len(self.site.read("training")),) * 2, every=1)
        assert chunks > 1
        assert {b"fleet", b"forest"} <= self.rows("models").keys()

    def check_devices(self):
        site, everything = self.site, list(range(self.records.total()))

        def examples():
            values = filter(None, (message.value() for message in site.read("examples")))  # A barrier has none.
            found = [example for value in values for example in load_examples(value)]
            return found if len(found) >= len(everything) else None

        found = wait_for("every label", examples, every=1)
        assert sorted(example.features["serial"] for example in found) == everything
        assert site.counts() == {device: (count, count) for device, count in self.records.items()}
        assert sorted({json.loads(message.value())["id"] for message in site.read("predictions")}) == everything
        assert (
            len({(h["partition"], h["offset"]) for h in (dict(m.headers()) for m in site.read("dead-letters"))})
            == self.junk
        )
        return found

    def check_iusds(self, examples):
        passed = sum(bool(receipt.learned) for receipt in FleetLearner(LearningOptions()).learn(examples))

        def settled():
            chunks, rows = [json.loads(m.value()) for m in self.site.read("training")], self.rows("iusds-state")
            fresh, carry = ([rows[k] for k in sorted(rows) if k.startswith(kind)] for kind in (b"fresh/", b"carry/"))
            chunker = load_chunker(rows[b"head"], fresh, carry) if b"head" in rows else None
            return chunker and chunker.seen >= passed and chunker.chunks <= len(chunks) and (chunker, chunks)

        chunker, chunks = wait_for("every example", settled, every=1)
        assert chunker.seen == passed
        assert [chunk["id"] for chunk in chunks] == [f"0-{number}" for number in range(chunker.chunks)]
        assert sum(sum(chunk["stands_for"].values()) for chunk in chunks) + chunker.stands_for.total() == passed
        return len(chunks)
