"""A partition model and a fleet learner wired directly, for tests that look inside them."""

import random
from collections import Counter

import numpy as np

from collstream.learning.features.columns import encode
from collstream.learning.fleet.learner import Example, FleetLearner
from collstream.learning.fleet.snapshots import SharedModels
from collstream.learning.iusds.chunker import Chunk, ChunkRow
from collstream.learning.iusds.weighted_sample import training_set
from collstream.learning.models.anomaly import train_anomaly
from collstream.learning.models.boosting.library import load_lightgbm
from collstream.learning.models.boosting.training import train_boosted
from collstream.learning.models.forest import train
from collstream.learning.options import LearningOptions
from collstream.learning.partition.model import LabelEvent, PartitionModel
from collstream.serializers.boosting import dump_anomaly, dump_boosted
from collstream.serializers.chunks import dump_chunk, load_chunk
from collstream.serializers.models import dump_model, load_model


def readings(count, seed=0, devices=4, labelled=1.0):
    """(device, features, label or None). It is a fault when it is hot."""
    rng = random.Random(seed)
    for _ in range(count):
        features = {"heat": rng.random(), "load": rng.random(), "mode": rng.choice("ab")}
        features["note"] = rng.choice(["fan is noisy", "all is well"])
        label = "fault" if features["heat"] > 0.7 else "ok"
        yield f"pump-{rng.randrange(devices)}", features, label if rng.random() < labelled else None


class Neighbours:
    def __init__(self, **settings):
        self.options = LearningOptions(**settings)
        self.partition_model, self.learner = PartitionModel(self.options, 0), FleetLearner(self.options)
        self.slots, self.examples, self.peers, self.trained = {}, [], {}, {}
        self.sent, self.rows = [], []

    def slot(self, device):
        if device not in self.slots:
            self.slots[device] = self.partition_model.open(device)
        return self.slots[device]

    def send(self, records):
        """One batch. Returns each record's label, probabilities and model. Records are numbered from 1."""
        devices, features, labels, predicted = [], [], [], []
        for device, record, label in records:
            predicted.append(len(devices))
            if label is not None:
                labels.append(LabelEvent(len(devices) + 1, len(self.sent) + len(predicted), label, None, len(devices)))
            devices += [device] * (1 + (label is not None))
            features += [record] * (1 + (label is not None))
        outcome = self._step(devices, features, labels)
        self.sent += [(devices[event], features[event], outcome.served[event]) for event in predicted]
        names = [*outcome.classes, None]
        return [
            (
                names[outcome.answers[event]],
                {name: p for name, p in zip(names, outcome.probabilities[event].tolist(), strict=False) if p},
                outcome.models[event],
            )
            for event in predicted
        ]

    def relabel(self, changes, windowed=True):
        """One batch of (record's number, label, previous label)."""
        sent = [self.sent[number - 1] for number, *_ in changes]
        labels = [LabelEvent(event, *change, sent[event][2], windowed) for event, change in enumerate(changes)]
        return self._step([device for device, *_ in sent], [features for _, features, _ in sent], labels)

    def _step(self, devices, features, labels):
        slots = np.array([self.slot(device) for device in devices], np.int32)
        outcome = self.partition_model.step(slots, encode(features), features, labels)
        found = zip(labels, outcome.labels, outcome.training_contexts, outcome.previous, strict=True)
        for (event, record, *_), label, context, previous in found:
            self.examples.append(Example(devices[event], features[event], label, context, record, previous))
        return outcome

    def predict(self, features, device="pump-0"):
        return self.send([(device, features, None)])[0]

    def share(self):
        """Models travel as bytes, as they do on the topic."""
        for example, (learned, _, weight, derived) in zip(
            self.examples, self.learner.learn(self.examples), strict=True
        ):
            if learned:
                self.rows.append(ChunkRow(learned.serial, learned.label, example.features, 0, weight, derived))
        self.examples = []
        self.peers |= {
            str(slot): model and load_model(dump_model(model))
            for slot, model in self.partition_model.peer_updates().items()
        }
        peers = {slot: model for slot, model in self.peers.items() if model}
        self.partition_model.use(SharedModels(load_model(dump_model(self.learner.snapshot())), self.trained, peers))

    def grow_up(self, count=600, seed=0):
        records = list(readings(count, seed))
        labels = np.array([label == "ok" for *_, label in records], np.int32)
        self.trained["forest"] = train(
            encode(r for _, r, _ in records), labels, {"fault": count - labels.sum(), "ok": labels.sum()}
        )
        for at in range(0, count, 50):
            self.send(records[at : at + 50])
            self.share()
            if at == count // 100 * 50:
                self.train_on_sample()
        return self

    def train_on_sample(self):
        """Fit the models of the weighted sample, which the next `share` hands out."""
        chunk = Chunk(0, self.rows, Counter(row.label for row in self.rows), {})
        data = training_set([load_chunk(dump_chunk(chunk))[1]], self.options.history)
        models = {key: dump_boosted(model) for key, model in train_boosted(load_lightgbm(), data, 0).items()}
        if anomaly := train_anomaly(data):
            models["anomaly"] = dump_anomaly(anomaly)
        self.trained |= {key: load_model(model) for key, model in models.items()}
