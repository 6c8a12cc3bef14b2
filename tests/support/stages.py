"""One partition's router and devices stage, with a clock that the test turns."""

from collections import Counter
from dataclasses import replace

import orjson

from collstream.pipeline.backtest.storage import Scratch
from collstream.pipeline.devices.batch import Trace
from collstream.pipeline.devices.inspection import activity_in, device_in, explain_device, keys_of
from collstream.pipeline.devices.model_cache import ModelCache
from collstream.pipeline.options import JoinOptions, Layout, Options
from collstream.pipeline.stages.devices import DevicesStage
from collstream.pipeline.stages.router import Router
from collstream.serializers.packets import Source
from collstream.serializers.queries import load_reply

START, DAY = 1_700_000_000, 86_400
RECORDS, LABELS = Source("readings", 0, "a", "own"), Source("findings", 0, "b", "labels")


class Bench:
    """Times are seconds after START."""

    def __init__(self, sources=(RECORDS,), layout=None, **join):
        self.options = Options(layout=layout or Layout(), join=JoinOptions(**join))
        self.sources, self.scratch, self.counters, self.trace = sources, Scratch(), Counter(), Trace()
        self.router, self.offsets = Router(self.options.layout, 1, self.counters), Counter()
        self.predictions, self.letters, self.replies = [], [], []
        self.start()
        self.deliver(self.router.heartbeat(sources, {}))

    def start(self):
        tables = self.scratch.table("state"), self.scratch.table("waiting")
        self.stage = DevicesStage(self.options, 0, 1, *tables, ModelCache(self.counters), self.counters, self.trace)

    def restart(self, **changed):
        self.stage.save()
        self.options = replace(self.options, join=replace(self.options.join, **changed))
        self.start()

    def route(self, messages, source=RECORDS, now=None):
        """Each message is (seconds, device, body). They are read at the time of the last, or `now`."""
        offsets = range(self.offsets[source], self.offsets[source] + len(messages))
        self.offsets[source] = offsets.stop
        times = [round((START + seconds) * 1000) for seconds, _, _ in messages]
        keys = [device.encode() if isinstance(device, str) else device for _, device, _ in messages]
        values = [orjson.dumps(body) if isinstance(body, dict) else body for _, _, body in messages]
        return self.router.route(
            source, offsets, times, keys, values, max(times) if now is None else (START + now) * 1000
        )

    def send(self, *messages, source=RECORDS, now=None):
        self.deliver(self.route(messages, source, now))

    def idle(self, seconds, sources=None):
        self.deliver(
            self.router.heartbeat(self.sources, dict.fromkeys(sources or self.sources, (START + seconds) * 1000))
        )
        self.catch_up()

    def catch_up(self):
        while self.stage.behind:
            self.process([])

    def process(self, packets):
        self.deliver(self.stage.process(packets))

    def deliver(self, outputs):
        for output in outputs:
            if output.topic == "by-device":
                self.process(output.values)
            elif output.topic == "predictions":
                self.predictions += map(orjson.loads, output.values)
            elif output.topic == "replies":
                self.replies += map(load_reply, output.values)
            else:
                self.letters += zip(output.keys, output.values, output.headers, strict=True)

    @property
    def learned(self):
        """(offset of the record, label), in the order learned."""
        return [truth[:2] for truth in self.trace.truths]

    @property
    def labels(self):
        """What is learned of each record once corrections have had their say, by its offset."""
        labels = {}
        for truth in self.trace.truths:
            assert labels.pop(truth.offset, None) == truth.previous
            labels |= {truth.offset: truth.label} if truth.label else {}
        return labels

    def gauge(self, *name):
        return dict(self.stage.gauges())[name]

    def activity(self, device):
        self.stage.save()
        return activity_in(self.scratch.table("state").get(keys_of(device)[0]))

    def window(self, device):
        self.stage.save()
        rows = dict(self.scratch.table("state").scan(b""))
        return explain_device(device, 0, rows, ModelCache(self.counters).shared, self.options.learning).window

    def counts(self):
        self.stage.save()
        rows = {device_in(key): row for key, row in self.scratch.table("state").scan(b"")}
        return {device: activity_in(row)[:2] for device, row in rows.items() if device}


def record(seconds, id_=None, device="pump", label=None, **features):
    return seconds, device, {"id": id_, "features": features or {"heat": seconds % 7}, "label": label}


def label(seconds, id_, text, device="pump"):
    return seconds, device, {"id": id_, "label": text}


def span(seconds, first, last, text, device="pump"):
    return seconds, device, {"label": text, "from": START + first, "to": START + last}
