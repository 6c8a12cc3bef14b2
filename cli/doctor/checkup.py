"""One trial of some settings on the sampled messages."""

from collections.abc import Sequence
from typing import NamedTuple

from ...learning.labels import class_key
from ...pipeline.options import Options
from ...serializers.inputs.reader import Decoding, Reader
from . import findings
from .features import Feature, survey
from .sample import Sample, Topic, joined, take_sample


class Checkup(NamedTuple):
    """What workers would make of the samples, and what is wrong with that."""

    samples: list[Sample]
    labels: list[str | None]  # Of each sampled record.
    features: list[Feature]
    findings: list[findings.Finding]

    @property
    def problems(self) -> list[str]:
        return [finding.text for finding in self.findings if finding.fatal]


def check(topics: Sequence[Topic], options: Options, decoding: Decoding) -> Checkup:
    firsts: dict[str, str] = {}

    def spelling(label: str) -> str:
        return firsts.setdefault(class_key(label, options.learning.exact_labels), label.strip())

    samples = [take_sample(topic, Reader(options.layout, topic.kind, decoding), spelling) for topic in topics]
    assumed = spelling(options.join.assume_label) if options.join.assume_label else None
    records = [record for sample in samples for record in sample.records]
    labels = joined(records, [label for sample in samples for label in sample.labels])
    features = survey(records, [label or assumed for label in labels])
    found = [
        *findings.about_topics(samples),
        *findings.about_records(samples, features, options),
        *findings.about_labels(samples, labels, assumed, options),
        *findings.about_thresholds(samples, firsts, options),
    ]
    return Checkup(samples, labels, features, found)
