"""The baselines that learn."""

import contextlib
import dataclasses
import multiprocessing
import signal
from collections.abc import Iterator
from multiprocessing.connection import Connection

import orjson

from ...errors import CollstreamError
from ...learning.models.boosting.library import load_lightgbm
from ...learning.options import LearningOptions
from ...pipeline.backtest.driver import Driver, Incoming, Results
from ...pipeline.collector import collect_rarely
from ...pipeline.options import AlarmOptions, Options
from ...serializers.messages import load_record
from .retrained import Guess, RetrainedLightGBM

WITHOUT_HISTORY, LIGHTGBM = "without history", "retrained LightGBM"
ALONE, POOLED = "each device alone", "one pooled model"
_POOLS = {ALONE: ("own",), POOLED: ("fleet:linear",)}
Guesses = dict[str, dict[int, Guess]]  # By baseline, and then by the record's number.


class Baselines:
    """Follow each `send` with one `receive`."""

    def __init__(self, options: Options) -> None:
        ours = options.learning
        plain = LearningOptions(ours.objective, ours.thresholds, exact_labels=ours.exact_labels, history=False)
        settings = {WITHOUT_HISTORY: dataclasses.replace(ours, history=False)} if ours.history else {}
        settings |= {name: dataclasses.replace(plain, pool=pool) for name, pool in _POOLS.items()}
        # Partitions cost time, and decide little but which peers a device sees.
        self._drivers = {
            name: Driver(dataclasses.replace(options, learning=learning, alarms=AlarmOptions()), partitions=1)
            for name, learning in settings.items()
        }
        self._trees = RetrainedLightGBM(lightgbm, ours) if (lightgbm := load_lightgbm()) else None
        self._messages, self._sent = list[Incoming](), 0

    def send(self, messages: list[Incoming]) -> None:
        self._messages, self._sent = messages, self._sent + len(self._messages)

    def receive(self) -> Guesses:
        results = {name: driver.send(self._messages) for name, driver in self._drivers.items()}
        guesses = {name: _guesses(each) for name, each in results.items()}
        if self._trees:  # A backtest has found out which messages are records, and when each label took effect.
            numbers, devices = list(guesses[POOLED]), [device for device, _ in results[POOLED].predictions]
            features = [load_record(self._messages[number - self._sent].value or b"") for number in numbers]
            guesses[LIGHTGBM] = self._trees.run(numbers, devices, features, results[POOLED].truths)
        return guesses

    def close(self) -> None:
        if self._trees:
            self._trees.close()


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


def _guesses(results: Results) -> dict[int, Guess]:
    predictions = (orjson.loads(text) for _, text in results.predictions)
    return {each["offset"]: (each["label"], each["probabilities"]) for each in predictions}
