"""The baselines that learn."""

import contextlib
import dataclasses
import multiprocessing
import signal
from collections.abc import Iterator
from multiprocessing.connection import Connection

import orjson

from ...errors import CollstreamError
from ...learning.options import LearningOptions
from ...pipeline.backtest.driver import Driver, Incoming
from ...pipeline.collector import collect_rarely
from ...pipeline.options import AlarmOptions, Options

ALONE, POOLED = "each device alone", "one pooled model"
_POOLS = {ALONE: ("own",), POOLED: ("fleet:linear",)}
Guess = tuple[str | None, dict[str, float]]  # A label, and the probabilities.
Guesses = dict[str, dict[int, Guess]]  # By baseline, and then by the record's number.


class Baselines:
    """Follow each `send` with one `receive`."""

    def __init__(self, options: Options) -> None:
        ours = options.learning
        options = dataclasses.replace(options, alarms=AlarmOptions())
        learning = LearningOptions(ours.objective, ours.thresholds, exact_labels=ours.exact_labels)
        # Partitions cost time, and are of little account in a pool without peers.
        self._drivers = {
            name: Driver(dataclasses.replace(options, learning=dataclasses.replace(learning, pool=pool)), partitions=1)
            for name, pool in _POOLS.items()
        }
        self._messages: list[Incoming] = []

    def send(self, messages: list[Incoming]) -> None:
        self._messages = messages

    def receive(self) -> Guesses:
        return {name: _answers(driver, self._messages) for name, driver in self._drivers.items()}


class BaselinesProcess:
    """The same in a process of their own, beside the backtest proper. It imports the caller's main module again."""

    def __init__(self, options: Options) -> None:
        context = multiprocessing.get_context("spawn")  # A forked child would hold our end of the pipe open too.
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(options, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def send(self, messages: list[Incoming]) -> None:
        with self._explained():
            self._pipe.send(messages)

    def receive(self) -> Guesses:
        with self._explained():
            return self._pipe.recv()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            raise CollstreamError(f"the baselines' process ended with code {code}; see --baselines false") from None


def _serve(options: Options, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    collect_rarely()
    baselines = Baselines(options)
    with contextlib.suppress(EOFError, ConnectionError):  # The parent has gone.
        while True:
            baselines.send(pipe.recv())
            pipe.send(baselines.receive())


def _answers(driver: Driver, messages: list[Incoming]) -> dict[int, Guess]:
    predictions = (orjson.loads(text) for _, text in driver.send(messages).predictions)
    return {each["offset"]: (each["label"], each["probabilities"]) for each in predictions}
