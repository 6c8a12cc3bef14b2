"""The workers against the same devices learning alone, on the same messages."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence

import orjson

from ...learning.options import LearningOptions
from ...pipeline.backtest.driver import Driver, Incoming
from ...pipeline.options import JoinOptions, Options
from ...topics.admin import Admin
from ...topics.connection import Connection
from ...topics.deployment import Deployment
from ...topics.reader import Reader, newest
from .pumps import Sent
from .scoreboard import Scoreboard

# More than fills every pump's window, which is all that a device alone remembers.
_CATCH_UP_MESSAGES = 150_000


class Race(contextlib.ExitStack):
    def __init__(
        self, connection: Connection, deployment: Deployment, learning: LearningOptions, join: JoinOptions
    ) -> None:
        super().__init__()
        self.board = Scoreboard()
        alone = Options(dataclasses.replace(learning, pool=("own",)), join=join)
        self._alone = Driver(alone, partitions=1, lag_records=1000)  # As often as the workers checkpoint.
        topics = Admin(connection).describe(deployment.own_topics)

        def read(kind: str, messages: int) -> Reader:
            starts = newest(topics[deployment.topic(kind)].partitions, messages)
            return self.enter_context(Reader(connection, deployment, deployment.topic(kind), starts))

        # The workers remember an earlier run, so the other side must see it too.
        earlier = (Incoming(m.key(), m.value(), m.timestamp()[1]) for m in read("records", _CATCH_UP_MESSAGES).to_end())
        in_order = iter(sorted(earlier, key=lambda message: message.time_ms))
        while batch := list(itertools.islice(in_order, 1000)):
            self._alone.send(batch)
        self.close()
        self._predictions, self._letters = read("predictions", 1), read("dead-letters", 1)
        self._alarms = read("alarms", 1)
        for reader in self._predictions, self._letters, self._alarms:
            list(reader.to_end())  # What comes after this is of this run.

    def enter(self, sent: Sequence[Sent], now_ms: int) -> None:
        results = self._alone.send([Incoming(message.device.encode(), message.value, now_ms) for message in sent])
        answers = {answer["id"]: answer["label"] for answer in (orjson.loads(v) for _, v in results.predictions)}
        for message in sent:
            if message.truth:
                self.board.expect(message.id, message.truth, answers[message.id])

    def collect(self) -> None:
        while messages := self._predictions.poll(0):
            for message in messages:
                self.board.receive(orjson.loads(message.value() or b""))
        for message in self._alarms.poll(0):
            self.board.receive_alarm(orjson.loads(message.value() or b""))
        self.board.dead_letters += len(self._letters.poll(0))
