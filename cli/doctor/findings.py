"""What the samples say of the settings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...errors import quoted
from ...pipeline.options import Options
from .features import Feature
from .sample import Sample


class Finding(NamedTuple):
    fatal: bool  # The settings cannot work.
    text: str


def about_topics(samples: Sequence[Sample]) -> Iterator[Finding]:
    for sample in samples:
        if (refused := sample.refused.total()) > sample.messages / 2:
            reason = sample.reasons[sample.refused.most_common(1)[0][0]]
            yield Finding(True, f"{refused / sample.messages:.0%} of {sample.topic} would be refused: {reason}")
    if not any(sample.messages for sample in samples):
        yield Finding(False, "there are no messages yet, so the layout could not be tried")


def about_records(samples: Sequence[Sample], features: Sequence[Feature], options: Options) -> Iterator[Finding]:
    if any(sample.records for sample in samples) and not features:
        yield Finding(True, "no record has a feature; see COLLSTREAM_FEATURES_FIELD and COLLSTREAM_IGNORE")
    for feature in features:
        if feature.looks_like == "a copy of the label":
            advice = "unless it is known before the label is, add it to COLLSTREAM_IGNORE"
            yield Finding(False, f"{quoted(feature.name)} gives the label away; {advice}")
    records = [record for sample in samples for record in sample.records]
    ids = Counter((record.device, record.id) for record in records if record.id is not None)
    if ids.total() > 2 * len(ids):
        field = options.layout.id_field
        yield Finding(False, f"{field} repeats within a device, and a record replaces the one that waits under its id")


def about_labels(samples: Sequence[Sample], joined: Sequence[str | None], options: Options) -> Iterator[Finding]:
    records = [record for sample in samples for record in sample.records]
    labels = [label for sample in samples for label in sample.labels]
    if not records:
        if labels:
            yield Finding(False, "there are labels but no records; see COLLSTREAM_FEATURES_FIELD")
        return
    if any(label.span is None for label in labels) and all(record.id is None for record in records):
        yield Finding(True, f"labels name records by id, but no record has {options.layout.id_field}")
    elif labels and not {label.device for label in labels} & {record.device for record in records}:
        pair = f"{quoted(labels[0].device)} and {quoted(records[0].device)}"
        yield Finding(False, f"no device has both labels and records in the sample; compare {pair}")
    elif labels and list(joined) == [record.label for record in records]:
        yield Finding(False, "no label met its record in the sample; if labels come late, a larger --sample will tell")
    classes = {label.label for label in labels} | {record.label for record in records if record.label is not None}
    if not classes:
        yield Finding(False, f"no message has {options.layout.label_field}, so nothing would be learned yet")
    elif len(classes | {options.join.assume_label} - {""}) == 1:
        advice = "if only faults are reported, set COLLSTREAM_ASSUME_LABEL to the other class"
        yield Finding(False, f"the only class is {quoted(min(classes))}; {advice}")
