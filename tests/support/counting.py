"""The real router and runtime around a stage that only counts. It starts quickly, and its state is easy to read.

Run as a script, it is a worker. A message of the form {"order": "!swell"} makes the stage misbehave.
"""

import json
import os
import sys
import time
import types
from collections import Counter
from pathlib import Path

from collstream.errors import UnavailableError
from collstream.pipeline.stages.protocol import MAX_ROW_BYTES, Counters, Output
from collstream.pipeline.stages.router import Router
from collstream.serializers.packets import Packet, load_packet

COMMAND = (sys.executable, "-P", __file__)
ROW_BYTES, LONG_STEPS = 1 << 20, 1100


class CountingStage:
    def __init__(self, partition, counts, spare):
        self.counts, self.spare, self.steps_left = counts, spare, 0
        self.models = {}
        self.seen = {key[5:].decode(): int(value) for key, value in counts.scan(b"seen/")}

    upgrading = False

    @property
    def behind(self):
        return self.steps_left > 0

    def process(self, values):
        answers = []
        if self.behind:
            self.steps_left -= 1
            self.counts.put(b"steps-left", b"%d" % self.steps_left)
            self.spare.put(b"step/%d" % self.steps_left, bytes(ROW_BYTES // 4))
        for packet in map(load_packet, values):
            if isinstance(packet, Packet):
                for offset, device, value in zip(packet.offsets, packet.devices, packet.values, strict=True):
                    if offset > self.seen.get(packet.source.name, -1):
                        self.seen[packet.source.name], key = offset, b"count/" + device.encode()
                        self.counts.put(key, b"%d" % (int(self.counts.get(key) or 0) + 1))
                        self.obey(device, json.loads(value).get("order", "").encode())
                        answers.append((device.encode(), value[:100]))
        return [Output("predictions", *zip(*answers, strict=True))] if answers else []

    def obey(self, device, value):
        if value == b"!raise" and os.environ.get("COLLSTREAM_BUGGY"):
            raise ZeroDivisionError("half a batch")
        if value == b"!oversize":
            self.spare.put(b"too-large", bytes(MAX_ROW_BYTES))
        if value == b"!swell":
            self.spare.put(device.encode(), os.urandom(ROW_BYTES))
        if value.startswith(b"!size "):
            self.models[device.encode()] = os.urandom(int(value[6:])) or None
            self.spare.put(device.encode(), self.models[device.encode()])
        if value == b"!long":
            self.steps_left = LONG_STEPS
        if value == b"!read":
            self.spare.get(device.encode())

    def publish(self, now_ms):
        models, self.models = self.models, {}
        return [Output("models", list(models), list(models.values()))]

    def save(self):
        for name, offset in self.seen.items():
            if self.counts.get(key := b"seen/" + name.encode()) != b"%d" % offset:
                self.counts.put(key, b"%d" % offset)

    def unsaved_bytes(self):
        return 0

    def gauges(self):
        return []


def committed(site) -> Counter:
    """Each device's count, as Kafka has it."""
    rows = {message.key(): message.value() for message in site.read("devices-state")}
    return Counter({key[6:].decode(): int(value) for key, value in rows.items() if key.startswith(b"count/") and value})


class Ledger:
    """Sends numbered messages to a site of counting workers, and checks that each is counted once."""

    def __init__(self, site):
        self.site, self.sent = site, Counter()

    def add_worker(self, **settings):
        return self.site.add_worker(command=COMMAND, **settings)

    def messages(self, count):
        first = self.sent.total()
        messages = [(f"d{number % 20}", json.dumps({"id": number})) for number in range(first, first + count)]
        self.sent.update(key for key, _ in messages)
        return messages

    def send(self, count=100, kind="records"):
        self.site.send(self.messages(count), kind)

    def order(self, what: bytes, *devices):
        self.sent.update(devices)
        self.site.send([(device, {"order": what.decode()}) for device in devices])

    def settle(self, seconds=90):
        """Once a later message has been counted in every partition, so has any repeat of an earlier one."""
        for last in (False, True):
            deadline = time.monotonic() + seconds
            while (found := committed(self.site)) != self.sent:
                logs = "\n".join(worker.log.read_text()[-2000:] for worker in self.site.workers)
                assert not found - self.sent, f"counted twice: {found - self.sent}\n{logs}"
                assert time.monotonic() < deadline, f"not counted: {self.sent - found}\n{logs}"
                time.sleep(0.2)
            if not last:
                self.send(20)


async def run_counting(_, connection, deployment, settings, options, decoding, _variables):
    from collstream.agents.metrics import CONTENT_TYPE, Metrics
    from collstream.agents.router import router_app
    from collstream.agents.shortcut import Shortcut
    from collstream.runtime.app import App
    from collstream.runtime.folder import claim_folder
    from collstream.runtime.scheduler import RoundRobin
    from collstream.runtime.tasks import PartitionTasks
    from collstream.runtime.web import serve
    from collstream.runtime.worker import Worker

    counters = Counters()
    worker = Worker(connection, deployment, settings, counters)
    render = Metrics(counters, worker.gauges).render
    await serve(settings, render, CONTENT_TYPE, healthz=worker.unhealthy, readyz=worker.unready)
    folder = claim_folder(settings.data_dir / deployment.name, "devices")

    async def build(context):
        app = App(context, "devices", [deployment.topic("by-device")], folder)
        app.scheduler, shortcut = RoundRobin(batch_bytes=1 << 20), Shortcut(deployment.topic("by-device"), app.inputs)
        app.handler = tasks = PartitionTasks(
            app, [app.raw_table("devices-state"), app.raw_table("devices-waiting")], CountingStage
        )

        @app.agent(app.source)
        async def count(stream):
            async for batch in app.batches(stream):
                context.producer.send(tasks.process(batch, shortcut.read))

        return [router_app(context, options, folder, decoding, shortcut), app]

    await worker.run(build)


def wait_while_exists(path):
    """Have the router say "not now" while this file exists, as it does while a schema registry is away."""
    route = Router.route

    def route_or_wait(*arguments, **options):
        if path.exists():
            raise UnavailableError("the registry is away")
        return route(*arguments, **options)

    Router.route = route_or_wait


if __name__ == "__main__":
    from collstream.cli.main import main

    if path := os.environ.get("COLLSTREAM_AWAY_FILE"):
        wait_while_exists(Path(path))
    sys.modules["collstream.agents.roles"] = types.SimpleNamespace(run_roles=run_counting)
    main(["worker"])
