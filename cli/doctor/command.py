"""The arguments of `collstream doctor`, and its main function."""

import argparse
from collections import Counter
from collections.abc import Sequence
from typing import cast

from rich.console import Console

from ...errors import CollstreamError
from ...learning.options import LearningOptions
from ...pipeline.options import JoinOptions, Layout, Options
from ...serializers.messages import Kind, Parser
from ...topics.admin import Admin, check_topics
from ...topics.connection import Connection
from ...topics.deployment import Deployment
from ...topics.reader import Reader, newest
from ..display import printable
from ..flags import add_settings, read_settings
from ..terminal import columns, plain_console
from . import findings
from .features import Feature, survey
from .sample import Sample, joined, take_sample

MAX_SAMPLE_MESSAGES = 1_000_000
_SHOWN_NAMES, _SHOWN_FEATURES = 8, 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sample", type=int, default=10_000, help="messages to read of each topic (default: 10000)")
    add_settings(parser, Deployment, Connection, Layout, JoinOptions, LearningOptions)


def run(args: argparse.Namespace) -> int:
    if not 0 < args.sample <= MAX_SAMPLE_MESSAGES:
        raise CollstreamError(f"--sample must be from 1 to {MAX_SAMPLE_MESSAGES}, not {args.sample}")
    connection, deployment, console = read_settings(args, Connection), read_settings(args, Deployment), plain_console()
    options = Options(layout=read_settings(args, Layout), join=read_settings(args, JoinOptions))
    read_settings(args, LearningOptions)  # A worker would refuse wrong ones.
    admin = Admin(connection)
    console.print(f"Connected to {connection.brokers} ({connection.protocol}); brokers: {len(admin.broker_ids)}.")
    topics, samples = check_topics(admin, deployment).topics, []
    missing = sum(name not in topics for name in deployment.own_topics)
    console.print(f"A worker would create {missing} topics." if missing else f"The topics of {deployment.name} fit.")
    for topic, kind in deployment.sources.items():
        if topic in topics:
            partitions, parser = topics[topic].partitions, Parser(options.layout, cast(Kind, kind))
            with Reader(connection, deployment, topic, newest(partitions, args.sample)) as reader:
                samples.append(take_sample(topic, parser, reader.to_end(), args.sample + partitions))
    records = [record for sample in samples for record in sample.records]
    labels = joined(records, [label for sample in samples for label in sample.labels])
    features = survey(records, [label or options.join.assume_label or None for label in labels])
    _show_samples(console, samples, labels)
    _show_features(console, features)
    found = [
        *findings.about_topics(samples),
        *findings.about_records(samples, features, options),
        *findings.about_labels(samples, labels, options),
    ]
    console.print()
    for fatal, text in found:
        line = printable(f"{'Problem' if fatal else 'Note'}: {text}.")
        console.print(line, style="red" if fatal else "yellow", soft_wrap=True)
    if problems := [text for fatal, text in found if fatal]:
        raise CollstreamError(f"these settings cannot work: {printable(problems[0])}")
    console.print("These settings can work.", style="green")
    return 0


def _show_samples(console: Console, samples: Sequence[Sample], labels: Sequence[str | None]) -> None:
    if not samples:
        return
    table = columns("topic", ">sampled", ">records", ">labels", ">tombstones", ">refused")
    refusals, devices, classes = columns("refused on", ">count", "first reason"), Counter[str](), Counter[str]()
    for sample in samples:
        counts = sample.messages, len(sample.records), len(sample.labels), sample.tombstones, sample.refused.total()
        table.add_row(sample.topic, *(f"{count:,}" for count in counts))
        for code, count in sample.refused.most_common():
            refusals.add_row(sample.topic, f"{count:,}", printable(sample.reasons[code]))
        devices.update(message.device for message in (*sample.records, *sample.labels))
        classes.update(message.label for message in (*sample.records, *sample.labels) if message.label is not None)
    console.print("", table, *["", refusals] * bool(refusals.rows), "")
    for title, names in ("Devices", devices), ("Classes", classes):
        shown = [f"{printable(name)} ({count:,})" for name, count in names.most_common(_SHOWN_NAMES)]
        console.print(f"{title}: {len(names):,}.", ", ".join(shown + ["…"] * (len(names) > _SHOWN_NAMES)))
    console.print(f"Sampled records with a label: {sum(label is not None for label in labels):,} of {len(labels):,}.")


def _show_features(console: Console, features: Sequence[Feature]) -> None:
    if not features:
        return
    table = columns("feature", "kind", ">present", "values", "looks like")
    for name, kind, present, values, looks_like in features[:_SHOWN_FEATURES]:
        table.add_row(printable(name), kind, f"{present:.0%}", values, looks_like, style="yellow" if looks_like else "")
    console.print("", table)
    if len(features) > _SHOWN_FEATURES:
        console.print(f"… and {len(features) - _SHOWN_FEATURES:,} more.")
