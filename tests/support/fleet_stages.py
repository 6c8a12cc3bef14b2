"""The IUSDS and trainer stages, wired together."""

from collections import Counter

from collstream.pipeline.backtest.storage import Scratch
from collstream.pipeline.options import Options
from collstream.pipeline.stages.iusds import IusdsStage
from collstream.pipeline.stages.trainer import TrainerStage
from collstream.serializers.examples import EncodedExample, dump_examples


class Table:
    """Remembers what was put since `puts` was last cleared."""

    def __init__(self):
        self._table, self.puts = Scratch().table("state"), {}
        self.get, self.scan = self._table.get, self._table.scan

    def put(self, key, value):
        self.puts[key] = value
        self._table.put(key, value)


class Both:
    def __init__(self):
        self.iusds_table, self.trainer_table, self.counters = Table(), Table(), Counter()
        self.chunks, self.models = [], []
        self.restore()

    def restore(self):
        self.iusds = IusdsStage(Options(), self.iusds_table, self.counters)
        self.trainer = TrainerStage(Options().learning, self.trainer_table, self.counters)

    def send(self, records):
        examples = [EncodedExample.of(f"d{place % 40}", *record, b"") for place, record in enumerate(records)]
        assert self.iusds.process(dump_examples(examples)) == []

    def checkpoint(self, now_ms=0, train=True):
        self.iusds_table.puts.clear()
        self.trainer_table.puts.clear()
        self.take(self.iusds.publish(now_ms))
        self.iusds.save()
        if train and (job := self.trainer.due()):
            self.trainer.finish(job())
        self.take(self.trainer.publish(now_ms))
        self.trainer.save()

    def take(self, outputs):
        for output in outputs:
            if output.topic == "training":
                self.chunks += output.values
                self.trainer.process(output.values)
            else:
                self.models += zip(output.keys, output.values, strict=True)
