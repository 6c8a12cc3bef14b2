"""What the samples say of the settings."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...errors import quoted
from ...learning.features.hashing import entries
from ...learning.labels import class_key
from ...pipeline.options import Options
from .features import Feature
from .sample import Sample

_SHOWN_CLASSES = 8


class Finding(NamedTuple):
    """One problem or warning."""

    fatal: bool  # The settings cannot work.
    text: str
    untried: bool = False  # The sample could not show whether they can.


def about_topics(samples: Sequence[Sample]) -> Iterator[Finding]:
    for sample in samples:
        if (refused := sample.refused.total()) > sample.messages / 2:
            reason = sample.reasons[sample.refused.most_common(1)[0][0]]
            yield Finding(True, f"{refused / sample.messages:.0%} of {sample.topic} would be refused: {reason}")
    if not any(sample.messages for sample in samples):
        yield Finding(False, "there are no messages yet, so the layout could not be tried", untried=True)


def about_records(samples: Sequence[Sample], features: Sequence[Feature], options: Options) -> Iterator[Finding]:
    advice = "see COLLSTREAM_FEATURES_FIELD and COLLSTREAM_IGNORE"
    for sample in samples:
        if sample.records and not any(True for record in sample.records for _ in entries(record.features)):
            yield Finding(True, f"no record has a feature on {sample.topic}; {advice}")
        elif sample.kind == "records" and sample.labels and not sample.records:
            yield Finding(True, f"every message of {sample.topic} would be a label, and none a record; {advice}")
    if features and not any(feature.usable for feature in features):
        yield Finding(True, f"no feature is usable: each is an id, a clock or always the same; {advice}")
    for feature in features:
        if feature.looks_like == "a copy of the label":
            advice = "unless it is known before the label is, add it to COLLSTREAM_IGNORE"
            yield Finding(False, f"{quoted(feature.name)} gives the label away; {advice}")
    records = [record for sample in samples for record in sample.records]
    ids = Counter((record.device, record.id) for record in records if record.id is not None)
    if ids.total() > 2 * len(ids):
        field = options.layout.id_field
        yield Finding(False, f"{field} repeats within a device, and a record replaces the one that waits under its id")


def about_labels(
    samples: Sequence[Sample], joined: Sequence[str | None], assumed: str | None, options: Options
) -> Iterator[Finding]:
    records = [record for sample in samples for record in sample.records]
    labels = [label for sample in samples for label in sample.labels]
    if not records:
        if labels:
            yield Finding(False, "there are labels but no records; see COLLSTREAM_FEATURES_FIELD", untried=True)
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
    elif len(classes | {assumed} - {None}) == 1:
        advice = "if only faults are reported, set COLLSTREAM_ASSUME_LABEL to the other class"
        yield Finding(False, f"the only class is {quoted(min(classes))}; {advice}")


def about_thresholds(samples: Sequence[Sample], classes: Mapping[str, str], options: Options) -> Iterator[Finding]:
    """Check that thresholds and alarms name real classes.

    `classes` has the name of each class that was sampled or is assumed, by its key.
    """
    has_labels = any(sample.labels or any(record.label for record in sample.records) for sample in samples)
    named = [("COLLSTREAM_THRESHOLDS", "threshold for", name) for name in options.learning.class_thresholds()]
    for variable, what, name in named + [("COLLSTREAM_ALARM_ON", "alarm on", name) for name in options.alarms.alarm_on]:
        if class_key(name, options.learning.exact_labels) in classes:
            continue
        if has_labels:
            known = ", ".join(map(quoted, list(classes.values())[:_SHOWN_CLASSES]))
            advice = "if it is only rare, a larger --sample will find it"
            yield Finding(True, f"{variable} names {quoted(name)}, which is not among {known}; {advice}")
        else:
            yield Finding(False, f"with no labels yet, the {what} {quoted(name)} could not be tried", untried=True)
